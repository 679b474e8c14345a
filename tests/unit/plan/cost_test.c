/* The cost model as a pure function: which plans it picks on hosts such as users have described. */
#include "plan/cost.h"
#include "plan/planner.h"
#include "support/random.h"

#include <criterion/criterion.h>
#include <string.h>

#define X16 "off"
#define SLOW_READS "read:2"
#define SLOW_WRITES "write:2"
#define X4 "copy:6.5,duplex:6,read:6,write:6"

static struct plan plan_on(const char *link, int size, enum collective collective, size_t bytes,
                           bool is_captured)
{
    struct fabric fabric = {.has_stream_waits = true};
    cr_assert(link_setting_parse(link, &fabric.link), "%s", link);
    const struct collective_traits *traits = &collective_traits[collective];
    struct signature signature = {{collective, SHMCCL_FLOAT32, .is_captured = is_captured},
                                  .count = bytes / sizeof(float) /
                                           (traits->input.per_rank || traits->output.per_rank ? size : 1)};
    return plan_choose(&signature, size, &fabric, &(struct settings){0});
}

static void expect_plan(struct plan plan, const char *start)
{
    struct phrase found = plan_describe(&plan);
    cr_expect(strncmp(found.text, start, strlen(start)) == 0, "wanted %s, got %s", start, found.text);
}

static struct plan all_reduce_on(const char *link, int size, size_t bytes)
{
    return plan_on(link, size, COLLECTIVE_ALL_REDUCE, bytes, false);
}

Test(cost, a_typical_host_takes_ll_then_a_kernel_then_copy_engines)
{
    for (int size = 2; size <= 8; size *= 2) {
        cr_expect(all_reduce_on(X16, size, 16 * KIB).is_ll);
        expect_plan(all_reduce_on(X16, size, 256 * KIB),
                    size == 2 ? "oneshot over mapped" : "direct over mapped");
        expect_plan(all_reduce_on(X16, size, 25 * MIB),
                    size == 2 ? "oneshot over memcpy" : "direct over memcpy");
    }
}

Test(cost, slow_kernel_reads_bring_copy_engines_to_middle_sizes_and_to_graphs)
{
    static const enum collective collectives[] = {COLLECTIVE_ALL_REDUCE, COLLECTIVE_ALL_GATHER,
                                                  COLLECTIVE_REDUCE_SCATTER, COLLECTIVE_BROADCAST};
    for (size_t index = 0; index < LENGTH_OF(collectives); index++) {
        cr_expect_eq(plan_on(X16, 4, collectives[index], 256 * KIB, false).route, ROUTE_MAPPED);
        cr_expect_eq(plan_on(SLOW_READS, 4, collectives[index], 512 * KIB, false).route, ROUTE_MEMCPY);
        cr_expect_eq(plan_on(SLOW_READS, 4, collectives[index], 40 * MIB, true).route, ROUTE_MEMCPY);
    }
    cr_expect_not(all_reduce_on(SLOW_READS, 8, 16 * KIB).is_ll, "LL reads eight times as much as direct");
}

Test(cost, slow_kernel_writes_bring_the_mixed_route)
{
    expect_plan(all_reduce_on(SLOW_WRITES, 2, 128 * KIB), "oneshot over mixed");
}

Test(cost, a_mixed_route_that_failed_its_proof_is_named_and_not_taken)
{
    struct fabric fabric = {.has_stream_waits = true, .faults[ROUTE_MIXED] = {"it stalled"}};
    cr_assert(link_setting_parse(SLOW_WRITES, &fabric.link));
    struct signature signature = {{COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_FLOAT32}, .count = 32 * KIB};
    cr_expect_neq(plan_choose(&signature, 2, &fabric, &(struct settings){0}).route, ROUTE_MIXED);
    struct phrase faults;
    struct text text = text_over(faults.text, sizeof faults.text);
    fabric_describe_faults(&fabric, &text);
    cr_expect_str_eq(faults.text, "the mixed route is dropped, because it stalled");
}

Test(cost, the_cpu_reduces_behind_narrow_links_if_it_has_cores)
{
    expect_plan(all_reduce_on(X4 ",cpu:8", 4, 25 * MIB), "cpu over memcpy");
    expect_plan(all_reduce_on(X4, 4, 25 * MIB), "direct over memcpy");
    expect_plan(all_reduce_on(X4 ",cpu:8", 2, 25 * MIB), "oneshot over memcpy");
}

/* With copies both ways at 14 GB/s and one way at 22, 1 S up and 1.5 S down take 94 microseconds a megabyte.
 */
Test(cost, a_long_call_takes_about_the_time_of_its_bytes)
{
    double per_megabyte = (double)all_reduce_on(X16, 4, 1000000000).nanoseconds / 1e6;
    cr_expect(per_megabyte >= 94 && per_megabyte < 94 * 1.1, "%g microseconds", per_megabyte);
}

Test(cost, no_figures_change_the_bits_or_leave_a_call_without_a_plan)
{
    struct random random = {1};
    for (int trial = 0; trial < 20000; trial++) {
        int size = 2 + (int)random_below(&random, SHMCCL_MAX_GPU_RANKS - 1);
        struct fabric fabric = {.has_stream_waits = random_one_in(&random, 2)};
        for (int figure = 0; figure < FIGURE_COUNT; figure++)
            fabric.link.figures.of[figure] =
                1 + random_below(&random, UINT64_C(1) << random_below(&random, 32));
        struct signature signature = {{random_below(&random, COLLECTIVE_BARRIER), SHMCCL_FLOAT32,
                                       .is_captured = random_one_in(&random, 2)},
                                      .count =
                                          random_below(&random, UINT64_C(1) << random_below(&random, 50))};
        struct plan plan = plan_choose(&signature, size, &fabric, &(struct settings){0});
        const struct recipe *recipe = recipe_find(signature.kind.collective, plan.algorithm, size);
        cr_assert(plan.route != ROUTE_AUTO && (plan.is_ll || (recipe && !recipe->forms_partial_sums)),
                  "trial %d", trial);
    }
}

Test(cost, figures_are_read_as_typed_and_nonsense_is_refused)
{
    static const char *const nonsense[] = {"read",    "read:",   "read:0",  "read:-1",
                                           "read:2x", "speed:2", "read:2,", "read:1001"};
    struct link_setting setting;
    for (size_t index = 0; index < LENGTH_OF(nonsense); index++)
        cr_expect_not(link_setting_parse(nonsense[index], &setting), "%s", nonsense[index]);
    cr_assert(link_setting_parse(" Read : 2.5 , cpu:0", &setting));
    cr_expect(!setting.is_measured && setting.figures.of[FIGURE_READ] == 2500 &&
              setting.figures.of[FIGURE_CPU] == 0 &&
              setting.figures.of[FIGURE_COPY] == typical_figures.of[FIGURE_COPY]);
    struct link_setting again;
    cr_assert(link_setting_parse(link_setting_show(&setting).text, &again));
    cr_expect_arr_eq(&again.figures, &setting.figures, sizeof again.figures);
}
