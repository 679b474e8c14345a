/*
 * A schedule is one rank's list of steps for one round. A collective repeats the round over its buffer.
 *
 * There is one kind of step: wait for the source slots and for room in the destination slot; copy the one
 * source, or reduce the sources in rank order; write the result to each destination; signal. In each tick
 * every step runs once, on round (tick - lag).
 *
 * Like copies that follow each other, such as one to each peer, form a batch. An executor may make all of a
 * batch's waits first, and signal only after its last step.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MOST_STEPS(ranks) (2 * (ranks))
#define MOST_OPERANDS(ranks) (8 * (ranks))

/* A rank's progress counter advances by this much for a tick, and by one for each step within it. */
#define TICK_POSITIONS 256

enum operand_kind {
    OPERAND_NONE,
    OPERAND_INPUT,  /* a shard of the caller's input; only a source */
    OPERAND_OUTPUT, /* a shard of the caller's output; only a destination */
    OPERAND_SLOT    /* staging memory that one rank writes and others read */
};

struct operand {
    uint8_t kind;
    uint8_t rank;      /* the writer of a source slot, or a reader of a destination slot; else this rank */
    uint8_t index;     /* of the shard, or of the slot among its writer's */
    uint16_t position; /* that peer's progress after its own step on the slot, from the start of the round */
};

/* Its operands are its sources, then its one slot once for each reader, and then its one shard of output. */
struct step {
    struct operand length; /* the shard whose length it moves, which it need not read or write */
    uint16_t first_operand;
    uint8_t source_count;
    uint8_t destination_count;
    uint8_t lag;
    uint8_t phase; /* its lag in the recipe, which a serial schedule drops */
    uint8_t batch; /* the index of its batch's first step */
    bool reduces;
    bool has_slot; /* in its recipe, even if nobody reads it */
    bool finishes; /* the result is complete, so an average is divided here */
};

/* Where two host ranks put their slots; see placement.h. */
enum placement {
    PLACEMENT_OUTBOX, /* in the writer's outbox, as everywhere else */
    PLACEMENT_SWAP,   /* both ranks write one slot a round, and trade a frame each time that it is reused */
    PLACEMENT_REPLY,  /* a sum overwrites the chunk that it was made from, and the next chunk the sum */
};

struct schedule {
    const struct step *steps;
    const struct operand *operands;
    uint16_t step_count;
    uint16_t operand_count;
    uint8_t rank;
    uint8_t size;
    uint8_t last_lag;
    uint8_t last_phase;  /* of any rank */
    uint8_t frame_count; /* the rounds that may be in flight: a power of two */
    uint8_t width;       /* a frame has this many slots, and no step more sources. The same on all ranks */
    /* As its recipe declares them. */
    bool splits_buffer;
    bool has_reducers;
    uint8_t two_rank_placement;
};
