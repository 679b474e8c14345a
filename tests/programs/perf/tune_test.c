/* SHMCCL_TUNE, and the command that finds it. */
#include "plan/chunking.h"
#include "plan/planner.h"
#include "support/shell.h"
#include "tools/tune/pick.h"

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

Test(tune, a_malformed_or_unreachable_range_is_refused)
{
    static const char *const texts[] = {"ring",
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
    return show(pick_ranges(&scores, picks));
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

Test(tune, the_command_prints_just_a_setting_that_the_library_takes)
{
    struct shell *shell =
        shell_expect("setting=$(SHMCCL_ALGO=ring shmccl tune --host -e 64K --time 100ms) && "
                     "echo \"$setting\" | cut -d = -f 1 && "
                     "env $setting shmccl bench --host -e 1M -n 1 | grep Out",
                     0, "SHMCCL_TUNE\n# Out of bounds values : 0 OK\n");
    cr_expect_not_null(strstr(shell->err, "All-reduce of 2 ranks on host buffers; 10 plans tried."), "%s",
                       shell->err);
    shell_expect_error("shmccl tune -g 1", 2, "one rank has nothing to tune");
    shell_expect_error("shmccl tune -e 8", 2, "--maxbytes is 8 B, but it takes 1K to 1G");
}
