/* Set-up that goes wrong at each step in turn. */
#include "base/clock.h"
#include "base/numbers.h"
#include "faults/injection.h"
#include "support/mishap.h"
#include "support/sandbox.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

/* A rank that fails before it has a seat can only be waited out. */
#define TIMEOUT_SECONDS 0.15

struct scene {
    int size;
    int victim;
    bool kills;
    struct injection injections[2];
    atomic_bool first_has_ended;
    shmccl_status statuses[2];
    char errors[2][512];
};

/* Rank 0 makes the segment and rank 1 finds it, one after the other, so that each makes the same calls every
 * time. */
static void await_turn(const struct rank *rank, const struct scene *scene)
{
    const struct injection *first = &scene->injections[0];
    while (rank->index == 1 && !first->has_seat && !scene->first_has_ended &&
           !(first->kills && first->struck))
        clock_sleep(1e-3);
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
    struct census before = census_take();
    await_turn(rank, scene);
    injection_begin(&scene->injections[rank->index]);
    scene->statuses[rank->index] = set_up_and_split(rank);
    int leaked = injection_end();
    scene->first_has_ended = true;
    snprintf(scene->errors[rank->index], sizeof *scene->errors, "%s", shmccl_last_error());
    CHECK(leaked == 0, "%d blocks leaked: %s", leaked, shmccl_last_error());
    census_check(before);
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

/* Returns the function that was struck, or NULL. */
static const char *try_step(struct scene *scene, const struct scene *given, int step, double timeout)
{
    char settings[32];
    snprintf(settings, sizeof settings, "timeout=%g", timeout);
    memcpy(scene, given, sizeof *given);
    scene->injections[1 - scene->victim].step = -1;
    scene->injections[scene->victim].step = step;
    scene->injections[scene->victim].kills = scene->kills;
    ranks_survive((struct team){scene->size, settings, .before = sandbox_enter, .without_comm = true},
                  scene->kills ? rank_bit(scene->victim) : 0, suffer, scene);
    for (int rank = 0; rank < scene->size; rank++)
        cr_assert(is_well_reported(scene, rank), "step %d: rank %d got %s: %s", step, rank,
                  shmccl_status_name(scene->statuses[rank]), scene->errors[rank]);
    cr_assert(sandbox_file_count() == 0 || scene->kills, "step %d left a file", step);
    return scene->injections[scene->victim].struck;
}

/* False if set-up has no such step. On a busy machine the timeout may come first; then it tries a longer one.
 */
static bool spoil_step(struct scene *scene, const struct scene *given, int step)
{
    for (int doublings = 0; !try_step(scene, given, step, TIMEOUT_SECONDS * (1 << doublings)); doublings++) {
        if (scene->statuses[scene->victim] == SHMCCL_OK)
            return false;
        cr_assert(doublings < 8, "set-up fails without a fault: %s", scene->errors[scene->victim]);
    }
    return true;
}

static void spoil_each_step(struct scene given)
{
    struct scene *scene = shared_memory(sizeof *scene);
    sandbox_create("64m");
    int failures = 0;
    for (int step = 0; spoil_step(scene, &given, step); step++)
        failures += scene->statuses[scene->size - 1 - scene->victim] != SHMCCL_OK;
    cr_assert_gt(failures, 50, "only %d faults reached the library", failures);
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
        injection->struck = NULL;
        ranks_run((struct team){1, "timeout=1ms", .before = sandbox_enter, .without_comm = true},
                  wait_in_vain, injection);
        injection->step++;
    } while (injection->struck);
    cr_assert_gt(injection->step, 10);
}
