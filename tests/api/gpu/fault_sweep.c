#include "api/gpu/fault_sweep.h"

#include "api/common/cases.h"
#include "sim/gpusim.h"
#include "support/injected_fault.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct sweep {
    struct fault fault;
    attempt_function *attempt;
    bool was_reached;
    int failures;
};

void simulator_set(const char *format, ...)
{
    char options[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(options, sizeof options, format, arguments);
    va_end(arguments);
    gpusim_set_function *set = dlsym(RTLD_DEFAULT, "gpusim_set");
    CHECK(set && set(options), "cannot set %s", options);
}

int64_t simulator_count(const char *name)
{
    gpusim_count_function *count = dlsym(RTLD_DEFAULT, "gpusim_count");
    CHECK(count, "the GPUs are not simulated");
    return count(name, 0);
}

void sweep_arm(const struct rank *rank, int step)
{
    const struct sweep *sweep = rank->argument;
    if (rank->index == sweep->fault.victim)
        sweep->fault.arm(step);
}

void sweep_disarm(const struct rank *rank, int step)
{
    struct sweep *sweep = (struct sweep *)rank->argument;
    if (rank->index == sweep->fault.victim)
        sweep->was_reached = sweep->fault.disarm(step);
}

static int64_t count_objects(void)
{
    return simulator_count("allocations") + simulator_count("streams") + simulator_count("events");
}

/* Memory that a slow peer still had mapped is freed only by this process's next attach or destroy. */
static void run_deferred_frees(const struct rank *rank)
{
    shmccl_comm *alone;
    CHECK_OK(shmccl_comm_init_all(1, &rank->device->ordinal, rank->config, &alone));
    shmccl_comm_destroy(alone);
}

static void try_step(struct rank *rank, int step)
{
    struct sweep *sweep = (struct sweep *)rank->argument;
    char victim[32];
    snprintf(victim, sizeof victim, "rank %d (pid", sweep->fault.victim);
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm));
    ranks_barrier();
    shmccl_status status = sweep->attempt(rank, step);
    /* A failed argument check is reported only to the victim, which then destroys its communicator. */
    if (status != SHMCCL_OK && rank->index != sweep->fault.victim) {
        CHECK(status != SHMCCL_ERR_TIMEOUT && strstr(shmccl_last_error(), victim), "step %d: %s", step,
              shmccl_last_error());
        sweep->failures++;
    }
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    ranks_barrier();
}

static void try_each_step(struct rank *rank)
{
    const struct sweep *sweep = rank->argument;
    run_deferred_frees(rank); /* which makes the runtime start its own threads */
    struct resource_counts before = count_resources();
    int64_t objects = count_objects();
    for (int step = 1, goes_on = true; goes_on; step++) {
        try_step(rank, step);
        if (count_objects() != objects)
            run_deferred_frees(rank);
        CHECK(count_objects() == objects || (sweep->fault.excuses_leak && sweep->fault.excuses_leak(step)),
              "step %d: CUDA objects leaked", step);
        objects = count_objects();
        check_no_leak(before);
        ranks_barrier();
        goes_on = sweep->was_reached;
        ranks_barrier();
    }
}

int sweep_faults(struct fault fault, attempt_function *attempt, const char *route)
{
    struct sweep *sweep = shared_memory(sizeof *sweep);
    *sweep = (struct sweep){fault, .attempt = attempt};
    struct team team = {2, "piece=1K memory=1M log=off", .without_comm = true, .seconds = 600};
    run_plan("direct", route, team, try_each_step, sweep);
    return sweep->failures;
}

shmccl_status attempt_attach(struct rank *rank, int step)
{
    sweep_arm(rank, step);
    shmccl_status status = shmccl_comm_attach_device(rank->comm, rank->device->ordinal);
    sweep_disarm(rank, step);
    CHECK((status == SHMCCL_OK) == (shmccl_comm_device(rank->comm) >= 0), "step %d: half attached", step);
    return status == SHMCCL_OK ? try_sum(rank, rank->comm, 4 * KIB) : status;
}
