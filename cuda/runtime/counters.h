/* Waits for, and stores to, the counters of the stream lane from outside a kernel. */
#pragma once

#include "base/wait.h"
#include "cuda/runtime/context.h"

/* On the host: whether the waits of `self`, a rank or a reducer, are met. If not, `awaited` is set to one. */
bool counters_are_reached(const struct gpu_context *context, int self, int counter,
                          const struct wait_target *waits, int count, struct awaited *awaited);
/* For a task that waits for no single counter, and so polls with short sleeps. */
struct awaited counters_await_nothing(const struct gpu_context *context);

/*
 * After the stream's earlier work, stores `signal` to this rank's counter, unless it is NULL. Later work
 * waits until the waits for the peers' counters are met.
 */
shmccl_status counters_signal_and_wait(const struct gpu_context *context, cudaStream_t stream, int counter,
                                       const uint64_t *signal, const struct wait_target *waits, int count);
/* Stores any word, at its device address. */
shmccl_status counter_store(const struct gpu_context *context, cudaStream_t stream, shared_word *word,
                            uint64_t value);
