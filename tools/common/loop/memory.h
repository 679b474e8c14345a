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

struct memory_space {
    int device; /* -1 on the host */
    shmccl_stream stream;
    struct phrase name;
    bool is_simulated;

    shmccl_status (*allocate)(size_t bytes, void **buffer);
    void (*release)(void *buffer); /* takes NULL */
    /* To or from host memory. It is complete on return. */
    shmccl_status (*copy)(const struct memory_space *memory, void *target, const void *source, size_t bytes);

    /* The rest is NULL on the host. One graph exists at a time: a new capture replaces it. */
    shmccl_status (*synchronize)(const struct memory_space *memory);
    shmccl_status (*begin_capture)(struct memory_space *memory);
    shmccl_status (*end_capture)(struct memory_space *memory);
    shmccl_status (*replay)(const struct memory_space *memory);
    void (*close)(struct memory_space *memory);
    void *graph;
};

void memory_space_open_host(struct memory_space *memory);
/* Makes the device current. */
shmccl_status memory_space_open_gpu(int device, struct memory_space *memory);
