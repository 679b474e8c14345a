/* A rank's GPU, for tests that include no CUDA header. Call these inside a rank; an error fails it. */
#pragma once

#include <shmccl/shmccl.h>

/* The kinds of memory that a GPU can address. */
enum memory {
    MEMORY_DEVICE,
    MEMORY_POOL, /* stream-ordered */
    MEMORY_MANAGED,
    MEMORY_PINNED,
    MEMORY_KINDS
};

/*
 * cudaMalloc and cudaFree may wait for all of the process's kernels, among them one of another rank that
 * spins until this rank makes its next call. So MEMORY_DEVICE comes out of an arena, as long as it fits.
 */
struct device {
    int ordinal;
    shmccl_stream stream; /* does not synchronise with the default stream */
    char *arena;
    size_t arena_used;
    int arena_users;
};

int device_count(void);
/* The ordinal of a card, counted in the order of the UUIDs: processes may number the cards differently. */
int device_by_uuid_order(int position);
struct device *device_open(int ordinal); /* leaves it the current device */
void device_close(struct device *device);

void *device_allocate(struct device *device, enum memory memory, size_t bytes);
void device_free(struct device *device, enum memory memory, void *allocation);
/* In either direction, on the device's stream; done when it returns. */
void device_copy(struct device *device, void *to, const void *from, size_t bytes);

/* For tests that do include CUDA's header. */
#define CHECK_CUDA(call)                                                         \
    do {                                                                         \
        cudaError_t error_ = (call);                                             \
        CHECK(error_ == cudaSuccess, "%s: %s", #call, cudaGetErrorName(error_)); \
    } while (0)
