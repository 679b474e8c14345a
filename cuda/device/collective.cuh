/* One block's part in a collective. It waits only for the same block of its peers. */
#pragma once

#include "cuda/device/signal.cuh"
#include "cuda/device/transfer.cuh"

/* ---- Headers ---- */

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
 * For thread `rank`, which gives that rank's balance. A header that differs is waited out: the monitor sees
 * it too, writes the account, and stops the kernel. The thread of this rank itself looks for a failure
 * instead, since a failure also ends the stream waits of the copy engines, which then move garbage.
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
            if (kind == call.kind && count == call.count)
                return spin.has_ended_well();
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

/* ---- Tiny calls ---- */

static __device__ uint64_t *ll_row(const kernel_rank &self, int rank, uint64_t count)
{
    return reinterpret_cast<uint64_t *>(self.ll_words + rank * LL_RANK_BYTES) + count % 2 * LL_ROW_WORDS;
}

/* Two words in one access. They may arrive apart, but each arrives whole. */
static __device__ void store_pair(uint64_t *words, uint32_t first, uint32_t second, uint64_t count)
{
    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(words), "l"(count << 32 | first),
                 "l"(count << 32 | second)
                 : "memory");
}

static __device__ bool load_pair(const uint64_t *words, uint64_t count, uint2 &data)
{
    uint64_t first;
    uint64_t second;
    asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(words) : "memory");
    data = {static_cast<uint32_t>(first), static_cast<uint32_t>(second)};
    return first >> 32 == static_cast<uint32_t>(count) && second >> 32 == static_cast<uint32_t>(count);
}

static __device__ void post_words(const kernel_call &call, uint64_t count)
{
    uint64_t *row = ll_row(call.self, call.self.rank, count);
    Comb<1> comb = {threadIdx.x * PACK_BYTES, blockDim.x * PACK_BYTES,
                    static_cast<uint32_t>(call.chunking.longest)};
    for (; comb.first < comb.end; comb.first += comb.stride) {
        Pack pack = {};
        comb.load(call.input, &pack);
        store_pair(row + comb.first / 4, pack.words[0], pack.words[1], count);
        store_pair(row + comb.first / 4 + 2, pack.words[2], pack.words[3], count);
    }
    uint32_t scrubbed = count / 2 % (LL_ROW_WORDS / 2) * 2;
    if (threadIdx.x == 0 && scrubbed >= call.chunking.chunk / 4)
        store_pair(row + scrubbed, 0, 0, count);
}

/* Fetches all peers' words at once into `staged`. The first warp is left free to match the headers meanwhile.
 */
static __device__ bool fetch_words(const kernel_call &call, uint64_t count, uint2 *staged)
{
    uint32_t pairs = call.chunking.chunk / sizeof(uint2);
    if (threadIdx.x < WARP_THREADS)
        return true;
    for (uint32_t item = threadIdx.x - WARP_THREADS; item < (call.self.size - 1) * pairs;
         item += blockDim.x - WARP_THREADS) {
        int peer = item / pairs;
        const uint64_t *words = ll_row(call.self, peer + (peer >= call.self.rank), count) + item % pairs * 2;
        uint2 data;
        for (Spin spin(call.self); !load_pair(words, count, data);)
            if (!spin.goes_on())
                return false;
        staged[item] = data;
    }
    return true;
}

static __device__ void describe_ll(const kernel_call &call, uint64_t sequence, const char *staged,
                                   Transfer &transfer)
{
    int rank = threadIdx.x;
    if (rank >= call.self.size)
        return;
    transfer.sources[rank] =
        rank == call.self.rank ? call.input : staged + (rank - (rank > call.self.rank)) * call.chunking.chunk;
    if (call.op == OP_SCALED_SUM)
        transfer.factors[rank].bits = read_factor(call.self, rank, sequence);
    if (rank > 0)
        return;
    transfer.targets[0] = call.output;
    transfer.slot_sources = ~(1u << call.self.rank);
    transfer.slot_targets = 0;
    transfer.source_count = call.self.size;
    transfer.target_count = 1;
    transfer.bytes = call.chunking.longest;
    transfer.arithmetic = {call.dtype, call.op, true, static_cast<uint8_t>(call.self.size)};
}

/* ---- Schedules ---- */

static __device__ uint64_t *progress_of(const kernel_call &call, int rank)
{
    return lane_counter(call.self.lane, rank, STREAM_PROGRESS + blockIdx.x);
}

/* What a block knows of its walk. It is in shared memory, which leaves the registers to the data. */
struct Cursor {
    struct walk walk;
    struct move move;
    bool has_move;
    bool has_news;
    uint32_t readers;         /* the peers for which the last move wrote P2P data */
    uint64_t progress;        /* to release, if it has news */
    uint64_t seen[GPU_RANKS]; /* each peer's progress when it was last acquired */
};

/* At the end of the call, the next base takes the place of the last move's progress: one release tells both.
 */
static __device__ void find_move(const kernel_call &call, Cursor &cursor)
{
    cursor.has_move = walk_find(&cursor.walk, &cursor.move) && cursor.walk.position < call.last;
    if (cursor.has_move || !call.ends)
        return;
    channel next = walk_end(&cursor.walk);
    call.self.state->channels[blockIdx.x] = next;
    cursor.progress = next.base;
    cursor.has_news = true;
}

static __device__ void pass_move(const kernel_call &call, Cursor &cursor)
{
    cursor.readers = 0;
    for (int index = 0; !call.route.is_shared && index < cursor.move.step->reader_count; index++)
        cursor.readers |= 1u << walk_reader(&cursor.walk, &cursor.move, index).rank;
    cursor.progress = walk_pass(&cursor.walk);
    cursor.has_news = true;
    find_move(call, cursor);
}

static __device__ void release_progress(const kernel_call &call, const Cursor &cursor)
{
    fence_release();
    for (int rank = 0; cursor.readers >> rank; rank++)
        if (cursor.readers >> rank & 1)
            store_relaxed(flag_of_block(call.route.flags_to[rank]), cursor.progress);
    store_relaxed(progress_of(call, call.self.rank), cursor.progress);
}

static __device__ void begin_walk(const kernel_call &call, Cursor &cursor)
{
    schedule mine = call.schedule;
    mine.steps = call.steps;
    mine.links = call.links;
    cursor.walk = walk_begin(mine, call.inputs, call.outputs, call.chunking, blockIdx.x,
                             call.self.state->channels[blockIdx.x]);
    cursor.walk.position = call.first;
    cursor.has_news = false;
    cursor.readers = 0;
    for (int rank = 0; rank < call.self.size; rank++)
        cursor.seen[rank] = cursor.walk.channel.base - CALL_POSITIONS;
    find_move(call, cursor);
}

/* During the proof, a flag that does not come is noted for the host, and the call goes on without it. */
static __device__ bool await_p2p_data(const kernel_call &call, wait_target need)
{
    constexpr uint64_t PROOF_PATIENCE = 1024;
    char *flags = call.route.flags_from[need.rank];
    if (!call.route.is_unproven)
        return await_flag(call.self, flags, need.target, UINT64_MAX);
    uint64_t *is_lost = &call.self.state->lost_flags[need.rank];
    if (!load_relaxed(is_lost) && !await_flag(call.self, flags, need.target, PROOF_PATIENCE))
        store_relaxed(is_lost, 1);
    return true;
}

/* For thread `peer`: meets every need that the move has of that peer. */
static __device__ bool await_peer(const kernel_call &call, uint64_t sequence, int peer, Cursor &cursor,
                                  Transfer &transfer)
{
    for (int index = 0; index < walk_need_count(&cursor.walk, &cursor.move); index++) {
        wait_target need = walk_need(&cursor.walk, &cursor.move, index);
        if (need.rank != peer || peer == call.self.rank)
            continue;
        bool is_for_p2p_data = !call.route.is_shared && index < cursor.move.step->source_count;
        if (!await_counter(call.self, progress_of(call, peer), need.target, cursor.seen[peer]) ||
            (is_for_p2p_data && !await_p2p_data(call, need)))
            return false;
    }
    if (call.op != OP_SCALED_SUM || !cursor.move.step->reduces)
        return true;
    /* A scaled sum has every rank as a source, in rank order. */
    transfer.factors[peer].bits = read_factor(call.self, peer, sequence);
    return true;
}

static __device__ void describe_move(const kernel_call &call, const walk &walk, const move &move,
                                     Transfer &transfer)
{
    const step &step = *move.step;
    uint64_t channel = blockIdx.x * FRAME_COUNT * call.self.frame_bytes;
    uint64_t read_at = channel + walk_slot_offset(&walk, &move, step.read_slot, call.self.frame_bytes);
    uint64_t write_at = channel + walk_slot_offset(&walk, &move, step.write_slot, call.self.frame_bytes);
    transfer.slot_sources = 0;
    for (int index = 0; index < step.source_count; index++) {
        int rank = walk_source(&walk, &move, index).rank;
        bool is_slot = rank != call.self.rank;
        transfer.sources[index] =
            is_slot ? call.route.from[rank] + read_at : call.input + walk_input_offset(&walk, &move);
        transfer.slot_sources |= is_slot << index;
    }
    int targets = call.route.is_shared ? smaller(step.reader_count, 1) : step.reader_count;
    for (int index = 0; index < targets; index++)
        transfer.targets[index] = call.route.to[walk_reader(&walk, &move, index).rank] + write_at;
    transfer.slot_targets = (1u << targets) - 1;
    if (step.output != STEP_NONE) {
        transfer.targets[targets] = call.output + walk_output_offset(&walk, &move);
        targets += step.reduces || transfer.targets[targets] != transfer.sources[0];
    }
    transfer.source_count = step.source_count;
    transfer.target_count = targets;
    transfer.bytes = targets > 0 ? move.bytes : 0;
    transfer.arithmetic = {call.dtype, call.op, step.reduces,
                           static_cast<uint8_t>(step.finishes ? call.self.size : 1)};
}
