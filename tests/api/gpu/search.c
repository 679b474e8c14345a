#include "api/gpu/search.h"

#include "api/common/cases.h"
#include "sim/gpusim.h"
#include "support/injected_fault.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct search {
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

void search_arm(const struct rank *rank, int step)
{
    const struct search *search = rank->argument;
    if (rank->index == search->fault.victim)
        search->fault.arm(step);
}

void search_disarm(const struct rank *rank, int step)
{
    struct search *search = (struct search *)rank->argument;
    if (rank->index == search->fault.victim)
        search->was_reached = search->fault.disarm(step);
}

static int64_t count_objects(void)
{
    return simulator_count("allocations") + simulator_count("streams") + simulator_count("events");
}

/* Memory that a slow peer still had open waits for the process's next attach or destroy. */
static void free_leftovers(const struct rank *rank)
{
    shmccl_comm *alone;
    CHECK_OK(shmccl_comm_init_all(1, &rank->device->ordinal, rank->config, &alone));
    shmccl_comm_destroy(alone);
}

static void try_step(struct rank *rank, int step)
{
    struct search *search = (struct search *)rank->argument;
    char victim[32];
    snprintf(victim, sizeof victim, "rank %d (pid", search->fault.victim);
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm));
    ranks_meet();
    shmccl_status status = search->attempt(rank, step);
    /* An error in the checks of the arguments stays with its rank, which then leaves. */
    if (status != SHMCCL_OK && rank->index != search->fault.victim) {
        CHECK(status != SHMCCL_ERR_TIMEOUT && strstr(shmccl_last_error(), victim), "step %d: %s", step,
              shmccl_last_error());
        search->failures++;
    }
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    ranks_meet();
}

static void try_each_step(struct rank *rank)
{
    const struct search *search = rank->argument;
    free_leftovers(rank); /* which makes the runtime start its own threads */
    struct census before = census_take();
    int64_t objects = count_objects();
    for (int step = 1, goes_on = true; goes_on; step++) {
        try_step(rank, step);
        if (count_objects() != objects)
            free_leftovers(rank);
        CHECK(count_objects() == objects || (search->fault.excuses_leak && search->fault.excuses_leak(step)),
              "step %d: CUDA objects leaked", step);
        objects = count_objects();
        census_check(before);
        ranks_meet();
        goes_on = search->was_reached;
        ranks_meet();
    }
}

int search_faults(struct fault fault, attempt_function *attempt, const char *route)
{
    struct search *search = shared_memory(sizeof *search);
    *search = (struct search){fault, .attempt = attempt};
    struct team team = {2, "piece=1K memory=1M log=off", .without_comm = true, .seconds = 600};
    run_plan("direct", route, team, try_each_step, search);
    return search->failures;
}

shmccl_status attempt_attach(struct rank *rank, int step)
{
    search_arm(rank, step);
    shmccl_status status = shmccl_comm_attach_device(rank->comm, rank->device->ordinal);
    search_disarm(rank, step);
    CHECK((status == SHMCCL_OK) == (shmccl_comm_device(rank->comm) >= 0), "step %d: half attached", step);
    return status == SHMCCL_OK ? try_sum(rank, rank->comm, 4 * KIB) : status;
}
