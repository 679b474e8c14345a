/*
 * The cost model: how long a plan takes through host memory. It only ranks plans, so it leaves out whatever
 * they all pay alike. docs/performance.md explains its terms.
 */
#pragma once

#include "plan/figures.h"
#include "plan/plan.h"
#include "plan/recipes.h"

/* One call by one recipe. */
struct workload {
    const struct recipe *recipe;
    int size;
    uint64_t shard_bytes;
    size_t frame_bytes; /* of the plan's route */
    bool is_captured;
    shmccl_dtype dtype;
};

/* In nanoseconds. It uses no floating point, whose mode may differ between ranks. */
uint64_t cost_predict(const struct figures *figures, const struct workload *workload,
                      const struct plan *plan);
