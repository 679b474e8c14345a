/* One block's walk of a schedule. It waits only for the same block of its peers. */
#pragma once

#include "cuda/device/headers.cuh"
#include "cuda/device/transfer.cuh"

static __device__ uint64_t *progress_of(const kernel_call &call, int rank)
{
    return lane_counter(call.self.lane, rank, STREAM_PROGRESS + blockIdx.x);
}

/* What a block knows of its walk. It is in shared memory, which leaves the registers to the data. */
struct Cursor {
    struct walk walk;
    struct move move;
    bool has_move;
    bool must_signal;
    uint32_t readers;         /* the peers for which the last move wrote P2P data */
    uint64_t progress;        /* the value to signal */
    uint64_t seen[GPU_RANKS]; /* each peer's progress when it was last acquired */
};

/* At the end of the call the next base replaces the last move's progress, so one release serves for both. */
static __device__ void find_move(const kernel_call &call, Cursor &cursor)
{
    cursor.has_move = walk_find(&cursor.walk, &cursor.move) && cursor.walk.position < call.last;
    if (cursor.has_move || !call.ends)
        return;
    channel next = walk_end(&cursor.walk);
    call.self.state->channels[blockIdx.x] = next;
    cursor.progress = next.base;
    cursor.must_signal = true;
}

static __device__ void pass_move(const kernel_call &call, Cursor &cursor, const locations &moved)
{
    cursor.readers = 0;
    for (int index = 0; index < moved.destination_count; index++)
        cursor.readers |= (moved.destinations[index].place == PLACE_INBOX) << moved.destinations[index].rank;
    cursor.progress = walk_pass(&cursor.walk);
    cursor.must_signal = true;
    find_move(call, cursor);
}

static __device__ void release_progress(const kernel_call &call, const Cursor &cursor)
{
    fence_release();
    for (int rank = 0; cursor.readers >> rank; rank++)
        if (cursor.readers >> rank & 1)
            store_relaxed(flag_of_block(call.p2p.remote_flags[rank]), cursor.progress);
    store_relaxed(progress_of(call, call.self.rank), cursor.progress);
}

static __device__ void begin_walk(const kernel_call &call, Cursor &cursor)
{
    schedule mine = call.schedule;
    mine.steps = call.steps;
    mine.operands = call.operands;
    cursor.walk = walk_begin(mine, call.inputs, call.outputs, call.chunking, blockIdx.x,
                             call.self.state->channels[blockIdx.x]);
    cursor.walk.position = call.first;
    cursor.must_signal = false;
    cursor.readers = 0;
    for (int rank = 0; rank < call.self.size; rank++)
        cursor.seen[rank] = cursor.walk.channel.base - CALL_POSITIONS;
    find_move(call, cursor);
}

/* In a probe, a flag that does not come is noted for the host, and the call goes on without it. */
static __device__ bool await_p2p_data(const kernel_call &call, wait_target wait)
{
    constexpr uint64_t PROBE_POLLS = 1024;
    char *flags = call.p2p.local_flags[wait.rank];
    if (!call.is_probe)
        return await_flag(call.self, flags, wait.target, UINT64_MAX);
    uint64_t *is_lost = &call.self.state->lost_flags[wait.rank];
    if (!load_relaxed(is_lost) && !await_flag(call.self, flags, wait.target, PROBE_POLLS))
        store_relaxed(is_lost, 1);
    return true;
}

/* For thread `peer`: makes each of the move's waits for that peer, and reads its factor. */
static __device__ bool await_peer(const kernel_call &call, uint64_t sequence, int peer, Cursor &cursor,
                                  Transfer &transfer)
{
    for (int index = 0, count = walk_wait_count(&cursor.walk, &cursor.move); index < count; index++) {
        wait_target wait = walk_wait(&cursor.walk, &cursor.move, index);
        if (wait.rank != peer || peer == call.self.rank)
            continue;
        bool is_for_p2p_data =
            index < cursor.move.step->source_count && slot_place(&call.p2p.inboxes, peer) == PLACE_INBOX;
        if (!await_counter(call.self, progress_of(call, peer), wait.target, cursor.seen[peer]) ||
            (is_for_p2p_data && !await_p2p_data(call, wait)))
            return false;
    }
    /* A scaled sum has no partial sums, so every rank is a source and has published its header. */
    if (call.op == OP_SCALED_SUM && cursor.move.step->reduces)
        transfer.factors[peer].bits = read_factor(call.self, peer, sequence);
    return true;
}

static __device__ void describe_move(const kernel_call &call, const walk &walk, const move &move,
                                     Transfer &transfer)
{
    memory_map map = {call.input, call.output, call.outboxes, call.outboxes, &call.p2p.inboxes, {}};
    move_resolve(&walk, &move, &map, &transfer.operands);
    transfer.bytes = transfer.operands.destination_count > 0 ? move.bytes : 0;
    transfer.arithmetic = {call.dtype, call.op, move.step->reduces,
                           static_cast<uint8_t>(move.step->finishes ? call.self.size : 1)};
}
