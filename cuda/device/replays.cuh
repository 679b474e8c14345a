/* Counts a call that a graph replays; see cuda/runtime/replays.h. */
#pragma once

#include "cuda/device/signal.cuh"

/* For one thread. Kernels that run at the same time count in different rows. */
static __device__ inline void count_replay(const kernel_rank &self, call_count count)
{
    replay_total &total = self.state->replays[count.row];
    total.calls += count.calls;
    total.bytes += count.bytes;
    store_relaxed(&self.replays[count.row].calls, total.calls);
    store_relaxed(&self.replays[count.row].bytes, total.bytes);
}
