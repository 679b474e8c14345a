/* One block's walk of a schedule, a batch at a time. It waits only for the same block of its peers. */
#pragma once

#include "cuda/device/headers.cuh"
#include "cuda/device/transfer.cuh"

static __device__ uint64_t *progress_of(const kernel_rank &self, int rank)
{
    return lane_counter(self.lane, rank, STREAM_PROGRESS + blockIdx.x);
}

/* What a block knows of its walk. It is in shared memory, which leaves the registers to the data. */
struct Cursor {
    struct walk walk;
    struct move moves[GPU_RANKS]; /* the next batch */
    int move_count;
    bool must_signal;
    uint32_t readers;         /* the peers for which the last batch wrote P2P data */
    uint64_t progress;        /* the value to signal for the last batch */
    uint64_t next_progress;   /* and for the next */
    uint64_t seen[GPU_RANKS]; /* each peer's progress when it was last acquired */
};

/* At the end of the call the next base replaces the last batch's progress, so one release serves for both. */
static __device__ void find_batch(const kernel_walk &call, Cursor &cursor)
{
    int count = 0;
    for (move next; walk_find(&cursor.walk, &next) && cursor.walk.position < call.last &&
                    (count == 0 || moves_share_batch(&cursor.moves[0], &next));) {
        cursor.moves[count++] = next;
        cursor.next_progress = walk_pass(&cursor.walk);
    }
    cursor.move_count = count;
    if (count > 0 || !call.header.ends)
        return;
    channel next = walk_end(&cursor.walk);
    call.header.self.state->channels[blockIdx.x] = next;
    cursor.progress = next.base;
    cursor.must_signal = true;
}

static __device__ void pass_batch(const kernel_walk &call, Cursor &cursor)
{
    uint32_t readers = 0;
    for (int index = 0; index < cursor.move_count && call.p2p.inboxes.peers; index++) {
        const step *done = cursor.moves[index].step;
        for (int place = done->source_count; place < done->source_count + done->destination_count; place++) {
            operand to = walk_operand(&cursor.walk, &cursor.moves[index], place);
            readers |= (to.kind == OPERAND_SLOT) << to.rank;
        }
    }
    cursor.readers = readers & call.p2p.inboxes.peers;
    cursor.progress = cursor.next_progress;
    cursor.must_signal = true;
    find_batch(call, cursor);
}

static __device__ void release_progress(const kernel_walk &call, const Cursor &cursor)
{
    fence_release();
    for (int rank = 0; cursor.readers >> rank; rank++)
        if (cursor.readers >> rank & 1)
            store_relaxed(flag_of_block(call.p2p.remote_flags[rank]), cursor.progress);
    store_relaxed(progress_of(call.header.self, call.header.self.rank), cursor.progress);
}

static __device__ void begin_walk(const kernel_walk &call, Cursor &cursor)
{
    schedule mine = call.schedule;
    mine.steps = call.steps;
    mine.operands = call.operands;
    cursor.walk = walk_begin(mine, call.inputs, call.outputs, call.chunking, blockIdx.x,
                             call.header.self.state->channels[blockIdx.x]);
    cursor.walk.position = call.first;
    cursor.must_signal = false;
    cursor.readers = 0;
    for (int rank = 0; rank < mine.size; rank++)
        cursor.seen[rank] = cursor.walk.channel.base - CALL_POSITIONS;
    find_batch(call, cursor);
}

/* In a probe, a flag that does not come is noted for the host, and the call goes on without it. */
static __device__ bool await_p2p_data(const kernel_walk &call, int peer, uint64_t target)
{
    constexpr uint64_t PROBE_POLLS = 1024;
    const kernel_rank &self = call.header.self;
    uint64_t *is_lost = &self.state->lost_flags[peer];
    if (call.is_probe && load_relaxed(is_lost))
        return true;
    bool has_come =
        await_flag(self, call.p2p.local_flags[peer], target, call.is_probe ? PROBE_POLLS : UINT64_MAX);
    if (call.is_probe && !has_come)
        store_relaxed(is_lost, 1);
    return has_come || call.is_probe;
}

/* For thread `peer`. All of the batch's waits for that peer become one, so all peers are polled in one trip.
 */
static __device__ bool await_peer(const kernel_walk &call, int peer, Cursor &cursor)
{
    uint64_t target = cursor.seen[peer];
    uint64_t data_target = 0;
    bool has_data = false;
    for (const move *each = cursor.moves; each < cursor.moves + cursor.move_count; each++) {
        for (int index = 0, count = walk_wait_count(&cursor.walk, each); index < count; index++) {
            wait_target wait = walk_wait(&cursor.walk, each, index);
            if (wait.rank != peer || peer == call.header.self.rank)
                continue;
            target = counter_reached(target, wait.target) ? target : wait.target;
            if (index < each->step->source_count &&
                !(has_data && counter_reached(data_target, wait.target))) {
                data_target = wait.target;
                has_data = true;
            }
        }
    }
    return await_counter(call.header.self, progress_of(call.header.self, peer), target, cursor.seen[peer]) &&
           (!has_data || slot_place(&call.p2p.inboxes, peer) != PLACE_INBOX ||
            await_p2p_data(call, peer, data_target));
}

/* For thread `index`: that move of a batch of copies, or that source of a reduction. */
template <Form form>
static __device__ void describe_part(const kernel_walk &call, const Cursor &cursor, uint64_t sequence,
                                     int index, Transfer &transfer)
{
    memory_map map = {call.input, call.output, call.outboxes, call.outboxes, &call.p2p.inboxes, {}};
    bool reduces = cursor.moves[0].step->reduces;
    const move &made = cursor.moves[reduces ? 0 : index];
    location from = operand_resolve(&cursor.walk, &made, &map, reduces ? index : 0);
    Part &part = transfer.parts[index];
    part.source = from.address;
    part.is_from_slot = from.kind == OPERAND_SLOT;
    part.output = nullptr;
    part.slot_count = 0;
    bool has_outbox = false;
    bool has_destinations = !reduces || index == made.step->source_count - 1;
    for (int place = 0; has_destinations && place < made.step->destination_count; place++) {
        location to = operand_resolve(&cursor.walk, &made, &map, made.step->source_count + place);
        if (!destination_is_needed(&made, from.address, to, &has_outbox))
            continue;
        if (to.kind == OPERAND_SLOT)
            part.slots[part.slot_count++] = to.address;
        else
            part.output = to.address;
    }
    part.bytes = reduces || part.slot_count > 0 || part.output ? made.bytes : 0;
    if (form == CODED)
        seed_part(part, cursor.walk.coding, sequence, from.rank, walk_offset(&cursor.walk, &made));
}

static __device__ int part_count(const Cursor &cursor)
{
    return cursor.moves[0].step->reduces ? cursor.moves[0].step->source_count : cursor.move_count;
}

static __device__ void describe_batch(const kernel_header &call, const Cursor &cursor, Transfer &transfer)
{
    const step *first = cursor.moves[0].step;
    transfer.part_count = part_count(cursor);
    transfer.longest = 0;
    for (int index = 0; index < cursor.move_count; index++)
        transfer.longest = max(transfer.longest, cursor.moves[index].bytes);
    transfer.arithmetic = {call.dtype,
                           call.op,
                           first->reduces,
                           static_cast<uint8_t>(walk_divisor(&cursor.walk, cursor.moves)),
                           cursor.walk.coding.format,
                           walk_codes_result(&cursor.walk, cursor.moves)};
}

/*
 * The first warp waits and signals. The second describes the parts meanwhile, so a block has at least two.
 * False if the communicator has failed.
 */
template <Form form>
static __device__ __forceinline__ bool run_walk(const kernel_walk &call, uint64_t sequence)
{
    __shared__ Cursor cursor;
    __shared__ Transfer transfer;
    int thread = threadIdx.x;
    int part = thread - static_cast<int>(WARP_THREADS);
    if (thread == 0)
        begin_walk(call, cursor);
    for (bool has_part = false;;) {
        __syncthreads();
        if (thread == 0 && cursor.must_signal)
            release_progress(call, cursor);
        if (has_part)
            end_part<form == LEAN>(transfer.parts[part]);
        if (cursor.move_count == 0)
            return true;
        has_part = part >= 0 && part < part_count(cursor);
        if (has_part) {
            describe_part<form>(call, cursor, sequence, part, transfer);
            begin_part<form == LEAN>(transfer.parts[part]);
        }
        if (part == 0)
            describe_batch(call.header, cursor, transfer);
        bool is_well = thread >= call.header.self.size || await_peer(call, thread, cursor);
        /* A scaled sum has no partial sums, so part r is rank r's, and its data has followed its factor. */
        if (form != LEAN && call.header.op == OP_SCALED_SUM && cursor.moves[0].step->reduces &&
            thread < call.header.self.size)
            transfer.parts[thread].scale.bits = read_factor(call.header.self, thread, sequence);
        if (!__syncthreads_and(is_well))
            return false;
        run_transfer<form>(transfer);
        /* The next batch is found while the stores drain, which the release has to wait for anyhow. */
        if (thread == 0)
            pass_batch(call, cursor);
    }
}
