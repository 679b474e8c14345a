/*
 * The waits and signals of one channel of the copy engines. A signal is kept back until the next wait, so
 * that both take one runtime call, and a wait that an earlier one has implied is left out.
 *
 * A stream operation serves an eager call. In a graph a small kernel does, with a counter of its own.
 */
#pragma once

#include "cuda/runtime/counters.h"

struct pacer {
    const struct gpu_context *context;
    cudaStream_t stream;
    enum wait_mode mode;
    int counter;
    uint64_t base; /* of the call */
    bool has_signal;
    uint64_t signal;
    /* For each rank, and then each reducer. */
    uint64_t awaited[2 * GPU_RANKS]; /* what the stream has waited for */
    uint64_t wanted[2 * GPU_RANKS];  /* and what it must wait for before its next work */
};

void pacer_begin(struct pacer *pacer, const struct gpu_context *context, cudaStream_t stream,
                 enum wait_mode mode, int counter, uint64_t base);

void pacer_want(struct pacer *pacer, struct wait_target wait);
/* False if the host is to wait first, and then `awaited` says for what. */
bool pacer_is_ready(struct pacer *pacer, struct awaited *awaited);
/* The value is stored by the next pacer_flush. */
void pacer_signal(struct pacer *pacer, uint64_t value);
/* Enqueues the signal and then the waits, if there are any. */
shmccl_status pacer_flush(struct pacer *pacer);
/* In a graph: signals `value`, and waits for every peer to do so. */
shmccl_status pacer_barrier(struct pacer *pacer, uint64_t value);

/* The ranks whose data the stream has waited for. A reducer's result stands for all. */
uint64_t pacer_ranks_met(const struct pacer *pacer);
