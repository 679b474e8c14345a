/* A /dev/shm that is small, cleaned at logout, private to a rank, or left with a killed job's files. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/gvisor.h"
#include "support/injected_fault.h"
#include "support/random.h"
#include "support/sandbox.h"
#include "support/test_message.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

/* A group on GPUs also pins staging, of at least 3.9 MiB for 8 ranks. */
#define GROUPS (ON_GPU ? 4 : 6)
/* Simulated kernels are slow. */
#define BYTES (ON_GPU ? 24 * KIB : MIB)
#define MOST_GROUPS 64

static void expect_empty_sandbox(void)
{
    cr_assert_eq(sandbox_file_count(), 0);
    cr_assert_eq(sandbox_used_bytes(), 0);
}

/* A broadcast needs no kernel on copy engines, and so is the one large call that a simulation can afford. */
static void broadcast_words(const struct rank *rank, size_t bytes)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, bytes, 0);
    uint32_t *words = (uint32_t *)buffer.contents;
    for (size_t index = 0; index < bytes / sizeof *words && rank->index == 0; index++)
        words[index] = index;
    buffer_upload(&buffer);
    CHECK_OK(shmccl_broadcast(buffer.start, buffer.start, bytes, SHMCCL_UINT8, 0, rank->comm, rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    for (size_t index = 0; index < bytes / sizeof *words; index++)
        CHECK(words[index] == index, "word %zu is wrong", index);
    buffer_free(&buffer);
}

static void use_several_groups(struct rank *rank)
{
    const size_t *tensor_bytes = rank->argument;
    shmccl_comm *subgroups[GROUPS];
    for (size_t index = 0; index < GROUPS; index++) {
        CHECK_OK(shmccl_comm_split(rank->comm, rank->index % (index % 2 + 1), 0, NULL, &subgroups[index]));
        CHECK_OK(try_attach(rank, subgroups[index]));
    }
    if (box_is_slow())
        broadcast_words(rank, *tensor_bytes);
    else
        CHECK_OK(try_sum(rank, rank->comm, *tensor_bytes));
    for (size_t index = 0; index < GROUPS; index++) {
        CHECK_OK(try_sum(rank, subgroups[index], BYTES));
        shmccl_comm_destroy(subgroups[index]);
    }
}

CASE_ON(space, dockers_64_mb_serve_8_ranks_several_groups_and_a_larger_tensor, "4x3090-p2p --set gpus=8")
{
    size_t bytes = at_full_size() ? 256 * MIB : box_is_slow() ? 256 * KIB : 72 * MIB;
    struct team team = {8, "memory=1G", .before = sandbox_enter, .seconds = 900};
    sandbox_create("64m");
    run_on_every_route("auto", team, use_several_groups, &bytes);
    expect_empty_sandbox();
}

static void find_no_room(struct rank *rank)
{
    shmccl_status status = try_join(rank);
    CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "B free and this job needs ");
    CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "--shm-size");
    CHECK((rank->comm != NULL) == ON_GPU, "it is not the staging of %s that has no room",
          ON_GPU ? "GPUs" : "the host");
}

CASE(space, too_little_is_reported_by_every_rank_with_free_and_needed_bytes)
{
    static const char *const sizes[] = {ON_GPU ? "3m" : "256k", ON_GPU ? "2m" : "4k"};
    for (size_t index = 0; index < LENGTH_OF(sizes); index++) {
        sandbox_create(sizes[index]);
        run_plan("auto", "auto", (struct team){.size = 8, .before = sandbox_enter, .without_comm = true},
                 find_no_room, NULL);
        expect_empty_sandbox();
    }
}

static shmccl_status try_split(const struct rank *rank, int color, shmccl_comm **subgroup)
{
    shmccl_status status = shmccl_comm_split(rank->comm, color, 0, NULL, subgroup);
    if (status == SHMCCL_OK && (status = try_attach(rank, *subgroup)) != SHMCCL_OK)
        shmccl_comm_destroy(*subgroup);
    return status;
}

static void split_until_full(struct rank *rank)
{
    shmccl_comm *subgroups[MOST_GROUPS];
    size_t count = 0;
    shmccl_status status;
    while ((status = try_split(rank, 0, &subgroups[count])) == SHMCCL_OK)
        CHECK(++count < MOST_GROUPS, "the space never ends");
    CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "free and this job needs");
    CHECK(count > 0, "there was no room for any subgroup");
    while (count-- > 0) {
        CHECK_OK(try_sum(rank, subgroups[count], BYTES));
        shmccl_comm_destroy(subgroups[count]);
    }
}

CASE(space, that_runs_out_fails_the_new_subgroup_and_spares_the_old)
{
    sandbox_create(ON_GPU ? "8m" : "4m");
    run_plan("auto", "auto", (struct team){.size = 2, .before = sandbox_enter}, split_until_full, NULL);
}

/* Rank 0 fills /dev/shm but for some pages, so that the split fails at one step after another. */
static void split_while_full(struct rank *rank)
{
    shmccl_status status = SHMCCL_ERR_SYSTEM;
    for (uint64_t spare = 0; status != SHMCCL_OK; spare = 2 * spare + 4 * KIB) {
        uint64_t before = sandbox_used_bytes();
        ranks_barrier();
        int filler = rank->index == 0 ? open("/dev/shm", O_TMPFILE | O_RDWR, 0600) : -1;
        CHECK(rank->index > 0 || posix_fallocate(filler, 0, (off_t)(64 * MIB - before - spare)) == 0,
              "cannot fill /dev/shm");
        ranks_barrier();
        shmccl_comm *subgroup;
        status = try_split(rank, 0, &subgroup);
        if (status == SHMCCL_OK)
            shmccl_comm_destroy(subgroup);
        else
            CHECK_ERROR(status, SHMCCL_ERR_SYSTEM, "free and this job needs");
        CHECK(status != SHMCCL_OK || spare > 0, "a split needs no space");
        CHECK_OK(try_sum(rank, rank->comm, 4 * KIB));
        close(filler);
        ranks_barrier();
        CHECK(sandbox_used_bytes() == before, "a failed split holds memory");
    }
}

CASE(space, that_is_full_for_a_moment_fails_only_the_split)
{
    sandbox_create("64m");
    run_plan("auto", "auto", (struct team){.size = 2, .before = sandbox_enter}, split_while_full, NULL);
}

static void split_and_destroy(struct rank *rank)
{
    uint64_t before = sandbox_used_bytes();
    for (int turn = 0; turn < (ON_GPU ? 2 : 20); turn++) {
        shmccl_comm *subgroup;
        CHECK_OK(try_split(rank, rank->index % 2, &subgroup));
        shmccl_comm_destroy(subgroup);
    }
    ranks_barrier();
    CHECK(sandbox_used_bytes() == before, "destroyed subgroups still hold memory");
    ranks_barrier();
}

CASE(space, of_a_destroyed_subgroup_is_returned)
{
    sandbox_create("64m");
    run_plan("auto", "auto", (struct team){.size = 4, .before = sandbox_enter}, split_and_destroy, NULL);
}

/* Each subgroup leaves sums and messages in its memory, which the next one must not find there. */
static void split_in_the_same_space(struct rank *rank)
{
    uint64_t after_first = 0;
    for (int turn = 0; turn < (ON_GPU ? 3 : 30); turn++) {
        struct rank member = *rank;
        CHECK_OK(try_split(rank, 0, &member.comm));
        CHECK_OK(try_sum(rank, member.comm, BYTES));
        check_message(&member, (struct test_message){rank->index ? SEND : RECV, !rank->index, .count = 100});
        shmccl_comm_destroy(member.comm);
        ranks_barrier();
        after_first = turn == 0 ? sandbox_used_bytes() : after_first;
        CHECK(sandbox_used_bytes() == after_first, "subgroup %d took more of /dev/shm", turn);
        ranks_barrier();
    }
}

CASE(space, of_a_destroyed_subgroup_is_reused_where_holes_cannot_be_punched)
{
    sandbox_create("1g");
    gvisor_refuse_holes();
    run_plan("auto", "auto", (struct team){.size = 2, .before = sandbox_enter}, split_in_the_same_space,
             NULL);
}

static void work_without_names(struct rank *rank)
{
    CHECK(sandbox_file_count() == 0, "a running job has a name that could be removed");
    shmccl_comm *subgroup;
    CHECK_OK(try_split(rank, 0, &subgroup));
    CHECK_OK(try_sum(rank, subgroup, BYTES));
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
    if (rank->index < 2)
        check_message(rank, (struct test_message){rank->index ? SEND : RECV, !rank->index, .count = 100});
    CHECK(sandbox_file_count() == 0, "a subgroup or a message has a name that could be removed");
    shmccl_comm_destroy(subgroup);
}

CASE(space, a_running_job_has_no_names_for_a_logout_to_remove)
{
    sandbox_create("64m");
    run_on_every_route("auto", (struct team){.size = 3, .before = sandbox_enter}, work_without_names, NULL);
}

static void work_under_one_name(struct rank *rank)
{
    rank->job = "phoenix";
    CHECK_OK(try_join(rank));
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

/* Dies after 16 microseconds to 16 ms (to a quarter of a second on GPUs), to hit every stage of set-up. */
static void work_until_killed(struct rank *rank)
{
    const uint64_t *seed = rank->argument;
    struct random random = {*seed * SHMCCL_MAX_RANKS + rank->index};
    ranks_barrier();
    die_at(clock_now() + 1e-6 * (double)((16 + random_below(&random, 16)) << *seed % (ON_GPU ? 14 : 10)));
    rank->job = "phoenix";
    for (shmccl_status status = try_join(rank); status == SHMCCL_OK;)
        status = try_sum(rank, rank->comm, BYTES / 16);
    for (;;)
        pause();
}

CASE(space, jobs_killed_at_any_moment_leave_at_most_one_small_file_and_the_next_starts)
{
    struct team team = {.size = 3, .before = sandbox_enter, .without_comm = true};
    uint64_t jobs = ON_GPU && !at_full_size() ? 14 : 100;
    sandbox_create("64m");
    for (uint64_t seed = 0; seed < jobs * ROUTES; seed++) {
        const char *route = routes[seed % ROUTES];
        survive_plan("auto", route, team, all_ranks(team.size), work_until_killed, &seed);
        cr_assert(sandbox_file_count() <= 1 && sandbox_used_bytes() <= 64 * KIB, "after job %d", (int)seed);
        if (seed % 13 == 0) {
            run_plan("auto", route, team, work_under_one_name, NULL);
            expect_empty_sandbox();
        }
    }
}

#if !ON_GPU

static void hit_a_file_size_limit(struct rank *rank)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64 * KIB, 64 * KIB}) == 0, "cannot set the limit");
    CHECK_ERROR(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm), SHMCCL_ERR_SYSTEM,
                "ulimit -f");
}

Test(space, a_file_size_limit_is_an_error_and_not_a_signal)
{
    ranks_run((struct team){.size = 2, .without_comm = true}, hit_a_file_size_limit, NULL);
}

static void fit_under_a_file_size_limit(struct rank *rank)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){3 * MIB, 3 * MIB}) == 0, "cannot set the limit");
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm));
    CHECK_OK(shmccl_barrier(rank->comm));
}

Test(space, a_file_size_limit_that_leaves_some_room_only_makes_staging_smaller)
{
    ranks_run((struct team){.size = 2, .without_comm = true}, fit_under_a_file_size_limit, NULL);
}

static void split_under_a_file_size_limit(struct rank *rank)
{
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16 * MIB, 16 * MIB}) == 0, "cannot set the limit");
    for (int turn = 0; turn < 100; turn++) {
        shmccl_comm *subgroup;
        CHECK_OK(try_split(rank, rank->index < turn % 4, &subgroup));
        shmccl_comm_destroy(subgroup);
    }
}

Test(space, subgroups_that_come_and_go_do_not_grow_the_file)
{
    ranks_run((struct team){4, .settings = "memory=1M"}, split_under_a_file_size_limit, NULL);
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
    CHECK_ERROR(status, SHMCCL_ERR_TIMEOUT, "0.2 s (the config's timeout)");
}

Test(space, a_rank_with_a_private_dev_shm_is_named_with_that_cause)
{
    sandbox_create("64m");
    ranks_run((struct team){2, "timeout=0.2", .before = isolate_rank_1, .without_comm = true},
              miss_each_other, NULL);
    expect_empty_sandbox();
}

#endif
