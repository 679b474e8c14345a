#include "host/sendrecv/pipe.h"

#include <string.h>

/* A record starts a cache line, so only its payload can wrap around the end of the ring. */
#define RECORD_ALIGNMENT 64

void doorbell_notify(struct doorbell *doorbell)
{
    atomic_fetch_add(&doorbell->events, 1);
    bell_notify(&doorbell->bell);
}

uint64_t pipe_footprint(uint64_t payload_bytes)
{
    return round_up(sizeof(struct record) + payload_bytes, RECORD_ALIGNMENT);
}

uint64_t pipe_longest_payload(const struct pipe *pipe)
{
    return round_down(pipe->capacity / 4, RECORD_ALIGNMENT) - RECORD_ALIGNMENT;
}

void pipe_poll_room(struct pipe *pipe)
{
    pipe->limit = atomic_load_explicit(&pipe->memory->taken, memory_order_acquire) + pipe->capacity;
}

void pipe_poll_records(struct pipe *pipe)
{
    pipe->limit = atomic_load_explicit(pipe->written, memory_order_acquire);
}

static char *next_record(const struct pipe *pipe)
{
    return pipe->memory->ring + pipe->position % pipe->capacity;
}

static uint64_t bytes_before_wrap(const struct pipe *pipe, const char *payload, uint64_t bytes)
{
    return smaller(bytes, pipe->memory->ring + pipe->capacity - payload);
}

bool pipe_write(struct pipe *pipe, const struct record *record, const char *payload)
{
    if (pipe->position + pipe_footprint(record->bytes) > pipe->limit)
        return false;
    char *to = mempcpy(next_record(pipe), record, sizeof *record);
    uint64_t first = bytes_before_wrap(pipe, to, record->bytes);
    if (first > 0)
        memcpy(to, payload, first);
    if (first < record->bytes)
        memcpy(pipe->memory->ring, payload + first, record->bytes - first);
    pipe->position += pipe_footprint(record->bytes);
    atomic_store_explicit(pipe->written, pipe->position, memory_order_release);
    doorbell_notify(pipe->other_end);
    return true;
}

bool pipe_peek(const struct pipe *pipe, struct record *record)
{
    if (pipe->position >= pipe->limit)
        return false;
    memcpy(record, next_record(pipe), sizeof *record);
    return true;
}

void pipe_take(struct pipe *pipe, const struct record *record, char *payload)
{
    const char *from = next_record(pipe) + sizeof *record;
    uint64_t first = bytes_before_wrap(pipe, from, record->bytes);
    if (first > 0)
        memcpy(payload, from, first);
    if (first < record->bytes)
        memcpy(payload + first, pipe->memory->ring, record->bytes - first);
    pipe->position += pipe_footprint(record->bytes);
    if (pipe->position - atomic_load_explicit(&pipe->memory->taken, memory_order_relaxed) <
        pipe->capacity / 8)
        return;
    atomic_store_explicit(&pipe->memory->taken, pipe->position, memory_order_release);
    doorbell_notify(pipe->other_end);
}

bool pipe_has_unread(const struct pipe *pipe)
{
    return atomic_load_explicit(pipe->written, memory_order_acquire) != pipe->position;
}
