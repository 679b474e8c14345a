/*
 * One end of a connection, which carries the stream messages from one rank to another. For C and for kernels.
 *
 * A message is the direct broadcast of two ranks, walked by plan/walk.h, in channels and slots that belong to
 * the connection alone. A collective ends only once all ranks have begun it, and the walk relies on that to
 * know that the call before the previous one is over. A send does not wait for its receive, so it checks that
 * itself before it begins. The same check frees the place for its label, which the receiver compares with its
 * own.
 *
 * Nothing here waits, so one block or one thread can serve many endpoints, and can stop and resume.
 */
#pragma once

#include "cuda/device/kernels.h"

#ifdef __CUDACC__
#include "cuda/device/signal.cuh"
#define ENDPOINT_FUNCTION static inline __device__
#else
#include <stdatomic.h>
#define ENDPOINT_FUNCTION static inline
#define load_relaxed(word) atomic_load_explicit(word, memory_order_relaxed)
#define load_acquire(word) atomic_load_explicit(word, memory_order_acquire)
#define store_relaxed(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define store_release(word, value) atomic_store_explicit(word, value, memory_order_release)
#endif

/* The ranks of the broadcast. */
enum role {
    ROLE_SENDER,
    ROLE_RECEIVER,
    ROLE_COUNT
};

/* A message's count and type in one word, which is never 0. */
HOST_DEVICE uint64_t label_make(uint64_t count, shmccl_dtype dtype)
{
    return count << 8 | (uint64_t)(dtype + 1);
}

HOST_DEVICE uint64_t label_count(uint64_t label)
{
    return label >> 8;
}

HOST_DEVICE shmccl_dtype label_dtype(uint64_t label)
{
    return (shmccl_dtype)((label & 0xff) - 1);
}

/* The control line that one endpoint writes for one channel, in the staging memory. */
struct endpoint_line {
    shared_word progress;
    shared_word pending;   /* the label of the current message, or 0 */
    shared_word labels[2]; /* a sender's, of alternate messages */
    /* A receiver's report of a mismatch. Each word changes once, from 0, so they need no order. */
    shared_word expected; /* its own label */
    shared_word found;    /* the one that came instead */
    char padding[LINE_BYTES - 6 * sizeof(uint64_t)];
};

/* What an endpoint keeps of a channel between launches. It is in device memory, for graphs' replays. */
struct endpoint_state {
    struct channel channel;
    uint64_t position; /* in the current message */
    uint64_t next;     /* that message's index in the batch's list */
};

/* One message. Its chunking has its length, and is the same at both ends. */
struct descriptor {
    char *buffer;
    uint64_t label;
    struct chunking chunking;
};

/* It has its part of a batch's list. Lines and states are arrays, with an element for each channel. */
struct endpoint {
    struct endpoint_line *mine;
    struct endpoint_line *theirs;
    struct endpoint_state *states;
    char *slots;
    char *flags; /* in the receiver's memory, if the slots are there; else NULL */
    uint16_t first;
    uint16_t last; /* not included */
    uint8_t role;
};

/* An endpoint's schedule with its arrays, so that a kernel's arguments can hold it. */
struct endpoint_schedule {
    struct schedule schedule;
    struct step steps[MOST_STEPS(ROLE_COUNT)];
    struct operand operands[MOST_OPERANDS(ROLE_COUNT)];
};

/* An endpoint's position in one channel. It points into itself, and so must stay where it was opened. */
struct endpoint_cursor {
    struct endpoint endpoint;
    const struct endpoint_schedule *schedule;
    const struct descriptor *list;
    uint32_t channel;
    struct endpoint_state state;
    uint64_t seen; /* the other endpoint's progress when it was last acquired */
    struct span span;
    struct walk walk;
    struct move move; /* of no bytes in an empty message */
    bool has_begun;
};

ENDPOINT_FUNCTION bool endpoint_is_done(const struct endpoint_cursor *cursor)
{
    return cursor->state.next == cursor->endpoint.last;
}

/* Goes to the next message that uses this channel, and tells the monitor. */
ENDPOINT_FUNCTION void endpoint_next_message(struct endpoint_cursor *cursor)
{
    while (!endpoint_is_done(cursor) &&
           cursor->list[cursor->state.next].chunking.channel_count <= cursor->channel)
        cursor->state.next++;
    store_relaxed(&cursor->endpoint.mine[cursor->channel].pending,
                  endpoint_is_done(cursor) ? 0 : cursor->list[cursor->state.next].label);
    if (endpoint_is_done(cursor))
        return;
    struct chunking chunking = cursor->list[cursor->state.next].chunking;
    struct schedule schedule = cursor->schedule->schedule;
    schedule.steps = cursor->schedule->steps;
    schedule.operands = cursor->schedule->operands;
    cursor->span.offset = 0;
    cursor->span.bytes = chunking.longest;
    cursor->walk =
        walk_begin(schedule, &cursor->span, &cursor->span, chunking, cursor->channel, cursor->state.channel);
    cursor->walk.position = cursor->state.position;
    cursor->has_begun = false;
    if (!walk_find(&cursor->walk, &cursor->move))
        cursor->move.bytes = 0;
}

/* `begins` is false where an earlier launch left this batch unfinished. */
ENDPOINT_FUNCTION void endpoint_open(struct endpoint_cursor *cursor, const struct endpoint *endpoint,
                                     const struct endpoint_schedule *schedules, const struct descriptor *list,
                                     uint32_t channel, bool begins)
{
    cursor->endpoint = *endpoint;
    cursor->schedule = &schedules[endpoint->role];
    cursor->list = list;
    cursor->channel = channel;
    cursor->state = endpoint->states[channel];
    if (begins) {
        cursor->state.next = endpoint->first;
        cursor->state.position = 0;
    }
    cursor->seen = cursor->state.channel.base - 2 * CALL_POSITIONS;
    endpoint_next_message(cursor);
}

ENDPOINT_FUNCTION void endpoint_close(const struct endpoint_cursor *cursor)
{
    cursor->endpoint.states[cursor->channel] = cursor->state;
}

ENDPOINT_FUNCTION bool endpoint_has_reached(struct endpoint_cursor *cursor, uint64_t target)
{
    if (!counter_reached(cursor->seen, target))
        cursor->seen = load_acquire(&cursor->endpoint.theirs[cursor->channel].progress);
    return counter_reached(cursor->seen, target);
}

/* A receiver never begins under another label. Its monitor reports the mismatch. */
ENDPOINT_FUNCTION bool endpoint_begin(struct endpoint_cursor *cursor)
{
    uint64_t base = cursor->state.channel.base;
    uint64_t place = base / CALL_POSITIONS % 2;
    uint64_t label = cursor->list[cursor->state.next].label;
    struct endpoint_line *mine = &cursor->endpoint.mine[cursor->channel];
    if (!endpoint_has_reached(cursor,
                              cursor->endpoint.role == ROLE_SENDER ? base - CALL_POSITIONS : base + 1))
        return false;
    if (cursor->endpoint.role == ROLE_SENDER) {
        store_relaxed(&mine->labels[place], label);
        return true;
    }
    uint64_t theirs = load_relaxed(&cursor->endpoint.theirs[cursor->channel].labels[place]);
    if (theirs == label)
        return true;
    store_relaxed(&mine->expected, label);
    store_relaxed(&mine->found, theirs);
    return false;
}

/* Whether the cursor's move can be made now. */
ENDPOINT_FUNCTION bool endpoint_is_ready(struct endpoint_cursor *cursor)
{
    if (endpoint_is_done(cursor) || !(cursor->has_begun || endpoint_begin(cursor)))
        return false;
    cursor->has_begun = true;
    for (int index = 0; cursor->move.bytes > 0 && index < walk_wait_count(&cursor->walk, &cursor->move);
         index++) {
        struct wait_target wait = walk_wait(&cursor->walk, &cursor->move, index);
        if (wait.rank != cursor->endpoint.role && !endpoint_has_reached(cursor, wait.target))
            return false;
    }
    return true;
}

struct endpoint_copy {
    const char *from;
    char *to;
    uint32_t bytes;
    bool is_to_slot; /* else it is from one */
    struct coding coding;
};

ENDPOINT_FUNCTION struct endpoint_copy endpoint_resolve_move(const struct endpoint_cursor *cursor,
                                                             uint64_t frame_bytes)
{
    struct endpoint_copy copy = {NULL, NULL, cursor->move.bytes, cursor->endpoint.role == ROLE_SENDER,
                                 cursor->walk.coding};
    if (copy.bytes == 0)
        return copy;
    char *buffer = cursor->list[cursor->state.next].buffer;
    struct outboxes slots = {cursor->endpoint.slots, 0, frame_bytes};
    struct memory_map map = {buffer, buffer, slots, slots, NULL, {PLACEMENT_OUTBOX, 0}};
    copy.from = operand_resolve(&cursor->walk, &cursor->move, &map, 0).address;
    copy.to = operand_resolve(&cursor->walk, &cursor->move, &map, 1).address;
    return copy;
}

/* Passes the move. Returns the progress to release once its bytes have been copied. */
ENDPOINT_FUNCTION uint64_t endpoint_pass(struct endpoint_cursor *cursor)
{
    uint64_t progress = walk_pass(&cursor->walk);
    cursor->state.position = cursor->walk.position;
    if (walk_find(&cursor->walk, &cursor->move))
        return progress;
    cursor->state.channel = walk_end(&cursor->walk);
    cursor->state.position = 0;
    cursor->state.next++;
    endpoint_next_message(cursor);
    return cursor->state.channel.base;
}
