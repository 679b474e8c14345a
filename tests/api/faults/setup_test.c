/* Set-up that goes wrong at each step in turn. */
#include "api/faults/injection.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "support/injected_fault.h"
#include "support/sandbox.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

/* If a rank fails before both have joined the control block, its peer can only time out. */
#define TIMEOUT_SECONDS 0.15
#define MOST_DOUBLINGS 6

/* How far a rank has got, as inferred from its system calls. */
enum stage {
    STAGE_ARRIVING,
    STAGE_STARTING_MONITOR,
    STAGE_STARTING_LIVENESS, /* it starts the thread that holds its liveness mutex */
    STAGE_JOINED,
    STAGE_HANDSHAKE
};

struct scenario {
    int size;
    int victim;
    bool kills;
    struct injection injections[2];
    _Atomic enum stage stages[2];
    atomic_bool has_ended[2];
    double injected_at;
    bool had_joined; /* both ranks, at that moment */
    double ended_at[2];
    shmccl_status statuses[2];
    char errors[2][512];
};

static const struct rank *self;

static bool is_over(const struct scenario *scenario, int rank)
{
    return scenario->has_ended[rank] || (scenario->kills && scenario->injections[rank].injected_in);
}

static void await_stage(const struct scenario *scenario, int rank, enum stage stage)
{
    while (rank < scenario->size && scenario->stages[rank] < stage && !is_over(scenario, rank))
        clock_sleep(1e-3);
}

/*
 * Rank 0 makes the segment, rank 1 finds it, and only then does rank 0 start the handshake. So each makes the
 * same calls every time.
 */
static void track_stage(const char *function, bool is_injected)
{
    struct scenario *scenario = (struct scenario *)self->argument;
    _Atomic enum stage *stage = &scenario->stages[self->index];
    if (*stage == STAGE_STARTING_LIVENESS)
        *stage = STAGE_JOINED;
    if (*stage < STAGE_STARTING_LIVENESS && strcmp(function, "pthread_create") == 0 && !is_injected)
        ++*stage;
    if (*stage == STAGE_JOINED && strcmp(function, "sched_getaffinity") == 0) {
        *stage = STAGE_HANDSHAKE;
        await_stage(scenario, 1, STAGE_JOINED);
    }
    if (is_injected) {
        scenario->injected_at = clock_now();
        scenario->had_joined = scenario->stages[0] >= STAGE_JOINED && scenario->stages[1] >= STAGE_JOINED;
    }
}

static shmccl_status set_up_and_split(const struct rank *rank)
{
    shmccl_comm *comm = NULL;
    shmccl_comm *subgroup = NULL;
    shmccl_status status = shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &comm);
    CHECK((status == SHMCCL_OK) == (comm != NULL), "the status does not match the communicator");
    /* A peer's init may still fail. After the barrier only a death can fail the parent. */
    if (comm)
        status = shmccl_barrier(comm);
    if (status == SHMCCL_OK) {
        status = shmccl_comm_split(comm, 0, 0, NULL, &subgroup);
        CHECK(((const struct scenario *)rank->argument)->kills || status == SHMCCL_ERR_TIMEOUT ||
                  shmccl_comm_status(comm) == SHMCCL_OK,
              "the split has failed its parent: %s", shmccl_last_error());
    }
    int value = 1 + rank->index;
    if (subgroup)
        status = shmccl_all_reduce(&value, &value, 1, SHMCCL_INT32, SHMCCL_SUM, subgroup, SHMCCL_HOST);
    CHECK(status != SHMCCL_OK || value == 2 * rank->size - 1, "the sum is %d", value);
    shmccl_comm_destroy(subgroup);
    shmccl_comm_destroy(comm);
    return status;
}

static void set_up_with_fault(struct rank *rank)
{
    struct scenario *scenario = (struct scenario *)rank->argument;
    struct resource_counts before = count_resources();
    int blocks = injection_allocation_count();
    self = rank;
    if (rank->index == 1)
        await_stage(scenario, 0, STAGE_HANDSHAKE);
    injection_begin(&scenario->injections[rank->index]);
    scenario->statuses[rank->index] = set_up_and_split(rank);
    injection_end();
    scenario->ended_at[rank->index] = clock_now();
    scenario->has_ended[rank->index] = true;
    snprintf(scenario->errors[rank->index], sizeof *scenario->errors, "%s", shmccl_last_error());
    CHECK(injection_allocation_count() == blocks, "%d blocks leaked: %s",
          injection_allocation_count() - blocks, shmccl_last_error());
    check_no_leak(before);
}

static bool is_well_reported(const struct scenario *scenario, int rank)
{
    shmccl_status status = scenario->statuses[rank];
    char victim[32];
    snprintf(victim, sizeof victim, "rank %d", scenario->victim);
    if (status == SHMCCL_OK)
        return true;
    if (status == SHMCCL_ERR_TIMEOUT)
        return strstr(scenario->errors[rank], "timed out");
    return status == (scenario->kills ? SHMCCL_ERR_PEER_LOST : SHMCCL_ERR_SYSTEM) &&
           (rank == scenario->victim || strstr(scenario->errors[rank], victim));
}

static void try_step(struct scenario *scenario, const struct scenario *given, int step, double timeout)
{
    char settings[32];
    snprintf(settings, sizeof settings, "timeout=%g", timeout);
    memcpy(scenario, given, sizeof *given);
    scenario->injections[1 - scenario->victim] = (struct injection){-1, .observe = track_stage};
    scenario->injections[scenario->victim] =
        (struct injection){step, scenario->kills, .observe = track_stage};
    ranks_survive((struct team){scenario->size, settings, .before = sandbox_enter, .without_comm = true},
                  scenario->kills ? rank_bit(scenario->victim) : 0, set_up_with_fault, scenario);
    for (int rank = 0; rank < scenario->size; rank++)
        cr_assert(is_well_reported(scenario, rank), "step %d: rank %d got %s: %s", step, rank,
                  shmccl_status_name(scenario->statuses[rank]), scenario->errors[rank]);
    cr_assert(sandbox_file_count() == 0 || scenario->kills, "step %d left a file", step);
}

static bool has_timed_out(const struct scenario *scenario)
{
    return scenario->statuses[0] == SHMCCL_ERR_TIMEOUT || scenario->statuses[1] == SHMCCL_ERR_TIMEOUT;
}

/*
 * False if set-up has no such step. On a busy machine a timeout may come that the fault does not explain;
 * then it tries a longer one.
 */
static bool inject_at_step(struct scenario *scenario, const struct scenario *given, int step)
{
    const struct injection *injection = &scenario->injections[given->victim];
    for (int doublings = 0;; doublings++) {
        try_step(scenario, given, step, TIMEOUT_SECONDS * (1 << doublings));
        if (!has_timed_out(scenario) || (injection->injected_in && !scenario->had_joined))
            break;
        cr_assert(doublings < MOST_DOUBLINGS, "step %d, %s: nobody was named: %s | %s", step,
                  injection->injected_in ? injection->injected_in : "no fault", scenario->errors[0],
                  scenario->errors[1]);
    }
    int survivor = 1 - scenario->victim;
    double delay = scenario->ended_at[survivor] - scenario->injected_at;
    cr_assert(!scenario->had_joined || scenario->statuses[survivor] == SHMCCL_OK || delay < 1,
              "step %d: noticing the fault took %.2f s: %s", step, delay, scenario->errors[survivor]);
    cr_assert(injection->injected_in || scenario->statuses[scenario->victim] == SHMCCL_OK,
              "set-up fails without a fault: %s", scenario->errors[scenario->victim]);
    return injection->injected_in != NULL;
}

static void inject_at_each_step(struct scenario given)
{
    struct scenario *scenario = shared_memory(sizeof *scenario);
    sandbox_create("64m");
    int failures = 0;
    for (int step = 0; inject_at_step(scenario, &given, step); step++)
        failures += scenario->statuses[scenario->size - 1 - scenario->victim] != SHMCCL_OK &&
                    (scenario->had_joined || scenario->size == 1);
    cr_assert_gt(failures, 50, "only %d faults were named", failures);
    cr_assert_eq(sandbox_used_bytes(), 0);
}

Test(setup, each_call_that_fails_in_the_first_rank_is_reported_with_no_leak)
{
    inject_at_each_step((struct scenario){.size = 2, .victim = 0});
}

Test(setup, each_call_that_fails_in_the_last_rank_is_reported_with_no_leak)
{
    inject_at_each_step((struct scenario){.size = 2, .victim = 1});
}

Test(setup, each_call_that_fails_in_a_rank_alone_is_reported_with_no_leak)
{
    inject_at_each_step((struct scenario){.size = 1});
}

Test(setup, the_first_rank_may_die_at_each_call)
{
    inject_at_each_step((struct scenario){.size = 2, .victim = 0, .kills = true});
}

Test(setup, the_last_rank_may_die_at_each_call)
{
    inject_at_each_step((struct scenario){.size = 2, .victim = 1, .kills = true});
}

static void wait_in_vain(struct rank *rank)
{
    injection_begin((struct injection *)rank->argument);
    shmccl_status status = shmccl_comm_init(rank->job, 0, 2, rank->config, &rank->comm);
    injection_end();
    CHECK(status == SHMCCL_ERR_TIMEOUT || sandbox_file_count() == 0, "a file is left: %s",
          shmccl_last_error());
}

Test(setup, a_first_rank_that_fails_removes_its_own_file)
{
    struct injection *injection = shared_memory(sizeof *injection);
    sandbox_create("64m");
    do {
        injection->injected_in = NULL;
        ranks_run((struct team){1, "timeout=1ms", .before = sandbox_enter, .without_comm = true},
                  wait_in_vain, injection);
        injection->step++;
    } while (injection->injected_in);
    cr_assert_gt(injection->step, 10);
}
