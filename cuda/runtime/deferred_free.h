/*
 * The memory of a destroyed communicator or model, until it is safe to free. Destroying is not collective,
 * and so:
 *  - A peer may still have the exported slab open, and CUDA forbids freeing it then.
 *  - Freeing and unpinning may wait for every kernel of the process. Where ranks are threads, one of those
 * may be spinning on another communicator, for the very thread that frees. What cannot go at once waits for
 * the process's next attach or destroy, or for its end.
 */
#ifndef SHMCCL_CUDA_LEFTOVERS_H
#define SHMCCL_CUDA_LEFTOVERS_H

struct gpu;

/* Each takes what is NULL or half made too. */
void leftovers_add_device_memory(void *memory);
void leftovers_add_host_memory(void *memory); /* from cudaMallocHost */
void leftovers_add_pinned(void *mapping);
void leftovers_add_slab(struct gpu *gpu);

/* Counts the attached ranks that have a peer in this process: +1 or -1. */
void leftovers_count_thread_rank(int change);

/* For an attach, whose own allocations wait for the GPUs anyway. */
void leftovers_free(void);
/* For a destroy: does nothing while any thread rank is attached. */
void leftovers_free_if_calm(void);

#endif
