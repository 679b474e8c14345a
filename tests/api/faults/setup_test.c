/* Set-up that goes wrong at each step in turn. */
#include "api/faults/injection.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "support/injected_fault.h"
#include "support/sandbox.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

/* A rank that fails before both have a seat can only be waited out. */
#define TIMEOUT_SECONDS 0.15
#define MOST_DOUBLINGS 6

/* How far a rank has got, as its calls tell. */
enum stage {
    STAGE_ARRIVING,
    STAGE_SITTING_DOWN, /* it starts its monitor */
    STAGE_SEATED,
    STAGE_GREETING
};

struct scene {
    int size;
    int victim;
    bool kills;
    struct injection injections[2];
    _Atomic enum stage stages[2];
    atomic_bool has_ended[2];
    double injected_at;
    bool were_seated; /* both ranks, at that moment */
    double ended_at[2];
    shmccl_status statuses[2];
    char errors[2][512];
};

static const struct rank *self;

static bool is_over(const struct scene *scene, int rank)
{
    return scene->has_ended[rank] || (scene->kills && scene->injections[rank].injected_in);
}

static void await_stage(const struct scene *scene, int rank, enum stage stage)
{
    while (rank < scene->size && scene->stages[rank] < stage && !is_over(scene, rank))
        clock_sleep(1e-3);
}

/*
 * Rank 0 makes the segment, rank 1 finds it, and only then does rank 0 greet. So each makes the same calls
 * every time.
 */
static void follow(const char *function, bool is_injected)
{
    struct scene *scene = (struct scene *)self->argument;
    _Atomic enum stage *stage = &scene->stages[self->index];
    if (*stage == STAGE_SITTING_DOWN)
        *stage = STAGE_SEATED;
    if (*stage == STAGE_ARRIVING && strcmp(function, "pthread_create") == 0 && !is_injected)
        *stage = STAGE_SITTING_DOWN;
    if (*stage == STAGE_SEATED && strcmp(function, "sched_getaffinity") == 0) {
        *stage = STAGE_GREETING;
        await_stage(scene, 1, STAGE_SEATED);
    }
    if (is_injected) {
        scene->injected_at = clock_now();
        scene->were_seated = scene->stages[0] >= STAGE_SEATED && scene->stages[1] >= STAGE_SEATED;
    }
}

static shmccl_status set_up_and_split(const struct rank *rank)
{
    shmccl_comm *comm = NULL;
    shmccl_comm *part = NULL;
    shmccl_status status = shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &comm);
    CHECK((status == SHMCCL_OK) == (comm != NULL), "the status does not match the communicator");
    if (comm)
        status = shmccl_comm_split(comm, 0, 0, NULL, &part);
    int value = 1 + rank->index;
    if (part)
        status = shmccl_all_reduce(&value, &value, 1, SHMCCL_INT32, SHMCCL_SUM, part, SHMCCL_HOST);
    CHECK(status != SHMCCL_OK || value == 2 * rank->size - 1, "the sum is %d", value);
    shmccl_comm_destroy(part);
    shmccl_comm_destroy(comm);
    return status;
}

static void suffer(struct rank *rank)
{
    struct scene *scene = (struct scene *)rank->argument;
    struct resource_counts before = count_resources();
    int blocks = injection_allocation_count();
    self = rank;
    if (rank->index == 1)
        await_stage(scene, 0, STAGE_GREETING);
    injection_begin(&scene->injections[rank->index]);
    scene->statuses[rank->index] = set_up_and_split(rank);
    injection_end();
    scene->ended_at[rank->index] = clock_now();
    scene->has_ended[rank->index] = true;
    snprintf(scene->errors[rank->index], sizeof *scene->errors, "%s", shmccl_last_error());
    CHECK(injection_allocation_count() == blocks, "%d blocks leaked: %s",
          injection_allocation_count() - blocks, shmccl_last_error());
    check_no_leak(before);
}

static bool is_well_reported(const struct scene *scene, int rank)
{
    shmccl_status status = scene->statuses[rank];
    char victim[32];
    snprintf(victim, sizeof victim, "rank %d", scene->victim);
    if (status == SHMCCL_OK)
        return true;
    if (status == SHMCCL_ERR_TIMEOUT)
        return strstr(scene->errors[rank], "timed out");
    return status == (scene->kills ? SHMCCL_ERR_PEER_LOST : SHMCCL_ERR_SYSTEM) &&
           (rank == scene->victim || strstr(scene->errors[rank], victim));
}

static void try_step(struct scene *scene, const struct scene *given, int step, double timeout)
{
    char settings[32];
    snprintf(settings, sizeof settings, "timeout=%g", timeout);
    memcpy(scene, given, sizeof *given);
    scene->injections[1 - scene->victim] = (struct injection){-1, .observe = follow};
    scene->injections[scene->victim] = (struct injection){step, scene->kills, .observe = follow};
    ranks_survive((struct team){scene->size, settings, .before = sandbox_enter, .without_comm = true},
                  scene->kills ? rank_bit(scene->victim) : 0, suffer, scene);
    for (int rank = 0; rank < scene->size; rank++)
        cr_assert(is_well_reported(scene, rank), "step %d: rank %d got %s: %s", step, rank,
                  shmccl_status_name(scene->statuses[rank]), scene->errors[rank]);
    cr_assert(sandbox_file_count() == 0 || scene->kills, "step %d left a file", step);
}

static bool has_timed_out(const struct scene *scene)
{
    return scene->statuses[0] == SHMCCL_ERR_TIMEOUT || scene->statuses[1] == SHMCCL_ERR_TIMEOUT;
}

/*
 * False if set-up has no such step. On a busy machine a timeout may come that the fault does not explain;
 * then it tries a longer one.
 */
static bool spoil_step(struct scene *scene, const struct scene *given, int step)
{
    const struct injection *injection = &scene->injections[given->victim];
    for (int doublings = 0;; doublings++) {
        try_step(scene, given, step, TIMEOUT_SECONDS * (1 << doublings));
        if (!has_timed_out(scene) || (injection->injected_in && !scene->were_seated))
            break;
        cr_assert(doublings < MOST_DOUBLINGS, "step %d, %s: nobody was named: %s | %s", step,
                  injection->injected_in ? injection->injected_in : "no fault", scene->errors[0],
                  scene->errors[1]);
    }
    int survivor = 1 - scene->victim;
    double delay = scene->ended_at[survivor] - scene->injected_at;
    cr_assert(!scene->were_seated || scene->statuses[survivor] == SHMCCL_OK || delay < 1,
              "step %d: the news took %.2f s: %s", step, delay, scene->errors[survivor]);
    cr_assert(injection->injected_in || scene->statuses[scene->victim] == SHMCCL_OK,
              "set-up fails without a fault: %s", scene->errors[scene->victim]);
    return injection->injected_in != NULL;
}

static void spoil_each_step(struct scene given)
{
    struct scene *scene = shared_memory(sizeof *scene);
    sandbox_create("64m");
    int failures = 0;
    for (int step = 0; spoil_step(scene, &given, step); step++)
        failures += scene->statuses[scene->size - 1 - scene->victim] != SHMCCL_OK &&
                    (scene->were_seated || scene->size == 1);
    cr_assert_gt(failures, 50, "only %d faults were named", failures);
    cr_assert_eq(sandbox_used_bytes(), 0);
}

Test(setup, each_call_that_fails_in_the_first_rank_is_reported_with_no_leak)
{
    spoil_each_step((struct scene){.size = 2, .victim = 0});
}

Test(setup, each_call_that_fails_in_the_last_rank_is_reported_with_no_leak)
{
    spoil_each_step((struct scene){.size = 2, .victim = 1});
}

Test(setup, each_call_that_fails_in_a_rank_alone_is_reported_with_no_leak)
{
    spoil_each_step((struct scene){.size = 1});
}

Test(setup, the_first_rank_may_die_at_each_call)
{
    spoil_each_step((struct scene){.size = 2, .victim = 0, .kills = true});
}

Test(setup, the_last_rank_may_die_at_each_call)
{
    spoil_each_step((struct scene){.size = 2, .victim = 1, .kills = true});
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
