/* A /dev/shm that is small, swept, private or left behind. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/mishap.h"
#include "support/random.h"
#include "support/sandbox.h"

#include <criterion/criterion.h>
#include <sys/resource.h>
#include <unistd.h>

#define GROUPS 6
#define MOST_GROUPS 64

static void expect_empty_sandbox(void)
{
    cr_assert_eq(sandbox_file_count(), 0);
    cr_assert_eq(sandbox_used_bytes(), 0);
}

static void use_several_groups(struct rank *rank)
{
    shmccl_comm *parts[GROUPS];
    for (size_t index = 0; index < GROUPS; index++)
        CHECK_OK(shmccl_comm_split(rank->comm, rank->index % (index % 2 + 1), 0, NULL, &parts[index]));
    CHECK_OK(try_sum(rank, rank->comm, 72 * MIB));
    for (size_t index = 0; index < GROUPS; index++) {
        CHECK_OK(try_sum(rank, parts[index], MIB));
        shmccl_comm_destroy(parts[index]);
    }
}

Test(space, dockers_64_mb_serve_8_ranks_several_groups_and_a_larger_tensor)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = 8, .before = sandbox_enter}, use_several_groups, NULL);
    expect_empty_sandbox();
}

static void find_no_room(struct rank *rank)
{
    shmccl_status status = shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm);
    CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "B free and this job needs ");
    CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "--shm-size");
}

Test(space, too_little_is_reported_by_every_rank_with_free_and_needed_bytes)
{
    static const char *const sizes[] = {"256k", "4k"};
    for (size_t index = 0; index < LENGTH_OF(sizes); index++) {
        sandbox_create(sizes[index]);
        ranks_run((struct team){.size = 8, .before = sandbox_enter, .without_comm = true}, find_no_room,
                  NULL);
        expect_empty_sandbox();
    }
}

static void split_until_full(struct rank *rank)
{
    shmccl_comm *parts[MOST_GROUPS];
    size_t count = 0;
    shmccl_status status;
    while ((status = shmccl_comm_split(rank->comm, 0, 0, NULL, &parts[count])) == SHMCCL_OK)
        CHECK(++count < MOST_GROUPS, "the space never ends");
    CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "free and this job needs");
    CHECK(count > 0, "there was no room for any subgroup");
    while (count-- > 0) {
        CHECK_OK(try_sum(rank, parts[count], MIB));
        shmccl_comm_destroy(parts[count]);
    }
}

Test(space, that_runs_out_fails_the_new_subgroup_and_spares_the_old)
{
    sandbox_create("4m");
    ranks_run((struct team){.size = 2, .before = sandbox_enter}, split_until_full, NULL);
}

static void split_and_destroy(struct rank *rank)
{
    uint64_t before = sandbox_used_bytes();
    for (int turn = 0; turn < 20; turn++) {
        shmccl_comm *part;
        CHECK_OK(shmccl_comm_split(rank->comm, rank->index % 2, 0, NULL, &part));
        shmccl_comm_destroy(part);
    }
    ranks_meet();
    CHECK(sandbox_used_bytes() == before, "destroyed subgroups still hold memory");
    ranks_meet();
}

Test(space, of_a_destroyed_subgroup_is_returned)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = 4, .before = sandbox_enter}, split_and_destroy, NULL);
}

static void meet_a_file_size_limit(struct rank *rank)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, 64 * KIB}) == 0, "cannot set the limit");
    CHECK_ERROR(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm), SHMCCL_ERR_SYSTEM,
                "ulimit -f");
}

Test(space, a_file_size_limit_is_an_error_and_not_a_signal)
{
    ranks_run((struct team){.size = 2, .without_comm = true}, meet_a_file_size_limit, NULL);
}

static void work_without_names(struct rank *rank)
{
    CHECK(sandbox_file_count() == 0, "a running job has a name that could be removed");
    shmccl_comm *part;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &part));
    CHECK_OK(try_sum(rank, part, MIB));
    CHECK_OK(try_sum(rank, rank->comm, MIB));
    int value = rank->index;
    if (rank->index == 1)
        CHECK_OK(shmccl_send(&value, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    if (rank->index == 0)
        CHECK_OK(shmccl_recv(&value, 1, SHMCCL_INT32, 1, rank->comm, SHMCCL_HOST));
    CHECK(value > 0, "the first message did not arrive");
    CHECK(sandbox_file_count() == 0, "a subgroup or a message has a name that could be removed");
    shmccl_comm_destroy(part);
}

Test(space, a_running_job_has_no_names_for_a_logout_to_remove)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = 3, .before = sandbox_enter}, work_without_names, NULL);
}

static void isolate_rank_1(struct rank *rank)
{
    if (rank->index == 1)
        sandbox_enter(rank);
}

static void miss_each_other(struct rank *rank)
{
    shmccl_status status = shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm);
    CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT,
                rank->index == 1 ? "rank 0 never arrived" : "rank 1 never arrived");
    CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, "see the same /dev/shm");
}

Test(space, a_rank_with_a_private_dev_shm_is_named_with_that_cause)
{
    sandbox_create("64m");
    ranks_run((struct team){2, "timeout=0.2", .before = isolate_rank_1, .without_comm = true},
              miss_each_other, NULL);
    expect_empty_sandbox();
}

static void work_under_one_name(struct rank *rank)
{
    const uint64_t *seed = rank->argument;
    /* From 16 microseconds to 16 milliseconds, so that every stage of set-up is hit. */
    struct random random = {seed ? *seed * SHMCCL_MAX_RANKS + rank->index : 0};
    if (seed)
        die_at(clock_now() + 1e-6 * (double)((16 + random_below(&random, 16)) << (*seed % 10)));
    shmccl_status status = shmccl_comm_init("phoenix", rank->index, rank->size, NULL, &rank->comm);
    if (!seed) {
        CHECK_OK(status);
        CHECK_OK(try_sum(rank, rank->comm, MIB));
    }
    while (seed)
        if (status != SHMCCL_OK || (status = try_sum(rank, rank->comm, 64 * KIB)) != SHMCCL_OK)
            pause();
}

Test(space, jobs_killed_at_any_moment_leave_at_most_one_small_file_and_the_next_starts)
{
    struct team team = {.size = 3, .before = sandbox_enter, .without_comm = true};
    sandbox_create("64m");
    for (uint64_t seed = 0; seed < 100; seed++) {
        ranks_survive(team, all_ranks(team.size), work_under_one_name, &seed);
        cr_assert(sandbox_file_count() <= 1 && sandbox_used_bytes() <= 64 * KIB, "after job %d", (int)seed);
        if (seed % 7 == 0) {
            ranks_run(team, work_under_one_name, NULL);
            expect_empty_sandbox();
        }
    }
}
