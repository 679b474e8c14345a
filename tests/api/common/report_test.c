/* SHMCCL_REPORT on every route. A late rank is held back until the report shows the wait, not for a set time.
 */
#include "api/common/cases.h"
#include "api/common/reports.h"
#include "support/injected_fault.h"

#include <string.h>

#define ON (ON_GPU ? "gpu" : "host")
#define REPORT "report=json"
#define SMALL 400
#define MEDIUM 40000
#define LONG_WAIT 0.2

static void pass_message(struct rank *rank, size_t bytes, int sender, int receiver)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, bytes, 0);
    if (rank->index == sender)
        CHECK_OK(shmccl_send(buffer.start, bytes, SHMCCL_INT8, receiver, rank->comm, rank->stream));
    if (rank->index == receiver)
        CHECK_OK(shmccl_recv(buffer.start, bytes, SHMCCL_INT8, sender, rank->comm, rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_free(&buffer);
}

static void make_known_calls(struct rank *rank)
{
    for (enum collective collective = 0; collective <= ALL_TO_ALL; collective++)
        check_call(rank, (struct call){collective, SHMCCL_INT32, SHMCCL_SUM, SMALL / 4, .root = 1});
    for (int repeat = 0; repeat < 3; repeat++)
        CHECK_OK(try_sum(rank, rank->comm, MEDIUM));
    pass_message(rank, SMALL, 0, 1);
    pass_message(rank, SMALL, 1, 0);
    pass_message(rank, MEDIUM, 1, 0);
    CHECK_OK(shmccl_barrier_named(rank->comm, "a name is no data"));
    REFUSED(shmccl_all_reduce(NULL, NULL, 1, SHMCCL_INT8, SHMCCL_SUM, rank->comm, rank->stream),
            "send is NULL");
}

static void expect_known_calls(const struct outcome *outcome)
{
    json_t *report = report_in_log(outcome);
    for (enum collective collective = 0; collective <= ALL_TO_ALL; collective++) {
        const struct call_traits *traits = &call_traits[collective];
        expect_calls(report, traits->name, ON,
                     traits->sends_shards || traits->receives_shards ? 2 * SMALL : SMALL, 1);
    }
    expect_calls(report, "all_reduce", ON, MEDIUM, 3);
    expect_calls(report, "send", ON, SMALL, 2);
    expect_calls(report, "recv", ON, SMALL, 2);
    expect_calls(report, "send", ON, MEDIUM, 1);
    expect_calls(report, "recv", ON, MEDIUM, 1);
    expect_calls(report, "barrier", "host", 0, 1);
    cr_assert_eq(json_array_size(json_object_get(report, "rows")), 14, "%s", outcome->log);
    cr_assert_eq(json_array_size(json_object_get(report, "ranks")), 2, "%s", outcome->log);
    json_decref(report);
}

CASE(report, counts_each_call_and_byte_once_on_every_route)
{
    for (int route = 0; route < ROUTES; route++)
        expect_known_calls(
            run_plan("auto", routes[route], (struct team){2, .settings = REPORT}, make_known_calls, NULL));
}

CASE(report, counts_alike_for_threads_and_for_gated_ranks)
{
    struct team team = {2, REPORT, .as_threads = true, .gpu_limit = 1};
    expect_known_calls(run_plan("auto", "auto", team, make_known_calls, NULL));
}

static void make_uneven_calls(struct rank *rank)
{
    struct buffer send = buffer_make(rank, MEMORY_DEVICE, 1000, 0);
    struct buffer recv = buffer_make(rank, MEMORY_DEVICE, 1000, 0);
    const size_t counts[2][2] = {{10, 30}, {30, 110}};
    const size_t *own = counts[rank->index];
    CHECK_OK(
        shmccl_all_gather_v(send.start, recv.start, counts[0], NULL, SHMCCL_INT32, rank->comm, rank->stream));
    CHECK_OK(shmccl_all_to_all_v(send.start, own, NULL, recv.start, own, NULL, SHMCCL_INT32, rank->comm,
                                 rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_free(&send);
    buffer_free(&recv);
}

CASE(report, gives_uneven_calls_their_total_or_their_mean_size)
{
    json_t *report = report_in_log(
        run_plan("auto", "auto", (struct team){2, .settings = REPORT}, make_uneven_calls, NULL));
    expect_calls(report, "all_gather", ON, 160, 1);
    expect_calls(report, "all_to_all_v", ON, (160 + 560) / 2, 1);
    json_decref(report);
}

/* Until the late rank makes the call, all of its time must be waiting, and the blame must go to that rank. */
static void hold_back(const struct rank *rank, const char *operation, size_t bytes)
{
    json_t *report = await_waiting(operation, ON, bytes, LONG_WAIT);
    CHECK(report_row(report, operation, ON, bytes).moving == 0 && report_late_most(report) == rank->index,
          "%s", json_dumps(report, 0));
    json_decref(report);
}

static void come_late(struct rank *rank)
{
    if (rank->index == 1)
        hold_back(rank, "all_reduce", SMALL);
    CHECK_OK(try_sum(rank, rank->comm, SMALL));
    if (rank->index == 1)
        hold_back(rank, "all_reduce", MEDIUM);
    CHECK_OK(try_sum(rank, rank->comm, MEDIUM));
    if (rank->index == 1)
        hold_back(rank, "recv", MEDIUM);
    pass_message(rank, MEDIUM, 1, 0);
}

static void expect_lateness(const struct outcome *outcome)
{
    json_t *report = report_in_log(outcome);
    cr_assert_eq(report_late_most(report), 1, "%s", outcome->log);
    cr_assert_geq(report_row(report, "all_reduce", ON, MEDIUM).waiting, LONG_WAIT, "%s", outcome->log);
    json_decref(report);
}

CASE(report, names_a_late_rank_and_counts_its_lateness_as_waiting_on_every_route)
{
    for (int route = 0; route < ROUTES; route++)
        expect_lateness(
            run_plan("auto", routes[route], (struct team){2, .settings = REPORT}, come_late, NULL));
}

CASE(report, names_a_late_rank_among_threads_and_gated_ranks)
{
    struct team team = {2, REPORT, .as_threads = true, .gpu_limit = 1};
    expect_lateness(run_plan("auto", "auto", team, come_late, NULL));
}

#define LARGE (ON_GPU ? 300000 : 2 * MIB)

static bool has_bandwidths(void)
{
    json_t *report = await_waiting("all_reduce", ON, LARGE, 0);
    bool has_all = report_row(report, "all_reduce", ON, LARGE).bandwidth > 0 &&
                   report_row(report, "send", ON, LARGE).bandwidth > 0 &&
                   report_row(report, "recv", ON, LARGE).bandwidth > 0;
    json_decref(report);
    return has_all;
}

static void move_until_sampled(struct rank *rank)
{
    for (int is_done = 0; !is_done;) {
        for (int repeat = 0; repeat < 4; repeat++) {
            check_call(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .count = LARGE / 4});
            pass_message(rank, LARGE, 0, 1);
        }
        is_done = rank->index == 0 && has_bandwidths();
        CHECK_OK(shmccl_broadcast(&is_done, &is_done, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST));
    }
}

CASE_ON(report, finds_data_moving_and_gives_its_bandwidth, "2x4090")
{
    json_t *report = report_in_log(
        run_plan("auto", "auto", (struct team){2, .settings = REPORT}, move_until_sampled, NULL));
    struct report_row row = report_row(report, "all_reduce", ON, LARGE);
    cr_assert_float_eq(row.bandwidth * row.moving * 1e9 / (double)row.bytes, 1, 1e-3);
    json_decref(report);
}

static void sum_once(struct rank *rank)
{
    CHECK_OK(try_sum(rank, rank->comm, SMALL));
    char *text = status_text("");
    CHECK(!strstr(text, "shmccl report"), "%s", text);
    free(text);
}

CASE(report, is_off_by_default)
{
    const char *log = run_plan("auto", "auto", (struct team){.size = 2}, sum_once, NULL)->log;
    cr_assert(!strstr(log, "shmccl"), "%s", log);
}
