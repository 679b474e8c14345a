/*
 * A schedule is one rank's list of steps for one round. A collective repeats the round over its buffer.
 *
 * There is one kind of step: wait for the source slots and for room in the destination slot; combine the
 * sources in rank order; write the result to the slot, to a piece of the output, or to both; signal. In each
 * tick every step runs once, on round (tick - lag).
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define STEP_NONE 0xff
#define MOST_STEPS(ranks) (2 * (ranks))
#define MOST_DEPENDENCIES(ranks) (6 * (ranks))

/* A rank's progress counts this much for a tick, and one for each step within it. */
#define TICK_POSITIONS 256

/* Ties a step to a peer's step. A source that is this rank itself stands for its input. */
struct link {
    uint16_t rank;
    uint16_t position; /* the peer's progress once that step is done, counted from the start of the round */
};

struct step {
    uint8_t lag;
    uint8_t input;      /* the piece that is read, or STEP_NONE */
    uint8_t output;     /* the piece that is written, or STEP_NONE */
    uint8_t read_slot;  /* in the outbox of every peer among the sources */
    uint8_t write_slot; /* in this rank's outbox, or STEP_NONE */
    uint8_t source_count;
    uint8_t reader_count;
    bool reduces;        /* else it copies its one source */
    bool finishes;       /* the result is complete, so an average is divided here */
    uint16_t first_link; /* its sources, and then the readers of its slot */
};

struct schedule {
    const struct step *steps;
    const struct link *links;
    uint16_t step_count;
    uint16_t link_count;
    uint8_t rank;
    uint8_t size;
    uint8_t last_lag;
    uint8_t width; /* a frame is cut into this many slots; no step has more sources. The same on all ranks */
    bool cuts;     /* a buffer that is one whole to the caller is cut into a piece for each rank */
};
