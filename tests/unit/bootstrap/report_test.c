/* The report's figures and advice, from samples with stated times. */
#include "monitor/report.h"
#include "monitor/sample.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define RANKS 4
#define MILLISECOND 1000000

static struct profile profile;
static struct team teams[RANKS];

static void make_job(void)
{
    struct control_block *control = aligned_alloc(LINE_BYTES, control_bytes(RANKS));
    for (int rank = 0; rank < RANKS; rank++) {
        teams[rank] = (struct team){rank, RANKS, .control = control};
        control->rank_states[rank].status_record.profile_key = 50 + rank;
        profile_name_rank(profile_find_rank(&profile, 50 + rank), rank_name_make(RANKS, rank, 700 + rank));
    }
}

TestSuite(report, .init = make_job);

static struct signature all_reduce(shmccl_dtype dtype, shmccl_op op, size_t bytes, enum route route)
{
    return (struct signature){{COLLECTIVE_ALL_REDUCE, dtype, op, .route = route},
                              .count = bytes / dtype_size(dtype)};
}

/* For this many samples, all ranks but the `missing` are in the call. */
static void spend(int milliseconds, enum lane_kind kind, struct signature call, uint64_t missing)
{
    for (int step = 0; step < milliseconds * RANKS; step++) {
        struct sample_round round = {&profile, .nanoseconds = MILLISECOND};
        struct sample sample = {.team = &teams[step % RANKS]};
        if (!(missing & rank_bit(step % RANKS)))
            sample_add_collective(&sample, kind, &call, missing);
        sample_round_add(&round, &sample);
        sample_round_end(&round);
    }
}

static void compute(int milliseconds)
{
    spend(milliseconds, LANE_HOST, (struct signature){0}, all_ranks(RANKS));
}

static void expect_words(enum report_form form, const char *words)
{
    char *report = report_write(&profile, form);
    cr_assert(strstr(report, words), "\"%s\" is missing:\n%s", words, report);
    free(report);
}

#define BUCKET all_reduce(SHMCCL_FLOAT32, SHMCCL_SUM, 25 * MIB, ROUTE_MEMCPY)

Test(report, has_the_mean_times_the_bandwidth_and_the_straggler)
{
    struct signature bucket = BUCKET;
    _Atomic uint64_t *row = profile.rows[profile_row(LANE_STREAM, collective_row(&bucket, RANKS))];
    row[ROW_CALLS] = 40;
    row[ROW_BYTES] = 1000 * MIB;
    compute(400);
    spend(300, LANE_STREAM, bucket, rank_bit(2));
    spend(100, LANE_STREAM, bucket, rank_bit(1));
    spend(200, LANE_STREAM, bucket, 0);
    expect_words(
        REPORT_TABLE,
        "shmccl report: 4 ranks, 1.0 s; a rank waits for peers 30.0% of the time, and moves data 20.0%\n"
        "  operation      on         size      calls       bytes  waiting s   moving s     GB/s\n"
        "  all_reduce     gpu   <= 64 MiB         40  1000.0 MiB      0.300      0.200    5.243\n"
        "  late most: rank 2 (pid 702), the cause of 75% of the waiting\n"
        "  advice: the ranks wait for rank 2 (pid 702) more");
    expect_words(REPORT_JSON, "\"late_most\":{\"rank\":2,\"pid\":702,\"waiting_seconds\":0.100000,");
    expect_words(REPORT_JSON, "\"verdict\":\"straggler\"");
}

Test(report, gives_no_bandwidth_from_a_few_samples)
{
    profile.rows[0][ROW_BYTES] = MIB;
    spend(19, LANE_HOST, all_reduce(SHMCCL_INT8, SHMCCL_SUM, 1, ROUTE_AUTO), 0);
    expect_words(REPORT_JSON, "\"gb_per_second\":null}");
    expect_words(REPORT_JSON, "\"late_most\":null,\"verdict\":\"too_short\"");
    spend(1, LANE_HOST, all_reduce(SHMCCL_INT8, SHMCCL_SUM, 1, ROUTE_AUTO), 0);
    expect_words(REPORT_JSON, "\"gb_per_second\":0.0524288}");
}

/* Each stage outweighs all that came before it. */
Test(report, advises_on_what_takes_the_most_time)
{
    compute(100);
    spend(4, LANE_STREAM, BUCKET, 0);
    expect_words(REPORT_JSON, "\"nothing\"");
    spend(4, LANE_STREAM, BUCKET, 0);
    expect_words(REPORT_TABLE, "SHMCCL_WIRE=int8");
    spend(10, LANE_STREAM, all_reduce(SHMCCL_BFLOAT16, SHMCCL_MAX, MIB, ROUTE_MAPPED), 0);
    expect_words(REPORT_TABLE, "SHMCCL_WIRE=lossless");
    spend(20, LANE_STREAM, all_reduce(SHMCCL_FLOAT32, SHMCCL_SUM, 16 * KIB, ROUTE_MAPPED), 0);
    expect_words(REPORT_JSON, "\"small_calls\"");
    spend(40, LANE_HOST, BUCKET, 0);
    expect_words(REPORT_JSON, "\"verdict\":\"host\"");
    spend(80, LANE_STREAM, all_reduce(SHMCCL_FLOAT32, SHMCCL_SUM, 256 * KIB, ROUTE_MAPPED), 0);
    expect_words(REPORT_JSON, "\"link\"");
    spend(120, LANE_STREAM, BUCKET, rank_bit(0));
    spend(120, LANE_STREAM, BUCKET, rank_bit(3));
    expect_words(REPORT_JSON, "\"imbalance\"");
}

Test(report, takes_many_brief_waits_for_latency_and_few_long_ones_for_a_straggler)
{
    spend(200, LANE_HOST, all_reduce(SHMCCL_INT8, SHMCCL_SUM, 1, ROUTE_AUTO), rank_bit(1));
    profile.rows[0][ROW_CALLS] = 100;
    expect_words(REPORT_JSON, "\"straggler\"");
    profile.rows[0][ROW_CALLS] = 100000;
    expect_words(REPORT_JSON, "\"small_calls\"");
}

Test(report, of_a_damaged_profile_is_whole)
{
    memset(&profile, 0xff, sizeof profile);
    expect_words(REPORT_JSON, "\"}\n");
    expect_words(REPORT_TABLE, "\n  advice: ");
}
