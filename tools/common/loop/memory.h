/* Where the buffers of a measurement lie: in host memory, or on a GPU. This header needs no CUDA header. */
#pragma once

#include "base/text.h"

#include <stdbool.h>
#include <string.h>

#define SIMULATION_WARNING \
    "SIMULATED GPU: the times are those of an interpreter on the CPU, and say nothing about any GPU."

static inline bool is_simulated_name(const char *gpu_name)
{
    return strstr(gpu_name, "(simulated)");
}

struct place {
    int device; /* -1 on the host */
    shmccl_stream stream;
    struct phrase name;
    bool is_simulated;

    shmccl_status (*allocate)(size_t bytes, void **buffer);
    void (*release)(void *buffer); /* takes NULL */
    /* To or from host memory. It is complete on return. */
    shmccl_status (*copy)(const struct place *place, void *target, const void *source, size_t bytes);

    /* The rest is NULL on the host. One graph exists at a time: a new capture replaces it. */
    shmccl_status (*synchronize)(const struct place *place);
    shmccl_status (*begin_capture)(struct place *place);
    shmccl_status (*end_capture)(struct place *place);
    shmccl_status (*replay)(const struct place *place);
    void (*close)(struct place *place);
    void *graph;
};

void place_open_host(struct place *place);
/* Makes the device current. */
shmccl_status place_open_gpu(int device, struct place *place);
