/*
 * A one-way ring of records between two ranks, in shared memory. One thread at a time uses each end.
 *
 * The writer releases `written` after a record's bytes, and the reader releases `taken` after it has copied
 * them out. Each then notifies the other's doorbell, so a rank has one counter to wait on however many peers
 * it has. The reader hands back room an eighth of the ring at a time. No record is longer than a quarter, so
 * a ring that has been read to its end always has room.
 */
#pragma once

#include "base/wait.h"

#include <stdalign.h>

/* Each rank has one. The event count shares a cache line with `written` of the first few peers. */
struct doorbell {
    _Atomic uint64_t events; /* any rank adds to it */
    struct bell bell;
    _Atomic uint64_t written[]; /* bytes written to this rank, by sender */
};

void doorbell_notify(struct doorbell *doorbell);

struct record {
    uint16_t kind;
    uint16_t dtype;
    int32_t tag;
    uint64_t count;
    uint64_t serial;
    uint64_t bytes; /* of the payload that follows */
};

/* The reader writes both counters. */
struct pipe_memory {
    alignas(LINE_BYTES) _Atomic uint64_t taken;
    alignas(LINE_BYTES) _Atomic uint64_t credit; /* ring bytes of the eager messages that it has matched */
    alignas(LINE_BYTES) char ring[];
};

/* The writer's or the reader's end. */
struct pipe {
    struct pipe_memory *memory;
    uint64_t capacity;
    _Atomic uint64_t *written;
    struct doorbell *other_end;
    uint64_t position;
    uint64_t limit; /* how far `position` may go, as of the last poll */
};

uint64_t pipe_footprint(uint64_t payload_bytes); /* of a record in the ring */
uint64_t pipe_longest_payload(const struct pipe *pipe);

/* These update `limit`. An end goes no further, so the work between two polls is bounded. */
void pipe_poll_room(struct pipe *pipe);
void pipe_poll_records(struct pipe *pipe);

/* False if there is no room. */
bool pipe_write(struct pipe *pipe, const struct record *record, const char *payload);

/* Copies the next record, and leaves it there. False if there is none. */
bool pipe_peek(const struct pipe *pipe, struct record *record);
/* Copies out that record's payload, and consumes the record. */
void pipe_take(struct pipe *pipe, const struct record *record, char *payload);
/* Whether the reader has records to take, even beyond its `limit`. */
bool pipe_has_unread(const struct pipe *pipe);
