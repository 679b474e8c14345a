/* Attach proves each route through host memory, drops those that fail, and always leaves one. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "sim/gpusim.h"
#include "support/injected_fault.h"
#include "support/test_message.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BOTH "the mapped and memcpy routes are dropped, because on rank "
#define TO_STAGED ". Stream calls go on over the staged route"
#define TO_OTHERS ". Stream calls go on over the other routes"
#define EARLY \
    "the memcpy route is dropped, because on rank 0 a stream wait passed before its counter was reached"

/* By default these would be an LL call, one kernel, copy engines, and a message's kernel. */
static void use_each_default_plan(struct rank *rank)
{
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .count = 7, .is_rough = true});
    check_call(rank, (struct call){BROADCAST, SHMCCL_INT64, .count = 1001});
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 150001, .in_place = true});
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, 1 - rank->index, .count = 5001});
}

/* Whichever route is asked for, every call goes over `route`, and the job has this one warning. */
static void expect_only(const char *route, const char *warning)
{
    static const char *const requests[] = {"route=auto", "route=mapped", "route=memcpy", "algo=cpu"};
    for (size_t request = 0; request < LENGTH_OF(requests); request++) {
        char settings[64];
        snprintf(settings, sizeof settings, "log=info memory=32M %s", requests[request]);
        const struct outcome *outcome =
            ranks_run((struct team){2, settings, .on_gpu = true}, use_each_default_plan, NULL);
        expect_plan(outcome, "all_reduce", route);
        expect_plan(outcome, "broadcast", route);
        const char *found = strstr(outcome->log, "warning: ");
        cr_assert(found && strstr(found, warning) && !strstr(found + 1, "warning: "), "%s", outcome->log);
    }
}

SIMULATED_TEST(routes, memory_that_cannot_be_registered_leaves_staged, "2x4090-no-register")
{
    expect_only("over staged", BOTH "0 cudaHostRegister failed");
}

SIMULATED_TEST(routes, so_does_too_little_pinned_memory_even_for_its_own_buffers,
               "2x4090 --set pinned_limit=256K")
{
    expect_only("over staged", BOTH "0 cudaHostRegister cannot pin even");
}

SIMULATED_TEST(routes, so_do_kernels_that_cannot_be_loaded, "2x4090 --set kernel_images=off")
{
    expect_only("over staged", BOTH "0 loading the kernels failed");
}

SIMULATED_TEST(routes, so_does_one_gpu_that_sees_a_copy_of_the_shared_memory, "2x4090-incoherent")
{
    expect_only("over staged",
                BOTH "1 the GPU and the CPU do not see each other's stores to shared memory" TO_STAGED);
}

SIMULATED_TEST(routes, so_do_two_routes_that_fail_in_different_ways,
               "2x4090-bad-mapped --set stream_waits=never_block")
{
    expect_only("over staged", "from rank 1 did not arrive intact; " EARLY TO_STAGED);
}

SIMULATED_TEST(routes, kernels_that_damage_data_leave_memcpy, "2x4090-bad-mapped")
{
    expect_only("over memcpy", "the mapped route is dropped, because on rank 0 test data from rank 1 did not "
                               "arrive intact" TO_OTHERS);
}

SIMULATED_TEST(routes, and_the_host_paces_it_without_stream_operations,
               "2x4090-bad-mapped --set stream_operations=off")
{
    expect_only("over memcpy", "the mapped route is dropped");
}

SIMULATED_TEST(routes, copies_that_damage_data_leave_mapped, "2x4090-bad-copies")
{
    expect_only("over mapped", "the memcpy route is dropped, because on rank 0 test data from rank 1 did not "
                               "arrive intact" TO_OTHERS);
}

SIMULATED_TEST(routes, so_do_stream_waits_that_go_wrong_at_the_wrap, "2x4090-bad-waits")
{
    expect_only("over mapped", EARLY TO_OTHERS);
}

SIMULATED_TEST(routes, and_those_that_compare_32_bits, "2x4090 --set stream_waits=low_word")
{
    expect_only("over mapped", EARLY TO_OTHERS);
}

static void expect_memcpy_dropped(const char *cause)
{
    const struct outcome *outcome =
        run_plan("auto", "memcpy", (struct team){2, .settings = "log=info"}, use_each_default_plan, NULL);
    expect_plan(outcome, "all_reduce", "over mapped");
    cr_expect_eq(count_in(outcome->log, cause), 1, "%s", outcome->log);
}

SIMULATED_TEST(routes, and_stream_writes_that_are_lost, "2x4090 --set stream_write_limit=1")
{
    expect_memcpy_dropped("the memcpy route is dropped, because on rank 0 a stream write did not arrive");
}

/* The writes are lost only after the test of the stream waits. */
SIMULATED_TEST(routes, a_test_transfer_that_stalls_is_called_off, "2x4090 --set stream_write_limit=12")
{
    if (!box_excuses(SHORT_QUEUES, "the transfer fills the queue, and then only the timeout ends it"))
        expect_memcpy_dropped("the memcpy route is dropped, because on rank 0 ");
}

static void refuse_what_needs_mapped(struct rank *rank)
{
    check_capture_is_refused(rank);
    int *pinned = device_allocate(rank->device, MEMORY_PINNED, sizeof *pinned);
    REFUSED(shmccl_all_reduce(pinned, pinned, 1, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream),
            "set SHMCCL_ROUTE=staged");
    check_usable(rank);
}

SIMULATED_TEST(routes, without_mapped_graphs_and_host_buffers_are_refused, "2x4090-bad-mapped")
{
    run_plan("auto", "auto", (struct team){.size = 2}, refuse_what_needs_mapped, NULL);
}

static void attach_gets_stuck(struct rank *rank)
{
    CHECK_ERROR(shmccl_comm_attach_device(rank->comm, device_by_uuid_order(rank->index)), SHMCCL_ERR_TIMEOUT,
                "set SHMCCL_ROUTE=staged");
}

SIMULATED_TEST(routes, a_stream_wait_that_never_ends_fails_all_ranks_with_a_remedy_that_works,
               "2x4090 --set stream_waits=stuck")
{
    ranks_run((struct team){.size = 2}, attach_gets_stuck, NULL);
    cr_expect_str_empty(
        run_plan("auto", "staged", (struct team){.size = 2}, use_each_default_plan, NULL)->log);
}

/* ---- Registering ---- */

static void expect_no_warning(struct team team)
{
    team.on_gpu = true;
    team.settings = "memory=64M piece=4K";
    cr_expect_str_empty(ranks_run(team, check_usable, NULL)->log);
}

SIMULATED_TEST(routes, ranks_fault_their_pages_in_and_register_them_in_turns,
               "8x4090 --set register_collisions=on --set register_unfaulted=off")
{
    expect_no_warning((struct team){.size = 8});
    expect_no_warning((struct team){.size = 4, .as_threads = true});
}

static void fail_one_registration(struct rank *rank)
{
    if (rank->index == 1)
        setenv("GPUSIM_SET", "fail_call=1 fail_call_name=cudaHostRegister fail_call_error=1", 1);
}

SIMULATED_TEST(routes, a_registration_that_fails_once_is_tried_again, "2x4090")
{
    const char *log =
        ranks_run((struct team){2, .on_gpu = true, .before = fail_one_registration}, check_usable, NULL)->log;
    cr_expect(strstr(log, "cudaHostRegister, fails") && !strstr(log, "warning"), "%s", log);
}

/* ---- The staged route ---- */

static void use_only_copies(struct rank *rank)
{
    gpusim_count_function *count = dlsym(RTLD_DEFAULT, "gpusim_count");
    check_each_collective(rank);
    use_each_default_plan(rank);
    check_capture_is_refused(rank);
    struct test_message own[] = {
        test_message_prepare(rank, (struct test_message){SEND, rank->index, .count = 77}),
        test_message_prepare(rank, (struct test_message){RECV, rank->index, .count = 77})};
    check_message_group(own, 2);
    for (const char *const *name =
             (const char *[]){"launches", "stream_operations", "peer_bytes_written", NULL};
         *name; name++)
        CHECK(count(*name, rank->device->ordinal) == 0, "there were %s", *name);
}

SIMULATED_TEST(staged, needs_nothing_but_copies,
               "4x3090-p2p --set host_register=off --set ipc_export=off --set kernel_images=off")
{
    cr_expect_str_empty(run_plan("auto", "staged", (struct team){.size = 2}, use_only_copies, NULL)->log);
}

static void mix_with_host_calls(struct rank *rank)
{
    struct rank on_host = *rank;
    on_host.device = NULL;
    on_host.stream = SHMCCL_HOST;
    struct call call = {ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 3001};
    struct trial *trials[] = {trial_prepare(rank, call), trial_prepare(&on_host, call)};
    shmccl_stream streams[] = {rank->stream, SHMCCL_HOST};
    CHECK_OK(shmccl_group_start());
    for (int turn = 0; turn < 2; turn++)
        CHECK_OK(trial_issue(trials[turn ^ rank->index], streams[turn ^ rank->index]));
    CHECK_OK(shmccl_group_end());
    for (int index = 0; index < 2; index++)
        trial_verify(trials[index], streams[index]);
}

GPU_TEST(staged, is_ordered_apart_from_host_calls, "2x4090")
{
    run_plan("auto", "staged", (struct team){2, .settings = SMALL_CHUNKS}, mix_with_host_calls, NULL);
}
