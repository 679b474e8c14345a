/*
 * A way carries the stream messages from one rank to another. This is one end of it, for C and for kernels.
 *
 * A message is the direct broadcast of two ranks, walked by plan/walk.h, in channels and slots that belong to
 * the way alone. A collective ends only once all ranks have begun it, and the walk relies on that to know
 * that the call before the previous one is over. A send does not wait for its receive, so it checks that
 * itself before it begins. The same check frees the place for its label, which the receiver compares with its
 * own.
 *
 * Nothing here waits, so one block or one thread can serve many ways, and can stop and go on later.
 */
#ifndef SHMCCL_CUDA_WAY_H
#define SHMCCL_CUDA_WAY_H

#include "cuda/device/kernels.h"

#ifdef __CUDACC__
#include "cuda/device/signal.cuh"
#define WAY_FUNCTION static inline __device__
#else
#include <stdatomic.h>
#define WAY_FUNCTION static inline
#define load_relaxed(word) atomic_load_explicit(word, memory_order_relaxed)
#define load_acquire(word) atomic_load_explicit(word, memory_order_acquire)
#define store_relaxed(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define store_release(word, value) atomic_store_explicit(word, value, memory_order_release)
#endif

/* The ranks of the broadcast. */
enum way_end {
    WAY_SENDER,
    WAY_RECEIVER,
    WAY_END_COUNT
};

/* A message's count and type in one word, which is never 0. */
EVERYWHERE uint64_t label_make(uint64_t count, shmccl_dtype dtype)
{
    return count << 8 | (uint64_t)(dtype + 1);
}

EVERYWHERE uint64_t label_count(uint64_t label)
{
    return label >> 8;
}

EVERYWHERE shmccl_dtype label_dtype(uint64_t label)
{
    return (shmccl_dtype)((label & 0xff) - 1);
}

/* What one end of one channel writes, in pinned memory. */
struct way_line {
    shared_word progress;
    shared_word pending;   /* the label of the message in hand, or 0 */
    shared_word labels[2]; /* a sender's, of alternate messages */
    /* A receiver's objection. Each word changes once, from 0, so they need no order. */
    shared_word expected; /* its own label */
    shared_word found;    /* and the one that came instead */
    char padding[LINE_BYTES - 6 * sizeof(uint64_t)];
};

/* What an end keeps of a channel between launches, in device memory, since a graph replays without the host.
 */
struct way_state {
    struct channel channel;
    uint64_t position; /* in the message in hand */
    uint64_t next;     /* and its index in the exchange's list */
};

/* One message. Its pace has its length, and is the same at both ends. */
struct cargo {
    char *buffer;
    uint64_t label;
    struct pace pace;
};

/* An end, with its share of an exchange's list. Lines and states are arrays, of one for each channel. */
struct way {
    struct way_line *mine;
    struct way_line *theirs;
    struct way_state *states;
    char *slots;
    char *flags; /* in the receiver's memory, if the slots are there; else NULL */
    uint16_t first;
    uint16_t last; /* not included */
    uint8_t end;
};

/* An end's schedule with its arrays, so that a kernel's arguments can hold it. */
struct way_script {
    struct schedule schedule;
    struct step steps[MOST_STEPS(WAY_END_COUNT)];
    struct link links[MOST_LINKS(WAY_END_COUNT)];
};

/* An end's place in one channel. It points into itself, and so must stay where it was opened. */
struct way_cursor {
    struct way way;
    const struct way_script *script;
    const struct cargo *list;
    uint32_t channel;
    struct way_state state;
    uint64_t seen; /* the other end's progress when it was last acquired */
    struct span span;
    struct walk walk;
    struct move move; /* of no bytes in an empty message */
    bool has_begun;
};

WAY_FUNCTION bool way_is_done(const struct way_cursor *cursor)
{
    return cursor->state.next == cursor->way.last;
}

/* Takes in hand the next message that uses this channel, and tells the monitor. */
WAY_FUNCTION void way_take_up(struct way_cursor *cursor)
{
    while (!way_is_done(cursor) && cursor->list[cursor->state.next].pace.channel_count <= cursor->channel)
        cursor->state.next++;
    store_relaxed(&cursor->way.mine[cursor->channel].pending,
                  way_is_done(cursor) ? 0 : cursor->list[cursor->state.next].label);
    if (way_is_done(cursor))
        return;
    struct pace pace = cursor->list[cursor->state.next].pace;
    struct schedule schedule = cursor->script->schedule;
    schedule.steps = cursor->script->steps;
    schedule.links = cursor->script->links;
    cursor->span.offset = 0;
    cursor->span.bytes = pace.longest;
    cursor->walk =
        walk_begin(schedule, &cursor->span, &cursor->span, pace, cursor->channel, cursor->state.channel);
    cursor->walk.position = cursor->state.position;
    cursor->has_begun = false;
    if (!walk_find(&cursor->walk, &cursor->move))
        cursor->move.bytes = 0;
}

/* `begins` is false where an earlier launch left this exchange unfinished. */
WAY_FUNCTION void way_open(struct way_cursor *cursor, const struct way *way, const struct way_script *scripts,
                           const struct cargo *list, uint32_t channel, bool begins)
{
    cursor->way = *way;
    cursor->script = &scripts[way->end];
    cursor->list = list;
    cursor->channel = channel;
    cursor->state = way->states[channel];
    if (begins) {
        cursor->state.next = way->first;
        cursor->state.position = 0;
    }
    cursor->seen = cursor->state.channel.base - 2 * CALL_POSITIONS;
    way_take_up(cursor);
}

WAY_FUNCTION void way_close(const struct way_cursor *cursor)
{
    cursor->way.states[cursor->channel] = cursor->state;
}

WAY_FUNCTION bool way_has_reached(struct way_cursor *cursor, uint64_t target)
{
    if (!counter_reached(cursor->seen, target))
        cursor->seen = load_acquire(&cursor->way.theirs[cursor->channel].progress);
    return counter_reached(cursor->seen, target);
}

/* A receiver never begins under another label: its monitor finds the objection, and fails the communicator.
 */
WAY_FUNCTION bool way_begin(struct way_cursor *cursor)
{
    uint64_t base = cursor->state.channel.base;
    uint64_t place = base / CALL_POSITIONS % 2;
    uint64_t label = cursor->list[cursor->state.next].label;
    struct way_line *mine = &cursor->way.mine[cursor->channel];
    if (!way_has_reached(cursor, cursor->way.end == WAY_SENDER ? base - CALL_POSITIONS : base + 1))
        return false;
    if (cursor->way.end == WAY_SENDER) {
        store_relaxed(&mine->labels[place], label);
        return true;
    }
    uint64_t theirs = load_relaxed(&cursor->way.theirs[cursor->channel].labels[place]);
    if (theirs == label)
        return true;
    store_relaxed(&mine->expected, label);
    store_relaxed(&mine->found, theirs);
    return false;
}

/* Whether the cursor's move can be made now. */
WAY_FUNCTION bool way_is_ready(struct way_cursor *cursor)
{
    if (way_is_done(cursor) || !(cursor->has_begun || way_begin(cursor)))
        return false;
    cursor->has_begun = true;
    for (int index = 0; cursor->move.bytes > 0 && index < walk_need_count(&cursor->walk, &cursor->move);
         index++) {
        struct need need = walk_need(&cursor->walk, &cursor->move, index);
        if (need.rank != cursor->way.end && !way_has_reached(cursor, need.target))
            return false;
    }
    return true;
}

struct way_copy {
    const char *from;
    char *to;
    uint32_t bytes;
    bool is_to_slot; /* else it is from one */
};

WAY_FUNCTION struct way_copy way_describe_move(const struct way_cursor *cursor, uint64_t frame_bytes)
{
    const struct move *move = &cursor->move;
    bool is_sender = cursor->way.end == WAY_SENDER;
    struct way_copy copy = {NULL, NULL, move->bytes, is_sender};
    if (move->bytes == 0)
        return copy;
    char *piece = cursor->list[cursor->state.next].buffer + move->offset;
    char *slot = cursor->way.slots + cursor->channel * FRAME_COUNT * frame_bytes +
                 walk_slot_offset(&cursor->walk, move,
                                  is_sender ? move->step->write_slot : move->step->read_slot, frame_bytes);
    copy.from = is_sender ? piece : slot;
    copy.to = is_sender ? slot : piece;
    return copy;
}

/* Passes the move. Returns the progress to release once its bytes have been copied. */
WAY_FUNCTION uint64_t way_pass(struct way_cursor *cursor)
{
    uint64_t progress = walk_pass(&cursor->walk);
    cursor->state.position = cursor->walk.position;
    if (walk_find(&cursor->walk, &cursor->move))
        return progress;
    cursor->state.channel = walk_end(&cursor->walk);
    cursor->state.position = 0;
    cursor->state.next++;
    way_take_up(cursor);
    return cursor->state.channel.base;
}

#endif
