/* SHMCCL_TUNE, and the command that finds it. */
#include "plan/chunking.h"
#include "plan/planner.h"
#include "support/shell.h"
#include "tools/tune/candidates.h"

#include <criterion/criterion.h>
#include <string.h>

TestSuite(tune, .timeout = 120);

static struct tuning tuning_of(const char *text)
{
    struct tuning tuning = {0};
    cr_assert(tuning_parse(text, &tuning), "%s", text);
    return tuning;
}

static struct phrase show(struct tuning tuning)
{
    return tuning_show(&tuning);
}

Test(tune, the_setting_is_read_as_people_type_it_and_shown_in_one_way)
{
    cr_expect_eq(tuning_of(" Auto ").count, 0);
    cr_expect_str_eq(show((struct tuning){0}).text, "auto");
    cr_expect_str_eq(
        show(tuning_of("2:auto:auto, 65536 : Ring : P2P : 128, 1 GiB:cpu:memcpy:64mb,MAX:direct:host")).text,
        "2:auto:auto,64K:ring:p2p:128,1G:cpu:memcpy:64M,max:direct:host");
}

Test(tune, a_collective_s_name_holds_until_the_next)
{
    struct tuning tuning = tuning_of(
        "All_Gather:1M:ring:p2p,all_gather:2M:direct:mixed,4M:auto:auto, all_reduce :1K:cpu:memcpy");
    cr_expect_eq(tuning.ranges[2].collective, COLLECTIVE_ALL_GATHER);
    cr_expect_str_eq(show(tuning).text,
                     "all_gather:1M:ring:p2p,2M:direct:mixed,4M:auto:auto,all_reduce:1K:cpu:memcpy");
}

Test(tune, a_malformed_or_unreachable_range_is_refused)
{
    static const char *const texts[] = {
        "ring",
        "all_gather",
        "all_gather:",
        "broadcast:1M:ring:p2p",
        "all_gather:1M:ring:p2p,all_gather:1M:ring:p2p",
        "all_gather:2:auto:auto,4:auto:auto,8:auto:auto,16:auto:auto,32:auto:auto",
        "1M:ring",
        "1M:ring:p2p,",
        "3M:ring:p2p",
        "1:ring:p2p",
        "2G:ring:p2p",
        "1M:tree:p2p",
        "1M:ring:pcie",
        "1M:ring:p2p:64",
        "1M:ring:p2p:128M",
        "1M:ring:p2p:1K:1K",
        "1M:ring:p2p,1M:direct:p2p",
        "max:ring:host,1M:direct:host",
        "2:auto:auto,4:auto:auto,8:auto:auto,16:auto:auto,32:auto:auto"};
    struct tuning tuning;
    for (size_t index = 0; index < LENGTH_OF(texts); index++)
        cr_expect_not(tuning_parse(texts[index], &tuning), "%s", texts[index]);
    shell_expect_error("SHMCCL_TUNE=ring shmccl settings", 1,
                       "SHMCCL_TUNE is \"ring\", but it takes auto, or up to 4 ranges");
}

static const struct fabric four_gpus = {.ring = {0, 1, 2, 3}, .has_stream_waits = true};

static struct plan plan_of(struct settings settings, const struct fabric *fabric, shmccl_dtype dtype,
                           uint64_t bytes)
{
    struct signature signature = {.kind.dtype = dtype, .count = bytes / shmccl_dtype_size(dtype)};
    settings.tuning = tuning_of("1M:ring:host:32K,64K:direct:memcpy,4M:ring:mapped:4K");
    return plan_choose(&signature, 4, fabric, &settings);
}

static void expect_plan(struct plan plan, const char *start, size_t piece)
{
    struct phrase words = plan_describe(&plan);
    cr_expect_eq(strncmp(words.text, start, strlen(start)), 0, "%s", words.text);
    struct chunk_limits usual = chunk_limits_for(plan.route, COLLECTIVE_ALL_REDUCE, 0);
    cr_expect_eq(plan.chunks.most, piece ? piece : usual.most, "%s", words.text);
    cr_expect_eq(plan.chunks.least, piece ? piece : usual.least, "%s", words.text);
}

Test(tune, a_call_takes_the_first_range_for_its_buffers_that_holds_it)
{
    struct settings none = {0};
    expect_plan(plan_of(none, NULL, SHMCCL_INT8, 8), "ring over host, because SHMCCL_TUNE asks for it",
                32 * KIB);
    expect_plan(plan_of(none, NULL, SHMCCL_INT8, MIB + 1), "direct over host, because it writes", 0);
    expect_plan(plan_of(none, &four_gpus, SHMCCL_INT8, 64 * KIB), "direct over memcpy, because SHMCCL_TUNE",
                0);
    expect_plan(plan_of(none, &four_gpus, SHMCCL_INT8, 64 * KIB + 1), "ring over mapped, because SHMCCL_TUNE",
                4 * KIB);
}

Test(tune, a_range_holds_the_larger_buffer_of_its_own_collective)
{
    struct settings settings = {.tuning =
                                    tuning_of("all_gather:1M:ring:mapped,reduce_scatter:2M:ring:mixed")};
    const struct {
        struct signature call;
        bool is_ring;
    } cases[] = {
        {{{COLLECTIVE_ALL_GATHER, .dtype = SHMCCL_INT8}, .count = MIB / 4}, true},
        {{{COLLECTIVE_ALL_GATHER, .dtype = SHMCCL_INT8}, .count = MIB / 4 + 1}, false},
        {{{COLLECTIVE_ALL_GATHER, .dtype = SHMCCL_INT8, .is_uneven = true}, .count = KIB}, false},
        {{{COLLECTIVE_REDUCE_SCATTER, .dtype = SHMCCL_INT8}, .count = MIB / 2}, true},
        {{{COLLECTIVE_REDUCE_SCATTER, .dtype = SHMCCL_INT8}, .count = MIB / 2 + 1}, false},
        {{{COLLECTIVE_REDUCE_SCATTER, .dtype = SHMCCL_BFLOAT16}, .count = KIB}, false},
        {{{COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_INT8}, .count = KIB}, false},
    };
    for (size_t index = 0; index < LENGTH_OF(cases); index++)
        cr_expect_eq(plan_choose(&cases[index].call, 4, &four_gpus, &settings).algorithm == ALGORITHM_RING,
                     cases[index].is_ring, "case %zu", index);
}

/* The least input of a host call that is not LL, by trying every count. */
static size_t first_without_ll(enum collective collective, int size, const struct settings *settings)
{
    struct signature call = {.kind = {collective, .dtype = SHMCCL_UINT8}};
    while (plan_choose(&call, size, NULL, settings).is_ll)
        call.count++;
    return call.count * (collective == COLLECTIVE_REDUCE_SCATTER ? size : 1);
}

Test(tune, the_shortcut_for_ll_calls_stops_before_a_tuned_plan_and_not_much_before)
{
    static const char *const texts[] = {
        "all_gather:max:ring:host", "all_gather:512:auto:host:128,max:auto:host",
        "reduce_scatter:1K:auto:host,2K:direct:host", "reduce_scatter:max:ring:mapped",
        "2K:auto:host,4K:ring:host,all_gather:2K:auto:host,8K:ring:host"};
    for (size_t index = 0; index < LENGTH_OF(texts); index++) {
        struct settings settings = {.tuning = tuning_of(texts[index])};
        for (int size = 2; size <= 7; size++) {
            size_t first = SIZE_MAX;
            for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++)
                first = smaller(first, first_without_ll(tuned_collectives[which], size, &settings));
            size_t below = plan_ll_below(size, &settings);
            cr_expect(below <= first && below >= first / 2, "%s, %d ranks: %zu", texts[index], size, below);
        }
    }
}

Test(tune, forced_settings_win_and_halves_are_still_rounded_once)
{
    struct settings forced = {.algorithm = ALGORITHM_ONESHOT, .route = ROUTE_MEMCPY, .piece = KIB};
    expect_plan(plan_of(forced, &four_gpus, SHMCCL_INT8, MIB), "oneshot over memcpy, because SHMCCL_ALGO",
                KIB);
    expect_plan(plan_of((struct settings){0}, &four_gpus, SHMCCL_BFLOAT16, MIB), "direct over ", 0);
}

Test(tune, a_plan_s_piece_sets_the_chunking_within_the_frames)
{
    static struct call call = {.bytes = 8 * MIB};
    const struct schedule schedule = {.size = 2, .width = 2};
    const size_t chunks[][2] = {{0, 128 * KIB}, {KIB, KIB}, {256 * KIB, 256 * KIB}, {4 * MIB, MIB / 2}};
    for (size_t index = 0; index < LENGTH_OF(chunks); index++) {
        call.plan.chunks = chunk_limits_for(ROUTE_AUTO, COLLECTIVE_ALL_REDUCE, chunks[index][0]);
        cr_expect_eq(call_chunking(&call, &schedule, MIB).chunk, chunks[index][1]);
    }
}

Test(tune, ranks_with_different_settings_are_refused)
{
    shell_expect_error(
        "shmccl run -n 2 sh -c 'SHMCCL_TUNE=$((RANK + 1))K:ring:host exec shmccl bench --host'", 1,
        "SHMCCL_TUNE is 1K:ring:host on rank 0 but 2K:ring:host on rank 1");
}

/* The rows are the times of the default, ring and direct, at 1K, 4K, 16K, 64K, 256K and 1M. */
static struct phrase picked(const double times[3][6])
{
    struct scores scores = {.size_count = 6, .candidate_count = 3};
    int picks[MOST_TUNED_SIZES];
    for (int size = 0; size < scores.size_count; size++)
        scores.sizes[size] = KIB << 2 * size;
    for (int candidate = 0; candidate < scores.candidate_count; candidate++) {
        scores.candidates[candidate] = (struct tuned_range){.algorithm = candidate, .is_on_host = true};
        memcpy(scores.seconds[candidate], times[candidate], sizeof times[candidate]);
    }
    return show(pick_ranges(&scores, TUNING_RANGES, picks));
}

Test(tune, a_gain_within_the_noise_keeps_the_default)
{
    cr_expect_str_eq(
        picked((const double[3][6]){{1, 1, 1, 1, 1, 1}, {.97, .97, .97, .97, .97, .97}, {2, 2, 2, 2, 2, 2}})
            .text,
        "auto");
}

Test(tune, ranges_end_between_the_sizes_and_skip_plans_that_were_not_measured)
{
    cr_expect_str_eq(
        picked((const double[3][6]){{1, 1, 9, 9, 9, 9}, {0, 0, 3, 3, 6, 6}, {5, 5, 5, 5, 5, 4}}).text,
        "8K:auto:host,128K:ring:host,2M:direct:host");
    cr_expect_str_eq(
        picked((const double[3][6]){{2, 2, 2, 2, 2, 2}, {1, 0, 0, 0, 0, 0}, {3, 3, 3, 3, 3, 3}}).text,
        "2K:ring:host");
}

Test(tune, the_smallest_gain_gives_way_when_ranges_run_out)
{
    cr_expect_str_eq(
        picked((const double[3][6]){{9, 9, 9, 9, 9, 9}, {1, 5, 1, 5, 4, 5}, {5, 1, 5, 1, 5, 1}}).text,
        "2K:ring:host,8K:direct:host,32K:ring:host,2M:direct:host");
}

Test(tune, later_collectives_give_up_ranges_until_the_setting_fits)
{
    static struct scores scores[TUNED_COLLECTIVE_COUNT];
    int picks[TUNED_COLLECTIVE_COUNT][MOST_TUNED_SIZES];
    for (struct scores *each = scores; each < scores + TUNED_COLLECTIVE_COUNT; each++) {
        each->size_count = 4;
        each->candidate_count = 3;
        each->candidates[1] =
            (struct tuned_range){.algorithm = ALGORITHM_DIRECT, .route = ROUTE_MAPPED, .piece = 16 * KIB};
        each->candidates[2] =
            (struct tuned_range){.algorithm = ALGORITHM_DIRECT, .route = ROUTE_MIXED, .piece = 256 * KIB};
        for (int size = 0; size < each->size_count; size++) {
            each->sizes[size] = 64 * KIB << 2 * size;
            for (int candidate = 0; candidate < each->candidate_count; candidate++)
                each->seconds[candidate][size] = candidate == 0 ? 9 : candidate == 1 + size % 2 ? 1 : 5;
        }
    }
    struct tuning tuning = pick_tuning(scores, picks);
    cr_expect_lt(tuning.count, TUNED_COLLECTIVE_COUNT * TUNING_RANGES);
    cr_expect_eq(tuning.ranges[TUNING_RANGES - 1].collective, COLLECTIVE_ALL_REDUCE);
    cr_expect_eq(tuning.ranges[tuning.count - 1].collective, COLLECTIVE_REDUCE_SCATTER);
    cr_expect_eq(tuning_of(show(tuning).text).count, tuning.count);
}

/* The candidate whose time counts for the one of that name, in an all-reduce. */
static struct phrase timed_as(const struct contest *contest, const char *name, int size)
{
    const struct tuned_range *candidates = contest->scores->candidates;
    for (int index = 0; index < contest->scores->candidate_count; index++)
        if (strcmp(candidate_name(&candidates[index]).text, name) == 0 &&
            contest->timed_as[0][index][size] != NOT_SERVED)
            return candidate_name(&candidates[contest->timed_as[0][index][size]]);
    return (struct phrase){"none"};
}

Test(tune, plans_that_cannot_differ_are_timed_once)
{
    static struct contest contest;
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++)
        contest.scores[which] = (struct scores){.sizes = {4 * KIB, 16 * MIB}, .size_count = 2};
    candidates_list(&contest, 4, &four_gpus, &(struct settings){0});
    cr_expect_str_eq(timed_as(&contest, "oneshot over mapped", 0).text, "the default");
    cr_expect_str_eq(timed_as(&contest, "ring over mapped, pieces of 4.0 KiB", 0).text, "ring over mapped");
    cr_expect_str_eq(timed_as(&contest, "ring over mapped, pieces of 4.0 KiB", 1).text,
                     "ring over mapped, pieces of 4.0 KiB");
    cr_expect_str_eq(timed_as(&contest, "ring over mixed, pieces of 1.0 MiB", 1).text,
                     "ring over mixed, pieces of 1.0 MiB");
    cr_expect_str_eq(timed_as(&contest, "pairs over mapped", 1).text, "none");
}

Test(tune, the_command_prints_just_a_setting_that_the_library_takes)
{
    struct shell *shell =
        shell_expect("setting=$(SHMCCL_ALGO=ring shmccl tune --host -e 64K --time 100ms) && "
                     "echo \"$setting\" | cut -d = -f 1 && "
                     "env $setting shmccl bench --host -e 1M -n 1 | grep Out",
                     0, "SHMCCL_TUNE\n# Out of bounds values : 0 OK\n");
    cr_expect_not_null(strstr(shell->err, "All-reduce of 2 ranks on host buffers; 10 plans tried."), "%s",
                       shell->err);
    cr_expect_not_null(strstr(shell->err, "\nReduce-scatter of 2 ranks on host buffers; "), "%s", shell->err);
    shell_expect_error("shmccl tune -g 1", 2, "one rank has nothing to tune");
    shell_expect_error("shmccl tune -e 8", 2, "--maxbytes is 8 B, but it takes 1K to 1G");
}
