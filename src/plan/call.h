/* A collective whose arguments have been checked, as the executors take it. */
#pragma once

#include "plan/signature.h"
#include "plan/walk.h"

struct call {
    struct signature signature; /* with the plan */
    union factor factor;        /* this rank's, in a scaled sum */
    const void *device_factor;  /* if not NULL, the GPU reads the factor here, in the data's type */
    const char *input;          /* NULL if this rank has none */
    char *output;
    size_t input_bytes; /* up to the end of the furthest piece */
    size_t output_bytes;
    size_t bytes; /* of the signature's count */
    size_t piece; /* the plan's, or 0 for the capacity's */
    shmccl_stream stream;
    bool is_ll;                  /* the input travels with the header or its flags, and no schedule runs */
    uint64_t label[LABEL_WORDS]; /* a barrier's */
    /* Filled in by the caller if the call is uneven, and else by call_chunking. */
    struct span inputs[SHMCCL_MAX_RANKS];
    struct span outputs[SHMCCL_MAX_RANKS];
};

/* The staging memory of one executor. */
struct capacity {
    size_t frame_bytes; /* in each channel; at least LINE_BYTES for each slot of any schedule */
    size_t piece;       /* the most that a step should move */
    size_t least_piece; /* a call is not spread so thin that steps move less */
    int channel_count;
    int round_count; /* a call with enough bytes is spread over at least this many rounds */
};

#define LEAST_FRAME_BYTES(ranks) (MOST_STEPS(ranks) * LINE_BYTES)

/* Cuts the buffers into the schedule's pieces, and picks a chunk and a channel count that all ranks share. */
struct chunking call_chunking(struct call *call, const struct schedule *schedule,
                              const struct capacity *capacity);
