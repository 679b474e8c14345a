#include "api/common/cases.h"

#include "support/test_message.h"
#include <stdlib.h>

#define DRIVEN 3

/* The team's one rank creates all ranks of another communicator. Its argument is the most GPUs to use. */
static void open_all(const struct rank *driver, struct rank *ranks)
{
    int devices[DRIVEN];
    shmccl_comm *comms[DRIVEN];
    for (int index = 0; index < DRIVEN && ON_GPU; index++)
        devices[index] = index % (int)smaller((uint64_t)device_count(), *(const int *)driver->argument);
    CHECK_OK(shmccl_comm_init_all(DRIVEN, ON_GPU ? devices : NULL, driver->config, comms));
    for (int index = 0; index < DRIVEN; index++) {
        struct device *device = ON_GPU ? device_open(devices[index]) : NULL;
        ranks[index] = (struct rank){index, DRIVEN, .comm = comms[index], .device = device,
                                     .stream = device ? device->stream : SHMCCL_HOST};
        CHECK(shmccl_comm_rank(comms[index]) == index, "comms[%d] is another rank", index);
        CHECK(shmccl_comm_device(comms[index]) == (device ? device->ordinal : -1),
              "rank %d has another device", index);
    }
}

static void close_all(struct rank *ranks)
{
    for (int index = 0; index < DRIVEN; index++) {
        shmccl_comm_destroy(ranks[index].comm);
        if (ranks[index].device)
            device_close(ranks[index].device);
    }
}

/* All of one rank's calls are recorded before any of the next rank's. */
static void check_group(const struct rank *ranks, enum collective first, int call_count)
{
    struct trial *trials[DRIVEN * COLLECTIVES];
    const int total = DRIVEN * call_count;
    for (int index = 0; index < total; index++)
        trials[index] =
            trial_prepare(&ranks[index / call_count],
                          (struct call){first + index % call_count, SHMCCL_INT32, REFERENCE_SCALED_SUM, 333,
                                        .root = 1, .in_place = call_count == 1});
    CHECK_OK(shmccl_group_start());
    for (int index = 0; index < total; index++)
        CHECK_OK(trial_issue(trials[index], ranks[index / call_count].stream));
    CHECK_OK(shmccl_group_end());
    for (int index = 0; index < total; index++) {
        trial_verify(trials[index], ranks[index / call_count].stream);
        trial_free(trials[index]);
    }
}

/* Every rank sends to every rank, itself too, more than a connection's staging memory holds. */
static void check_sendrecv(const struct rank *ranks)
{
    struct test_message messages[2 * DRIVEN * DRIVEN];
    for (int index = 0; index < 2 * DRIVEN * DRIVEN; index++)
        messages[index] = test_message_prepare(
            &ranks[index / (2 * DRIVEN)],
            (struct test_message){index / DRIVEN % 2, index % DRIVEN, .count = ON_GPU ? 9000 : 300000});
    check_message_group(messages, 2 * DRIVEN * DRIVEN);
}

static void drive_all(struct rank *driver)
{
    struct rank ranks[DRIVEN];
    open_all(driver, ranks);
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        check_group(ranks, collective, 1);
    check_group(ranks, 0, COLLECTIVES);
    check_sendrecv(ranks);
    close_all(ranks);
}

CASE(groups, let_one_thread_drive_several_ranks)
{
    struct team team = {.size = 1, .settings = SMALL_CHUNKS, .without_comm = true};
    run_on_every_route("auto", team, drive_all, &(int){DRIVEN});
}

#if ON_GPU
CASE(groups, let_one_thread_drive_several_ranks_on_one_gpu)
{
    struct team team = {.size = 1, .settings = SMALL_CHUNKS, .without_comm = true};
    run_on_every_route("auto", team, drive_all, &(int){1});
}
#endif

static void opposite_orders(struct rank *rank)
{
    struct rank twins[] = {*rank, *rank};
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &twins[1].comm));
    struct device *second = rank->device ? device_open(rank->device->ordinal) : NULL;
    if (second) {
        twins[1].stream = second->stream;
        CHECK_OK(shmccl_comm_attach_device(twins[1].comm, second->ordinal));
    }
    struct trial *trials[2];
    for (int twin = 0; twin < 2; twin++)
        trials[twin] = trial_prepare(&twins[twin],
                                     (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, 999, .seed = twin});
    CHECK_OK(shmccl_group_start());
    for (int turn = 0; turn < 2; turn++)
        CHECK_OK(trial_issue(trials[turn ^ rank->index], twins[turn ^ rank->index].stream));
    CHECK_OK(shmccl_group_end());
    for (int twin = 0; twin < 2; twin++) {
        trial_verify(trials[twin], twins[twin].stream);
        trial_free(trials[twin]);
    }
    shmccl_comm_destroy(twins[1].comm);
    if (second)
        device_close(second);
}

CASE(groups, calls_on_two_communicators_may_come_in_opposite_orders)
{
    if (!box_excuses_concurrency())
        run_on_every_route("auto", (struct team){.size = 2, .settings = SMALL_CHUNKS}, opposite_orders, NULL);
}

#if ON_GPU
SIMULATED_TEST(groups, keep_the_gpus_of_one_thread_abreast_so_that_no_queue_fills,
               "4x3090-p2p --set queue_depth=16")
{
    struct team team = {.size = 1, .settings = SMALL_CHUNKS, .without_comm = true};
    run_on_every_route("auto", team, drive_all, &(int){DRIVEN});
}

/* NVIDIA's own test of whether a program relies on work that runs at once. */
SIMULATED_TEST(groups, finish_with_blocking_launches_and_one_queue, "4x3090-p2p")
{
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    struct team team = {.size = 1, .settings = SMALL_CHUNKS, .without_comm = true};
    run_on_every_route("auto", team, drive_all, &(int){DRIVEN});
    run_on_every_route("auto", (struct team){.size = 2, .settings = SMALL_CHUNKS}, opposite_orders, NULL);
}
#endif

static void chained_sums(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, sizeof(int32_t), 0);
    element_set(SHMCCL_INT32, buffer.contents, 0, 1 + (uint64_t)rank->index);
    buffer_upload(&buffer);
    CHECK_OK(shmccl_group_start());
    CHECK_OK(shmccl_group_start());
    CHECK_OK(
        shmccl_all_reduce(buffer.start, buffer.start, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream));
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, 1, SHMCCL_INT32, SHMCCL_PROD, rank->comm,
                               rank->stream));
    buffer_download(&buffer);
    CHECK(element_get(SHMCCL_INT32, buffer.contents, 0) == 1 + (uint64_t)rank->index,
          "the inner end ran a call");
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    CHECK(element_get(SHMCCL_INT32, buffer.contents, 0) == 9, "the product is not that of the sums");
    buffer_free(&buffer);
}

CASE(groups, nest_and_run_in_order_at_the_outermost_end)
{
    run_on_every_route("auto", (struct team){.size = 2}, chained_sums, NULL);
}

static void misused_groups(struct rank *rank)
{
    REFUSED(shmccl_group_end(), "no open group");
    CHECK_OK(shmccl_group_start());
    CHECK_OK(shmccl_group_end());
    CHECK_OK(shmccl_group_start());
    REFUSED(shmccl_broadcast(NULL, NULL, 0, SHMCCL_INT8, 2, rank->comm, rank->stream), "root");
    REFUSED(shmccl_group_end(), "root");
    check_usable(rank);
}

CASE(groups, a_stray_end_or_a_bad_call_inside_leaves_the_communicator_usable)
{
    run_plan("auto", "auto", (struct team){.size = 2}, misused_groups, NULL);
}

#if !ON_GPU
/* There are so many that a search through all of them for each one would outlast the deadline. */
#define MANY_CALLS 30000

static void drive_many_calls(struct rank *driver)
{
    static int32_t values[DRIVEN][MANY_CALLS];
    struct rank ranks[DRIVEN];
    open_all(driver, ranks);
    CHECK_OK(shmccl_group_start());
    for (int rank = 0; rank < DRIVEN; rank++) {
        for (int call = 0; call < MANY_CALLS; call++) {
            int32_t *value = &values[rank][call];
            *value = call + rank;
            CHECK_OK(
                shmccl_all_reduce(value, value, 1, SHMCCL_INT32, SHMCCL_MAX, ranks[rank].comm, SHMCCL_HOST));
        }
    }
    CHECK_OK(shmccl_group_end());
    for (int call = 0; call < MANY_CALLS; call++)
        CHECK(values[call % DRIVEN][call] == call + DRIVEN - 1, "call %d is wrong", call);
    close_all(ranks);
}

Test(groups, take_very_many_calls)
{
    ranks_run((struct team){.size = 1, .without_comm = true}, drive_many_calls, NULL);
}
#endif
