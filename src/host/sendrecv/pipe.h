/*
 * A one-way ring of records between two ranks, in shared memory. One thread at a time uses each end.
 *
 * The writer releases `written` after a record's bytes, and the reader releases `taken` after it has copied
 * them out. Each then knocks at the other's doorbell, so a rank has one counter to wait on however many peers
 * it has. The reader hands back room an eighth of the ring at a time. No record is longer than a quarter, so
 * a ring that has been read to its end always has room.
 */
#pragma once

#include "base/wait.h"

#include <stdalign.h>

/* One a rank. A waiter finds the knock and the news of its first few peers in one cache line. */
struct doorbell {
    _Atomic uint64_t events; /* from any rank */
    struct bell bell;
    _Atomic uint64_t written[]; /* into the pipe from each rank */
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

/* Both words are the reader's. */
struct pipe_memory {
    alignas(LINE_BYTES) _Atomic uint64_t taken;
    alignas(LINE_BYTES) _Atomic uint64_t credit; /* for the protocol above */
    alignas(LINE_BYTES) char ring[];
};

/* One end. */
struct pipe {
    struct pipe_memory *memory;
    uint64_t capacity;
    _Atomic uint64_t *written;
    struct doorbell *other_end;
    uint64_t position;
    uint64_t limit; /* how far this end may go, as of the last look */
};

uint64_t pipe_footprint(uint64_t payload_bytes); /* of a record in the ring */
uint64_t pipe_longest_payload(const struct pipe *pipe);

/* An end goes only as far as the other had allowed at its last look, so a turn of work is bounded. */
void pipe_poll_room(struct pipe *pipe);
void pipe_poll_records(struct pipe *pipe);

/* False if there is no room. */
bool pipe_write(struct pipe *pipe, const struct record *record, const char *payload);

/* Copies the next record, and leaves it there. False if there is none. */
bool pipe_peek(const struct pipe *pipe, struct record *record);
/* Copies out its payload, and passes it. */
void pipe_take(struct pipe *pipe, const struct record *record, char *payload);
/* Whether the reader has records to take, seen or not. */
bool pipe_has_unread(const struct pipe *pipe);
