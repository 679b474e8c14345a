/* Publishes a call's header, and matches those of the peers. */
#pragma once

#include "base/types.h"
#include "cuda/device/pack.cuh"
#include "cuda/device/signal.cuh"

/* Reads one value of the data's type, and gives it as a `factor`. */
static __device__ uint64_t widen_factor(const void *value, uint8_t type)
{
    auto dtype = static_cast<shmccl_dtype>(type);
    Pack stored = load_tail(static_cast<const char *>(value), dtype_size(dtype));
    return factor_widen(uint64_t{stored.words[1]} << 32 | stored.words[0], dtype).bits;
}

/* For one thread of each block. All store the factor, so that in every channel it precedes the data. */
static __device__ void publish_header(const kernel_call &call, uint64_t sequence)
{
    header *mine = lane_header(call.self.lane, call.self.rank, sequence);
    if (call.op == OP_SCALED_SUM)
        store_relaxed(&mine->factor,
                      call.device_factor ? widen_factor(call.device_factor, call.dtype) : call.factor);
    if (blockIdx.x > 0)
        return;
    store_relaxed(&mine->kind, call.kind);
    store_relaxed(&mine->count, call.count);
    store_relaxed(&mine->checksum, call.checksum);
    store_release(&mine->sequence, sequence);
    /* This only tells peers when to launch. Their kernels still acquire the header. */
    if (call.arrival)
        store_relaxed(lane_counter(call.self.lane, call.self.rank, STREAM_ARRIVED), call.arrival);
}

/*
 * For thread `rank`, which gives that rank's checksum. On a header that differs it goes on waiting: the
 * monitor sees the header too, writes the error text, and stops the kernel. The stop word is read after the
 * header, in one trip with its fields: a failure releases a peer's held stream and the copy engines' waits,
 * and what they move then is garbage.
 */
static __device__ bool await_header(const kernel_call &call, int rank, uint64_t sequence, uint64_t &checksum)
{
    checksum = call.checksum;
    if (rank == call.self.rank)
        return load_stop(call.self) == STOP_NONE;
    header *theirs = lane_header(call.self.lane, rank, sequence);
    for (Spin spin(call.self);;) {
        if (load_acquire(&theirs->sequence) == sequence) {
            uint64_t kind = load_relaxed(&theirs->kind);
            uint64_t count = load_relaxed(&theirs->count);
            checksum = load_relaxed(&theirs->checksum);
            bool has_failed = load_stop(call.self) != STOP_NONE;
            if (has_failed || (kind == call.kind && count == call.count))
                return !has_failed;
        }
        if (!spin.goes_on())
            return false;
    }
}

/* For the whole block, each thread saying whether all is well so far. */
static __device__ bool match_headers(const kernel_call &call, uint64_t sequence, bool is_well)
{
    __shared__ uint64_t checksums[GPU_RANKS];
    if (is_well && static_cast<int>(threadIdx.x) < call.self.size)
        is_well = await_header(call, threadIdx.x, sequence, checksums[threadIdx.x]);
    if (!__syncthreads_and(is_well))
        return false;
    uint64_t sum = 0;
    for (int rank = 0; rank < call.self.size; rank++)
        sum += checksums[rank];
    for (Spin spin(call.self); sum != 0 && threadIdx.x == 0 && spin.goes_on();)
        continue;
    return sum == 0;
}

/* After the rank's header or any of its data has been acquired. */
static __device__ uint64_t read_factor(const kernel_rank &self, int rank, uint64_t sequence)
{
    return load_relaxed(&lane_header(self.lane, rank, sequence)->factor);
}
