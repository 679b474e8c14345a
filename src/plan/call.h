/* A collective whose arguments have been checked, as the executors take it. */
#pragma once

#include "plan/plan.h"
#include "plan/signature.h"
#include "plan/walk.h"

struct call {
    struct signature signature; /* with the plan's algorithm, route and format */
    struct plan plan;
    union factor factor;       /* this rank's, in a scaled sum */
    const void *device_factor; /* if not NULL, the GPU reads the factor here, in the data's type */
    const char *input;         /* NULL if this rank has none */
    char *output;
    size_t input_bytes; /* up to the end of the furthest shard */
    size_t output_bytes;
    size_t bytes; /* of the signature's count */
    shmccl_stream stream;
    bool is_device_current;          /* the stream's, for as long as the call runs */
    const struct probe_hooks *probe; /* NULL unless attach is testing the route with this call */
    uint64_t label[LABEL_WORDS];     /* a barrier's */
    /* Filled in by the caller if the call is uneven, and else by call_chunking. */
    struct span inputs[SHMCCL_MAX_RANKS];
    struct span outputs[SHMCCL_MAX_RANKS];
};
