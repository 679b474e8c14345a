/* What SHMCCL_REPORT does only on GPUs: graphs' replays, its cost there, and the advice on wires. */
#include "api/common/cases.h"
#include "api/common/reports.h"
#include "api/gpu/capture.h"
#include "sim/gpusim.h"
#include "support/injected_fault.h"

#include <dlfcn.h>
#include <signal.h>
#include <string.h>

#define REPORT "report=json"
#define SMALL 400
#define MEDIUM 40000
#define LARGE 300000
#define REPLAYS 3
#define MESSAGES 25 /* each way, so that their list is longer than a kernel's arguments hold */

static cudaGraphExec_t capture_step(struct rank *rank, char *send, char *recv)
{
    const size_t counts[2] = {SMALL, SMALL};
    int peer = 1 - rank->index;
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    CHECK_OK(shmccl_all_reduce(send, recv, SMALL / 4, SHMCCL_FLOAT32, SHMCCL_SUM, rank->comm, rank->stream));
    CHECK_OK(shmccl_all_reduce(send, recv, MEDIUM, SHMCCL_INT8, SHMCCL_MAX, rank->comm, rank->stream));
    CHECK_OK(
        shmccl_all_to_all_v(send, counts, NULL, recv, counts, NULL, SHMCCL_INT8, rank->comm, rank->stream));
    CHECK_OK(shmccl_group_start());
    for (int index = 0; index < MESSAGES; index++) {
        CHECK_OK(shmccl_send(send, SMALL, SHMCCL_INT8, peer, rank->comm, rank->stream));
        CHECK_OK(shmccl_recv(recv + index * SMALL, SMALL, SHMCCL_INT8, peer, rank->comm, rank->stream));
    }
    CHECK_OK(shmccl_group_end());
    return capture_end(rank);
}

static void replay(struct rank *rank)
{
    struct buffer send = buffer_make(rank, MEMORY_DEVICE, MEDIUM, 0);
    struct buffer recv = buffer_make(rank, MEMORY_DEVICE, MEDIUM, 0);
    cudaGraphExec_t graph = capture_step(rank, send.start, recv.start);
    CHECK_OK(try_sum(rank, rank->comm, SMALL));
    for (int index = 0; index < REPLAYS; index++) {
        if (rank->index == 1 && index == 1) {
            double before =
                report_row(await_waiting("all_reduce", "gpu", SMALL, 0), "all_reduce", "gpu", SMALL).waiting;
            json_t *report = await_waiting("all_reduce", "gpu", SMALL, before + 0.2);
            CHECK(report_row(report, "all_reduce", "gpu", SMALL).calls == 3, "%s", json_dumps(report, 0));
            json_decref(report);
        }
        CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    }
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    buffer_free(&send);
    buffer_free(&recv);
}

GPU_TEST(report, counts_and_times_each_replay_of_a_graph_but_not_its_capture, "4x3090-p2p")
{
    if (box_excuses(BLOCKING_LAUNCHES, "calls cannot be captured"))
        return;
    for (int route = 0; route < ASYNCHRONOUS_ROUTES; route++) {
        struct team team = {2, .settings = REPORT " shared_gpu=spin"};
        json_t *report = report_in_log(run_plan("auto", routes[route], team, replay, NULL));
        expect_calls(report, "all_reduce", "gpu", SMALL, REPLAYS + 1);
        expect_calls(report, "all_reduce", "gpu", MEDIUM, REPLAYS);
        expect_calls(report, "all_to_all_v", "gpu", 2 * SMALL, REPLAYS);
        expect_calls(report, "send", "gpu", SMALL, 2 * MESSAGES * REPLAYS);
        expect_calls(report, "recv", "gpu", SMALL, 2 * MESSAGES * REPLAYS);
        json_decref(report);
    }
}

static const char *const cost_names[] = {"runtime_calls",  "launches",      "stream_operations",
                                         "captured_nodes", "system_fences", "link_trips"};

static void sum_and_send(const struct rank *rank, char *data)
{
    CHECK_OK(shmccl_all_reduce(data, data, SMALL / 4, SHMCCL_FLOAT32, SHMCCL_SUM, rank->comm, rank->stream));
    CHECK_OK(rank->index == 0 ? shmccl_send(data, SMALL, SHMCCL_INT8, 1, rank->comm, rank->stream)
                              : shmccl_recv(data, SMALL, SHMCCL_INT8, 0, rank->comm, rank->stream));
}

static void add_costs(const struct rank *rank, int sign)
{
    gpusim_count_function *count = (gpusim_count_function *)dlsym(RTLD_DEFAULT, "gpusim_count");
    ranks_barrier();
    for (size_t index = 0; rank->index == 0 && index < LENGTH_OF(cost_names); index++)
        ((int64_t *)rank->argument)[index] += sign * (int64_t)count(cost_names[index], rank->device->ordinal);
    ranks_barrier();
}

static void measure_costs(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, SMALL, 0);
    add_costs(rank, -1);
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    sum_and_send(rank, buffer.start);
    cudaGraphExec_t graph = capture_end(rank);
    CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
    sum_and_send(rank, buffer.start);
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    add_costs(rank, 1);
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    buffer_free(&buffer);
}

SIMULATED_TEST(report, adds_no_runtime_call_launch_fence_or_trip, "2x4090 --set count_trips=on")
{
    if (box_excuses_extra_launches())
        return;
    int64_t *off = shared_memory(LENGTH_OF(cost_names) * sizeof *off);
    int64_t *on = shared_memory(LENGTH_OF(cost_names) * sizeof *on);
    run_plan("auto", "mapped", (struct team){.size = 2}, measure_costs, off);
    report_in_log(run_plan("auto", "mapped", (struct team){2, .settings = REPORT}, measure_costs, on));
    cr_assert_gt(off[LENGTH_OF(cost_names) - 1], 0);
    for (size_t index = 0; index < LENGTH_OF(cost_names); index++)
        cr_assert_eq(on[index], off[index], "%s: %d against %d", cost_names[index], (int)on[index],
                     (int)off[index]);
}

/* Until large sums have taken most of the job's time, whatever the start and the machine's load took. */
static void sum_until_advised(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, LARGE, 0);
    for (int is_done = 0, repeats = 4; !is_done; repeats *= 2) {
        for (int repeat = 0; repeat < repeats; repeat++)
            CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, LARGE / 4, SHMCCL_FLOAT32, SHMCCL_SUM,
                                       rank->comm, rank->stream));
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
        if (rank->index == 0) {
            json_t *report = await_waiting("all_reduce", "gpu", LARGE, 0);
            const char *verdict = json_string_value(json_object_get(report, "verdict"));
            is_done = strcmp(verdict, "wire") == 0 || strcmp(verdict, "link") == 0;
            CHECK(!is_done || strcmp(verdict, rank->argument) == 0, "%s", json_dumps(report, 0));
            json_decref(report);
        }
        CHECK_OK(shmccl_broadcast(&is_done, &is_done, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    }
    buffer_free(&buffer);
}

SIMULATED_TEST(report, advises_a_wire_only_where_one_would_shorten_the_calls, "4x3090-p2p")
{
    run_plan("auto", "mapped", (struct team){2, .settings = REPORT}, sum_until_advised, "wire");
    run_plan("auto", "p2p", (struct team){2, .settings = REPORT}, sum_until_advised, "link");
    run_plan("auto", "mapped", (struct team){2, .settings = REPORT " wire=int8"}, sum_until_advised, "link");
}

static void exit_over_a_failed_call(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, SMALL, 0);
    ranks_barrier();
    if (rank->index == 1)
        raise(SIGKILL);
    (void)shmccl_all_reduce(buffer.start, buffer.start, SMALL, SHMCCL_INT8, SHMCCL_SUM, rank->comm,
                            rank->stream);
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_PEER_LOST, "rank 1");
    exit(EXIT_SUCCESS);
}

GPU_TEST(report, is_printed_when_the_library_ends_the_process, "2x4090")
{
    struct team team = {2, .settings = REPORT " on_failure=stop"};
    const struct outcome *outcome = survive_plan("auto", "auto", team, 3, exit_over_a_failed_call, NULL);
    cr_assert(strstr(outcome->log, "ending the process with status 1"), "%s", outcome->log);
    expect_calls(report_in_log(outcome), "all_reduce", "gpu", SMALL, 1);
}
