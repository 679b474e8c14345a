/* gpusim_set and gpusim_count, which gpusim.h declares. */
#include "gpusim.h"

#include "runtime/call.h"
#include "runtime/event.h"
#include "runtime/graph.h"
#include "runtime/region.h"
#include "runtime/stream.h"

#include <string.h>

static bool set(const char *assignments)
{
    box_error error;
    pthread_mutex_lock(&process.step_lock);
    bool is_set = box_assign_all(&process.box, assignments, &error);
    pthread_mutex_unlock(&process.step_lock);
    call_restart_count();
    if (!is_set)
        violation(cudaErrorInvalidValue, "gpusim_set: %s", error.text);
    return is_set;
}

static int64_t allocations_count(void)
{
    int64_t count = 0;
    for (size_t position = 0; regions_next(&position, ~(REGION_ALIAS | REGION_VARIABLES));)
        count++;
    return count;
}

static int64_t count(const char *name, int device)
{
    const run_gpu *card = &process.run->gpus[process.gpu_of_device[device]];
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {{"calls", call_count()},      {"allocations", allocations_count()},
                  {"streams", streams_count()}, {"events", events_count()},
                  {"graphs", graphs_count()},   {"pending", engine_pending_work()},
#define COUNTER_ROW(counter) {#counter, card->counter},
                  RUN_COUNTERS(COUNTER_ROW)
#undef COUNTER_ROW
    };
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (strcmp(name, counts[i].name) == 0)
            return (int64_t)counts[i].value;
    return -1;
}

bool gpusim_set(const char *assignments)
{
    pthread_mutex_lock(&process.lock);
    bool is_set = !process_initialize() && set(assignments);
    pthread_mutex_unlock(&process.lock);
    return is_set;
}

int64_t gpusim_count(const char *name, int device)
{
    pthread_mutex_lock(&process.lock);
    int64_t result = !process_initialize() && is_device(device) ? count(name, device) : -1;
    pthread_mutex_unlock(&process.lock);
    return result;
}
