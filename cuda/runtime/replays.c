#include "cuda/runtime/replays.h"

#include "monitor/job_profile.h"

void replays_collect(const struct gpu_context *context, struct replay_total collected[LANE_ROWS])
{
    const struct replay_total *totals = replay_totals(context, context->staging.host);
    for (uint32_t row = 0; row < LANE_ROWS; row++) {
        uint64_t calls = word_load(&totals[row].calls) - collected[row].calls;
        uint64_t bytes = word_load(&totals[row].bytes) - collected[row].bytes;
        if (!calls && !bytes)
            continue;
        job_profile_count(LANE_STREAM, (struct call_count){bytes, (uint32_t)calls, row});
        collected[row].calls += calls;
        collected[row].bytes += bytes;
    }
}
