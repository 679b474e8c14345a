/* Publishes a call's header, and matches those of the peers. */
#pragma once

#include "base/types.h"
#include "cuda/device/pack.cuh"
#include "cuda/device/replays.cuh"

/* Reads one value of the data's type, and gives it as a `factor`. */
static __device__ uint64_t widen_factor(const void *value, uint8_t type)
{
    auto dtype = static_cast<shmccl_dtype>(type);
    Pack stored = load_tail(static_cast<const char *>(value), dtype_size(dtype));
    return factor_widen(uint64_t{stored.words[1]} << 32 | stored.words[0], dtype).bits;
}

static __device__ uint64_t own_factor(const kernel_header &call)
{
    return call.device_factor ? widen_factor(call.device_factor, call.dtype) : call.factor;
}

/* For one thread of each block that writes slots, so that in every channel the factor precedes the data. */
static __device__ void publish_factor(const kernel_header &call, uint64_t sequence)
{
    if (call.op == OP_SCALED_SUM)
        store_relaxed(&lane_header(call.self.lane, call.self.rank, sequence)->factor, own_factor(call));
}

/* For one thread. The words have tags, so they need no order. */
static __device__ void publish_header(const kernel_header &call, uint64_t sequence)
{
    header *mine = lane_header(call.self.lane, call.self.rank, sequence);
    store_relaxed(&mine->kind, header_tag(call.kind, sequence));
    store_relaxed(&mine->count, header_tag(call.count, sequence));
    store_relaxed(&mine->checksum, header_tag(call.checksum, sequence));
    store_relaxed(&mine->sequence, sequence);
    /* This only tells peers when to launch. Their kernels still match the header. */
    if (call.arrival)
        store_relaxed(lane_counter(call.self.lane, call.self.rank, STREAM_ARRIVED), call.arrival);
    if (call.is_counted)
        count_replay(call.self, call.counted);
}

/*
 * One trip. A header that differs counts as one that has not come: the monitor sees it too, writes the error
 * text, and stops the kernel. Gives the rank's checksum, shifted as in the header.
 */
static __device__ bool poll_header(const kernel_header &call, int rank, uint64_t sequence, uint64_t &checksum)
{
    header *theirs = lane_header(call.self.lane, rank, sequence);
    uint64_t found = load_relaxed(&theirs->sequence);
    uint64_t kind = load_relaxed(&theirs->kind);
    uint64_t count = load_relaxed(&theirs->count);
    checksum = load_relaxed(&theirs->checksum) ^ (sequence & TAG_MASK);
    return ((found ^ sequence) | (kind ^ header_tag(call.kind, sequence)) |
            (count ^ header_tag(call.count, sequence)) | (checksum & TAG_MASK)) == 0;
}

/*
 * For one whole warp; false if the communicator has failed. The stop word is read after the headers: a
 * failure releases a peer's held stream and the copy engines' waits, and what they move then is garbage.
 */
static __device__ bool match_headers(const kernel_header &call, uint64_t sequence)
{
    int rank = threadIdx.x % WARP_THREADS;
    bool is_peer = rank < call.self.size && rank != call.self.rank;
    uint64_t sum = rank == call.self.rank ? call.checksum << TAG_BITS : 0;
    for (Spin spin(call.self);;) {
        uint64_t checksum = sum;
        bool has_all = __all_sync(WHOLE_WARP, !is_peer || poll_header(call, rank, sequence, checksum));
        for (int distance = 1; distance < GPU_RANKS; distance *= 2)
            checksum += __shfl_xor_sync(WHOLE_WARP, checksum, distance);
        if (has_all && __all_sync(WHOLE_WARP, checksum == 0))
            return __all_sync(WHOLE_WARP, load_stop(call.self) == STOP_NONE);
        if (!__all_sync(WHOLE_WARP, spin.goes_on()))
            return false;
    }
}

/* For one thread of each block. The last advances the sequence, which by then every block has read. */
static __device__ bool end_block(const kernel_rank &self, uint64_t sequence)
{
    if (gridDim.x > 1 && atomicInc(&self.state->ended_blocks, gridDim.x - 1) != gridDim.x - 1)
        return false;
    self.state->sequence = sequence;
    store_relaxed(lane_counter(self.lane, self.rank, COUNTER_FINISHED), sequence);
    return true;
}

/* After any of the rank's data has been acquired. */
static __device__ uint64_t read_factor(const kernel_rank &self, int rank, uint64_t sequence)
{
    return load_relaxed(&lane_header(self.lane, rank, sequence)->factor);
}
