/*
 * Walks a schedule over a call's buffers, and says what each move must wait for. Every executor and the
 * checker use these functions and those of operands.h, so what the checker proves is what runs.
 *
 * A channel is an independent pipeline: the host has one, and each block of a kernel or stream of copies is
 * one. In a channel each rank has an outbox of the schedule's frame_count frames, one for each round in
 * flight, and a progress counter that only it writes. Each call moves the counter's base by CALL_POSITIONS,
 * however long the call is, so ranks stay in step even when they do not know each other's counts.
 *
 * Why no slot is overwritten early:
 *  - Within a call, a write waits for the readers of the same slot, frame_count rounds before.
 *  - Calls start alternately in the first and the middle frame. A write to a frame that the previous call
 * used waits until every peer has ended that call. After a call that used half of the frames at most, the
 * next can therefore start without waiting.
 *  - Any older call is over everywhere: the previous call ended here only after every peer had begun it.
 */
#pragma once

#include "base/coding.h"
#include "plan/schedule.h"

/* A kernel has this few blocks, so that the backward pass keeps the GPU. */
#define CHANNEL_COUNT 8
#define COPY_CHANNEL_COUNT 4
#define FRAME_COUNT 4
#define SERIAL_FRAME_COUNT 2
#define CALL_POSITIONS ((uint64_t)1 << 40)

/* Counters start shortly before they wrap, so that every program crosses the wrap, not only a long one. */
#define FIRST_BASE (0 - 16 * CALL_POSITIONS)

/* A shard of a buffer, in bytes. */
struct span {
    uint64_t offset;
    uint64_t bytes;
};

/* What a channel carries from one call to the next. */
struct channel {
    uint64_t base;
    uint64_t previous_rounds;
};

/* How a call is divided among rounds and channels. */
struct chunking {
    uint64_t longest; /* the bytes of this rank's longest shard */
    uint32_t chunk;   /* the bytes of a shard that a step moves */
    uint16_t channel_count;
    struct coding coding;
};

struct walk {
    struct schedule schedule;
    const struct span *inputs;
    const struct span *outputs;
    struct channel channel;
    uint64_t stride; /* from one of this channel's chunks in a shard to its next */
    uint64_t rounds;
    uint32_t chunk;
    uint32_t channel_index;
    struct coding coding;
    uint64_t position; /* tick * TICK_POSITIONS + index, of the next step to consider */
};

/* One step on one round. */
struct move {
    const struct step *step;
    uint64_t round;
    uint64_t offset; /* within the step's shards */
    uint32_t bytes;  /* of a shard */
    uint32_t frame;
};

/* A move may begin once `rank` has progressed to `target`. A wait for this rank itself is always met. */
struct wait_target {
    int rank;
    uint64_t target;
};

HOST_DEVICE struct walk walk_begin(struct schedule schedule, const struct span *inputs,
                                   const struct span *outputs, struct chunking chunking,
                                   uint32_t channel_index, struct channel channel)
{
    uint64_t start = (uint64_t)chunking.chunk * channel_index;
    uint64_t stride = (uint64_t)chunking.chunk * chunking.channel_count;
    uint64_t rounds = chunking.longest > start ? divide_up(chunking.longest - start, stride) : 0;
    struct walk walk = {schedule, inputs,         outputs,       channel,         stride,
                        rounds,   chunking.chunk, channel_index, chunking.coding, 0};
    return walk;
}

HOST_DEVICE uint32_t walk_frame(const struct walk *walk, uint64_t round)
{
    uint32_t frames = walk->schedule.frame_count;
    return (walk->channel.base / CALL_POSITIONS * (frames / 2) + round) & (frames - 1);
}

/* For an operand that is no slot. */
HOST_DEVICE struct span walk_shard(const struct walk *walk, struct operand operand)
{
    return (operand.kind == OPERAND_INPUT ? walk->inputs : walk->outputs)[operand.index];
}

/* Goes to the next step that has bytes to move, which may be the present one. False at the end. */
HOST_DEVICE bool walk_find(struct walk *walk, struct move *move)
{
    uint64_t end = walk->rounds ? (walk->rounds + walk->schedule.last_lag) * TICK_POSITIONS : 0;
    for (; walk->position < end; walk->position++) {
        uint32_t index = walk->position % TICK_POSITIONS;
        if (index >= walk->schedule.step_count) {
            walk->position |= TICK_POSITIONS - 1;
            continue;
        }
        const struct step *step = &walk->schedule.steps[index];
        uint64_t round = walk->position / TICK_POSITIONS - step->lag;
        if (round >= walk->rounds)
            continue;
        uint64_t length = walk_shard(walk, step->length).bytes;
        uint64_t offset = (uint64_t)walk->chunk * walk->channel_index + round * walk->stride;
        if (offset >= length)
            continue;
        move->step = step;
        move->round = round;
        move->offset = offset;
        move->bytes = (uint32_t)smaller(walk->chunk, length - offset);
        move->frame = walk_frame(walk, round);
        return true;
    }
    return false;
}

/* Where a move that reads this rank's input, or reduces, begins in that input. */
HOST_DEVICE uint64_t walk_offset(const struct walk *walk, const struct move *move)
{
    return walk_shard(walk, move->step->length).offset + move->offset;
}

/* Of an average. */
HOST_DEVICE int walk_divisor(const struct walk *walk, const struct move *move)
{
    return move->step->finishes ? walk->schedule.size : 1;
}

/*
 * Whether a reduction's result is coded, for this rank's own output too, so that all ranks get the same bits.
 * As bfloat16 it always is, since shmccl_ddp_set_wire_dtype promises such values.
 */
HOST_DEVICE bool walk_codes_result(const struct walk *walk, const struct move *move)
{
    return move->step->has_slot || walk->coding.format == FORMAT_BFLOAT16;
}

/* Passes the move just found. Returns the progress to signal for it. */
HOST_DEVICE uint64_t walk_pass(struct walk *walk)
{
    return walk->channel.base + ++walk->position;
}

/* Whether both belong to one batch of one round. */
HOST_DEVICE bool moves_share_batch(const struct move *a, const struct move *b)
{
    return a->round == b->round && a->step->batch == b->step->batch;
}

/* The channel after this call. Its base is the progress to signal at the end. */
HOST_DEVICE struct channel walk_end(const struct walk *walk)
{
    struct channel next = {walk->channel.base + CALL_POSITIONS, walk->rounds};
    return next;
}

HOST_DEVICE struct operand walk_operand(const struct walk *walk, const struct move *move, int index)
{
    return walk->schedule.operands[move->step->first_operand + index];
}

/* A move's first source_count waits are for data. The others are for room in its slot. */
HOST_DEVICE int walk_wait_count(const struct walk *walk, const struct move *move)
{
    const struct step *step = move->step;
    if (step->destination_count == 0 || walk_operand(walk, move, step->source_count).kind != OPERAND_SLOT)
        return step->source_count;
    uint32_t frames = walk->schedule.frame_count;
    if (move->round >= frames)
        return step->source_count + step->destination_count;
    bool was_used = ((move->round + frames / 2) & (frames - 1)) < walk->channel.previous_rounds;
    return step->source_count + (was_used ? walk->schedule.size : 0);
}

HOST_DEVICE struct wait_target walk_wait(const struct walk *walk, const struct move *move, int index)
{
    bool is_for_data = index < move->step->source_count;
    struct wait_target wait = {index - move->step->source_count, walk->channel.base};
    uint32_t frames = walk->schedule.frame_count;
    if (is_for_data || move->round >= frames) {
        struct operand operand = walk_operand(walk, move, index);
        wait.rank = operand.rank;
        wait.target += (move->round - (is_for_data ? 0 : frames)) * TICK_POSITIONS + operand.position;
    }
    return wait;
}

/* Lists them all, and returns how many they are: at most twice the ranks, and one. */
HOST_DEVICE int walk_list_waits(const struct walk *walk, const struct move *move, struct wait_target *waits)
{
    int count = walk_wait_count(walk, move);
    for (int index = 0; index < count; index++)
        waits[index] = walk_wait(walk, move, index);
    return count;
}
