/*
 * Walks a schedule over a call's buffers, and says what each move must wait for. Every executor and the
 * checker use these functions, so what the checker proves is what runs.
 *
 * A channel is an independent pipeline: the host and the copy engines have one, and each block of a kernel is
 * one. In a channel each rank has an outbox of FRAME_COUNT frames, one for each round in flight, and a
 * progress counter that only it writes. Each call moves the counter's base by CALL_POSITIONS, however long
 * the call is, so ranks stay in step even when they do not know each other's counts.
 *
 * Why no slot is overwritten early:
 *  - Within a call, a write waits for the readers of the same slot, FRAME_COUNT rounds before.
 *  - Calls start alternately in frames 0 and 2. A frame that the previous call used waits until every peer
 * has ended that call. After a call of one or two rounds, the next one can therefore start without waiting.
 *  - Any older call is over everywhere: the previous call ended here only after every peer had begun it.
 */
#pragma once

#include "base/numbers.h"
#include "plan/schedule.h"

#define FRAME_COUNT 4
#define CALL_POSITIONS ((uint64_t)1 << 40)

/* Counters start shortly before they wrap, so that every program crosses the wrap, not only a rare long one.
 */
#define FIRST_BASE (0 - 16 * CALL_POSITIONS)

/* A piece of a buffer, in bytes. */
struct span {
    uint64_t offset;
    uint64_t bytes;
};

/* What a channel carries from one call to the next. */
struct channel {
    uint64_t base;
    uint64_t previous_rounds;
};

/* How a call is spread over rounds and channels. */
struct chunking {
    uint64_t longest; /* the bytes of this rank's longest piece */
    uint32_t chunk;   /* the bytes that a step moves, and the distance between slots */
    uint32_t channel_count;
};

struct walk {
    struct schedule schedule;
    const struct span *inputs;
    const struct span *outputs;
    struct channel channel;
    uint64_t start;  /* where in each piece this channel's first chunk lies */
    uint64_t stride; /* and how far on its next */
    uint64_t rounds;
    uint32_t chunk;
    uint64_t position; /* tick * TICK_POSITIONS + index, of the next step to consider */
};

/* One step on one round. */
struct move {
    const struct step *step;
    uint64_t round;
    uint64_t offset; /* within the step's pieces */
    uint32_t bytes;
    uint32_t frame;
};

/* A move may begin once `rank` has got this far. */
struct wait_target {
    int rank;
    uint64_t target;
};

HOST_DEVICE struct walk walk_begin(struct schedule schedule, const struct span *inputs,
                                   const struct span *outputs, struct chunking chunking,
                                   uint32_t channel_index, struct channel channel)
{
    struct walk walk;
    walk.schedule = schedule;
    walk.inputs = inputs;
    walk.outputs = outputs;
    walk.channel = channel;
    walk.start = (uint64_t)chunking.chunk * channel_index;
    walk.stride = (uint64_t)chunking.chunk * chunking.channel_count;
    walk.rounds = chunking.longest > walk.start ? divide_up(chunking.longest - walk.start, walk.stride) : 0;
    walk.chunk = chunking.chunk;
    walk.position = 0;
    return walk;
}

/* The position after the last tick. */
HOST_DEVICE uint64_t walk_length(const struct walk *walk)
{
    return walk->rounds ? (walk->rounds + walk->schedule.last_lag) * TICK_POSITIONS : 0;
}

HOST_DEVICE uint32_t walk_frame(const struct walk *walk, uint64_t round)
{
    return (walk->channel.base / CALL_POSITIONS * (FRAME_COUNT / 2) + round) % FRAME_COUNT;
}

/* Goes to the next step that has bytes to move, which may be the present one. False at the end. */
HOST_DEVICE bool walk_find(struct walk *walk, struct move *move)
{
    for (; walk->position < walk_length(walk); walk->position++) {
        uint32_t index = walk->position % TICK_POSITIONS;
        if (index >= walk->schedule.step_count) {
            walk->position |= TICK_POSITIONS - 1;
            continue;
        }
        const struct step *step = &walk->schedule.steps[index];
        uint64_t round = walk->position / TICK_POSITIONS - step->lag;
        if (round >= walk->rounds)
            continue;
        uint64_t piece =
            step->input != STEP_NONE ? walk->inputs[step->input].bytes : walk->outputs[step->output].bytes;
        uint64_t offset = walk->start + round * walk->stride;
        if (offset >= piece)
            continue;
        move->step = step;
        move->round = round;
        move->offset = offset;
        move->bytes = (uint32_t)smaller(walk->chunk, piece - offset);
        move->frame = walk_frame(walk, round);
        return true;
    }
    return false;
}

/* Passes the move just found. Returns the progress to signal for it. */
HOST_DEVICE uint64_t walk_pass(struct walk *walk)
{
    return walk->channel.base + ++walk->position;
}

/* The channel after this call. Its base is the progress to signal at the end. */
HOST_DEVICE struct channel walk_end(const struct walk *walk)
{
    struct channel next = {walk->channel.base + CALL_POSITIONS, walk->rounds};
    return next;
}

HOST_DEVICE struct link walk_source(const struct walk *walk, const struct move *move, int index)
{
    return walk->schedule.links[move->step->first_link + index];
}

HOST_DEVICE struct link walk_reader(const struct walk *walk, const struct move *move, int index)
{
    return walk_source(walk, move, move->step->source_count + index);
}

/* A move has source_count needs for data. One that names this rank itself is already met. */
HOST_DEVICE struct wait_target walk_data_need(const struct walk *walk, const struct move *move, int index)
{
    struct link link = walk_source(walk, move, index);
    struct wait_target need = {link.rank, walk->channel.base + move->round * TICK_POSITIONS + link.position};
    return need;
}

/* It also has this many needs for room in its slot. Again, one that names this rank is met. */
HOST_DEVICE int walk_room_need_count(const struct walk *walk, const struct move *move)
{
    if (move->step->write_slot == STEP_NONE)
        return 0;
    if (move->round >= FRAME_COUNT)
        return move->step->reader_count;
    bool was_used = (move->round + FRAME_COUNT / 2) % FRAME_COUNT < walk->channel.previous_rounds;
    return was_used ? walk->schedule.size : 0;
}

HOST_DEVICE struct wait_target walk_room_need(const struct walk *walk, const struct move *move, int index)
{
    struct wait_target need = {index, walk->channel.base};
    if (move->round >= FRAME_COUNT) {
        struct link link = walk_reader(walk, move, index);
        need.rank = link.rank;
        need.target += (move->round - FRAME_COUNT) * TICK_POSITIONS + link.position;
    }
    return need;
}

/* Both kinds in one list, for executors that signal both with one counter. */
HOST_DEVICE int walk_need_count(const struct walk *walk, const struct move *move)
{
    return move->step->source_count + walk_room_need_count(walk, move);
}

HOST_DEVICE struct wait_target walk_need(const struct walk *walk, const struct move *move, int index)
{
    int sources = move->step->source_count;
    return index < sources ? walk_data_need(walk, move, index) : walk_room_need(walk, move, index - sources);
}

/* Offsets into the caller's buffers, and into a channel's outbox. */

HOST_DEVICE uint64_t walk_input_offset(const struct walk *walk, const struct move *move)
{
    return walk->inputs[move->step->input].offset + move->offset;
}

HOST_DEVICE uint64_t walk_output_offset(const struct walk *walk, const struct move *move)
{
    return walk->outputs[move->step->output].offset + move->offset;
}

HOST_DEVICE uint64_t walk_slot_offset(const struct walk *walk, const struct move *move, int slot,
                                      uint64_t frame_bytes)
{
    return move->frame * frame_bytes + (uint64_t)slot * walk->chunk;
}
