/*
 * Keeps the memory of a destroyed communicator or model until it is safe to free. Destroy is not collective,
 * so:
 *  - A peer may still have the exported memory open, and CUDA forbids freeing it then.
 *  - Freeing and unpinning may wait for every kernel of the process. Where ranks are threads, one of those
 * may be spinning on another communicator, for the very thread that frees. What cannot be freed at once waits
 * for the process's next attach or destroy, or for its end.
 */
#pragma once

#include "cuda/runtime/context.h"

/* Private host memory for copies: pinned if that can be had, and else pageable, which is only slower. */
struct host_buffer {
    char *start;
    bool is_pinned;
};

shmccl_status host_buffer_allocate(size_t bytes, struct host_buffer *buffer);

/* Each takes NULL too. */
void deferred_free_device(void *memory);
void deferred_free_host_buffer(struct host_buffer buffer);
void deferred_free_pinned(void *mapping);
/* `holders` may have it open. It waits briefly for those among them that are in `other_processes`. */
void deferred_free_exported(const struct gpu_context *context, void *memory, uint64_t holders,
                            uint64_t other_processes);

/* Counts the attached ranks that have a peer in this process: +1 or -1. */
void deferred_free_count_thread_rank(int change);

/* For an attach, whose own allocations wait for the GPUs anyway. */
void deferred_free_run(void);
/* For a destroy: does nothing while any thread rank is attached. */
void deferred_free_run_if_safe(void);
