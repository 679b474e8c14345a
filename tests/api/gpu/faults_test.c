/* CUDA errors, calls that wait for the whole device, and the display's watchdog. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "api/gpu/fault_sweep.h"
#include "api/gpu/user_kernels.h"
#include "base/clock.h"
#include "sim/gpusim.h"
#include "support/injected_fault.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VICTIM 1
#define BYTES (24 * KIB)

static void fail_call(int number)
{
    char option[32];
    snprintf(option, sizeof option, "fail_call=%d", number);
    gpusim_set_function *set = dlsym(RTLD_DEFAULT, "gpusim_set");
    CHECK(set && set(option), "cannot set %s", option);
}

/* ---- A fault on one GPU ---- */

static void check_blame(shmccl_status status)
{
    CHECK_ERROR(status, SHMCCL_ERR_CUDA, "rank 1 (pid");
    CHECK_ERROR(status, SHMCCL_ERR_CUDA, "CUDA error");
}

/* The victim lives on, so only its report can end the others' waits. */
static void suffer_a_fault(struct rank *rank)
{
    const bool *is_in_own_kernel = rank->argument;
    ranks_barrier();
    if (rank->index != VICTIM) {
        check_blame(try_sum(rank, rank->comm, BYTES));
        ranks_barrier();
        return;
    }
    void *buffer;
    CHECK_CUDA(cudaMalloc(&buffer, *is_in_own_kernel ? BYTES : BYTES / 4));
    cudaError_t launched = *is_in_own_kernel ? user_kernel_launch(0, NULL, rank->stream) : cudaSuccess;
    if (launched != cudaErrorIllegalAddress) /* the launch returns that if the kernel has already run */
        CHECK_CUDA(launched);
    shmccl_status status =
        shmccl_all_reduce(buffer, buffer, BYTES / 4, SHMCCL_INT32, SHMCCL_SUM, rank->comm, rank->stream);
    check_blame(status == SHMCCL_OK ? shmccl_comm_synchronize(rank->comm, rank->stream) : status);
    ranks_barrier();
    shmccl_comm_destroy(rank->comm);
    _exit(EXIT_SUCCESS);
}

SIMULATED_TEST(cuda_errors, from_a_buffer_that_is_too_short_reach_all_ranks, "4x3090-p2p")
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = "piece=1K"}, suffer_a_fault,
                       &(bool){false});
}

SIMULATED_TEST(cuda_errors, from_the_programs_own_kernel_reach_all_ranks, "4x3090-p2p")
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = "piece=1K"}, suffer_a_fault,
                       &(bool){true});
}

static void destroy_after_a_fault(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = KIB});
    /*
     * The victim's stream waits for this late peer, so its second call is enqueued before the kernel faults.
     */
    if (rank->index != VICTIM)
        clock_sleep(0.2);
    CHECK_OK(trial_issue(trial, rank->stream));
    if (rank->index == VICTIM)
        (void)user_kernel_launch(0, NULL, rank->stream);
    (void)trial_issue(trial, rank->stream);
    if (rank->index == VICTIM)
        CHECK(cudaStreamSynchronize(rank->stream) != cudaSuccess, "the kernel did not fault");
    else
        CHECK(shmccl_comm_synchronize(rank->comm, rank->stream) != SHMCCL_OK &&
                  strstr(shmccl_last_error(), "rank 1 (pid"),
              "the victim is not named: %s", shmccl_last_error());
    shmccl_comm_destroy(rank->comm);
    _exit(EXIT_SUCCESS);
}

SIMULATED_TEST(cuda_errors, from_a_rank_that_then_only_destroys_end_all_waits, "2x4090")
{
    ranks_run((struct team){.size = 2, .settings = "algo=cpu", .on_gpu = true}, destroy_after_a_fault, NULL);
}

struct ending {
    bool has_call_queued;
    double moment;
};

static void await_flag(void *flag)
{
    while (!*(atomic_bool *)flag)
        clock_sleep(1e-3);
}

/* As a program does that checks only CUDA's own errors. */
static void exit_after_a_fault(struct rank *rank)
{
    static atomic_bool is_queued;
    struct ending *ending = (struct ending *)rank->argument;
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = BYTES / 4});
    /* A first launch may wait for the whole card. */
    CHECK_CUDA(
        user_kernel_launch(0, device_allocate(rank->device, MEMORY_DEVICE, sizeof(int)), rank->stream));
    ranks_barrier();
    if (rank->index == VICTIM) {
        /*
         * A host function blocks the stream, so that the kernel faults only once the call is queued behind
         * it.
         */
        if (ending->has_call_queued)
            CHECK_CUDA(cudaLaunchHostFunc(rank->stream, await_flag, &is_queued));
        (void)user_kernel_launch(0, NULL, rank->stream);
        if (ending->has_call_queued)
            CHECK_OK(trial_issue(trial, rank->stream));
        is_queued = true;
        CHECK(cudaStreamSynchronize(rank->stream) == cudaErrorIllegalAddress, "the kernel did not fault");
        ending->moment = clock_now();
        exit(EXIT_FAILURE);
    }
    CHECK_ERROR(try_finish(rank, rank->comm, trial_issue(trial, rank->stream)), SHMCCL_ERR_PEER_LOST,
                "rank 1 (pid");
    check_death_was_noticed_in_time(ending->moment);
    trial_free(trial);
}

SIMULATED_TEST(cuda_errors, from_a_rank_that_then_simply_exits_end_all_waits_within_a_second, "4x3090-p2p")
{
    struct ending *ending = shared_memory(sizeof *ending);
    survive_on_every_route((struct team){.size = 3}, rank_bit(VICTIM), exit_after_a_fault, ending);
    ending->has_call_queued = true;
    for (int route = 0; route < ASYNCHRONOUS_ROUTES && !box_excuses_blocking(); route++)
        survive_plan("auto", routes[route], (struct team){.size = 3}, rank_bit(VICTIM), exit_after_a_fault,
                     ending);
}

/* ---- Each runtime call fails in turn ---- */

static bool disarm(int step)
{
    bool was_reached = simulator_count("calls") >= step;
    fail_call(0);
    return was_reached;
}

/*
 * Whether the failed call was one that frees, which excuses a leak. The simulator names it in the ranks' log.
 */
static bool was_a_release(int step)
{
    static char log[256 * KIB];
    static const char *const releases[] = {"Free", "Destroy", "Close", "Unregister"};
    char opening[32];
    char name[64] = "";
    snprintf(opening, sizeof opening, "call %d, ", step);
    const char *line = pread(STDERR_FILENO, log, sizeof log - 1, 0) > 0 ? strstr(log, opening) : NULL;
    bool is_release = false;
    for (size_t index = 0; line && index < LENGTH_OF(releases); index++)
        is_release |= sscanf(line + strlen(opening), "%63s", name) == 1 && strstr(name, releases[index]);
    return is_release;
}

static const struct fault failed_runtime_call = {VICTIM, fail_call, disarm, was_a_release};

SIMULATED_TEST(cuda_errors, in_each_call_of_attach_leave_no_leak_and_no_hang,
               "4x3090-p2p --set start_delay_ms=2")
{
    cr_assert_geq(sweep_faults(failed_runtime_call, attempt_attach, "auto"), 20);
}

static shmccl_status attempt_collective(struct rank *rank, int step)
{
    CHECK_OK(shmccl_comm_attach_device(rank->comm, rank->device->ordinal));
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = KIB, .seed = step});
    ranks_barrier();
    sweep_arm(rank, step);
    shmccl_status status = trial_issue(trial, rank->stream);
    sweep_disarm(rank, step);
    if (status == SHMCCL_OK)
        status = try_finish(rank, rank->comm, status);
    if (status == SHMCCL_OK)
        trial_verify(trial, rank->stream);
    trial_free(trial);
    return status;
}

SIMULATED_TEST(cuda_errors, in_each_call_of_a_collective_leave_no_wrong_sum_and_no_hang, "4x3090-p2p")
{
    for (int route = 0; route < ROUTES; route++)
        cr_assert_geq(sweep_faults(failed_runtime_call, attempt_collective, routes[route]), 3);
}

/* ---- Work that is already queued when a rank dies ---- */

static void queue_calls_for_a_dead_rank(struct rank *rank)
{
    const bool *is_captured = rank->argument;
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 2 * KIB});
    cudaGraphExec_t graph = *is_captured ? capture_trials(rank, &trial, 1) : NULL;
    for (int call = 0; call < (rank->index == VICTIM ? 1 : 6); call++) {
        if (graph)
            CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        else
            CHECK_OK(trial_issue(trial, rank->stream));
    }
    ranks_barrier();
    if (rank->index == VICTIM)
        raise(SIGKILL);
    CHECK_ERROR(try_finish(rank, rank->comm, SHMCCL_OK), SHMCCL_ERR_PEER_LOST, "rank 1 (pid");
    if (graph) {
        CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        CHECK_ERROR(try_finish(rank, rank->comm, SHMCCL_OK), SHMCCL_ERR_PEER_LOST, "rank 1 (pid");
        CHECK_CUDA(cudaGraphExecDestroy(graph));
    }
    trial_free(trial);
}

static void drain_on_every_route(bool is_captured)
{
    if (box_excuses_blocking())
        return;
    for (int route = 0; route < ASYNCHRONOUS_ROUTES; route++) {
        char settings[64];
        snprintf(settings, sizeof settings, "route=%s algo=direct piece=1K", routes[route]);
        ranks_survive((struct team){3, settings, .on_gpu = true}, rank_bit(VICTIM),
                      queue_calls_for_a_dead_rank, &is_captured);
    }
}

SIMULATED_TEST(draining, ends_all_queued_calls_after_a_death, "4x3090-p2p")
{
    drain_on_every_route(false);
}

SIMULATED_TEST(draining, works_through_one_hardware_queue, "4x3090-p2p --set queues=1")
{
    drain_on_every_route(false);
}

SIMULATED_TEST(draining, ends_graph_replays_after_a_death_and_later_ones_too, "4x3090-p2p")
{
    drain_on_every_route(true);
}

/* ---- A program that does more than collectives ---- */

/*
 * Calls that may wait for the whole GPU. One rank makes them before its collective, the others during theirs.
 */
static void allocate_and_launch(const struct rank *rank, int kernel)
{
    int *number;
    void *pinned;
    int found = -1;
    CHECK_CUDA(cudaMalloc((void **)&number, sizeof *number));
    CHECK_CUDA(cudaMallocHost(&pinned, 4 * KIB));
    CHECK_CUDA(user_kernel_launch(kernel, number, NULL));
    CHECK_CUDA(cudaMemcpy(&found, number, sizeof found, cudaMemcpyDeviceToHost));
    CHECK(found == kernel, "rank %d: the program's kernel stored %d", rank->index, found);
    CHECK_CUDA(cudaFreeHost(pinned));
    CHECK_CUDA(cudaFree(number));
}

static void work_between_collectives(struct rank *rank)
{
    static const shmccl_dtype dtypes[USER_KERNEL_COUNT] = {SHMCCL_FLOAT32, SHMCCL_BFLOAT16, SHMCCL_INT64};
    for (int turn = 0; turn < USER_KERNEL_COUNT; turn++) {
        struct trial *trial =
            trial_prepare(rank, (struct call){ALL_REDUCE, dtypes[turn], SHMCCL_MAX, .count = 700});
        bool goes_first = turn % rank->size == rank->index;
        if (goes_first)
            allocate_and_launch(rank, turn);
        CHECK_OK(trial_issue(trial, rank->stream));
        if (!goes_first)
            allocate_and_launch(rank, turn);
        trial_verify(trial, rank->stream);
        trial_free(trial);
    }
}

static void work_apart_and_on_one_gpu(void)
{
    run_on_every_route("auto", (struct team){.size = 3, .settings = SMALL_CHUNKS}, work_between_collectives,
                       NULL);
    /* A thread that allocates would wait for ever for the spinning kernel of another. */
    run_on_every_route("auto",
                       (struct team){2, SMALL_CHUNKS " shared_gpu=gated", .as_threads = true, .gpu_limit = 1},
                       work_between_collectives, NULL);
}

GPU_TEST(blocking, allocations_frees_and_first_launches_between_collectives_finish,
         "4x3090-p2p --set blocking_memory_calls=on --set blocking_first_launch=on")
{
    work_apart_and_on_one_gpu();
}

SIMULATED_TEST(blocking, launches_finish, "4x3090-p2p --set blocking_launches=on")
{
    work_apart_and_on_one_gpu();
}

/* ---- The watchdog ---- */

static void come_late(struct rank *rank)
{
    const double several_watchdog_periods = at_full_size() ? 60 : 2.5;
    clock_sleep(rank->index == 1 ? several_watchdog_periods : 0);
    CHECK_OK(try_sum(rank, rank->comm, *(const size_t *)rank->argument));
}

SIMULATED_TEST(watchdog, spares_a_display_card_whose_peer_is_late,
               "4x3090-p2p --set display=0 --set watchdog_ms=1000")
{
    run_on_every_route("auto", (struct team){.size = 2, .settings = "piece=1K"}, come_late,
                       &(size_t){4 * KIB});
    run_plan("auto", "auto", (struct team){.size = 2}, come_late, &(size_t){8});
}

SIMULATED_TEST(watchdog, spares_it_without_stream_waits_too, "2x4090-wsl --set watchdog_ms=1000")
{
    run_plan("auto", "auto", (struct team){.size = 2, .settings = "piece=1K"}, come_late, &(size_t){4 * KIB});
}
