/*
 * The memory of a destroyed communicator or model, until it is safe to free. Destroying is not collective,
 * and so:
 *  - A peer may still have the exported slab open, and CUDA forbids freeing it then.
 *  - Freeing and unpinning may wait for every kernel of the process. Where ranks are threads, one of those
 * may be spinning on another communicator, for the very thread that frees. What cannot go at once waits for
 * the process's next attach or destroy, or for its end.
 */
#pragma once

struct gpu;

/* Each takes what is NULL or half made too. */
void deferred_free_device(void *memory);
void deferred_free_host(void *memory); /* from cudaMallocHost */
void deferred_free_pinned(void *mapping);
void deferred_free_inboxes(struct gpu *gpu);

/* Counts the attached ranks that have a peer in this process: +1 or -1. */
void deferred_free_count_thread_rank(int change);

/* For an attach, whose own allocations wait for the GPUs anyway. */
void deferred_free_run(void);
/* For a destroy: does nothing while any thread rank is attached. */
void deferred_free_run_if_safe(void);
