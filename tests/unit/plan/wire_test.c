/* How SHMCCL_WIRE changes a plan. */
#include "plan/planner.h"

#include <criterion/criterion.h>

static const struct fabric no_p2p = {.has_stream_waits = true};

static struct plan all_reduce(shmccl_dtype dtype, int size, const struct fabric *fabric,
                              struct settings settings)
{
    return plan_choose(&(struct signature){{COLLECTIVE_ALL_REDUCE, .dtype = dtype}, .count = 4 * MIB}, size,
                       fabric, &settings);
}

/* oneshot codes once and the others twice, so a choice by measured figures would change the bits. */
Test(wire, no_figures_change_how_often_a_sum_is_coded)
{
    for (uint32_t turn = 0; turn < 3 * 4 * FIGURE_COUNT; turn++) {
        int size = 2 + (int)(turn % 3);
        struct settings settings = {.wire = FORMAT_INT8, .link.figures = typical_figures};
        settings.link.figures.of[turn / 12] = (uint32_t[]){1, 300, 30000, 3000000}[turn / 3 % 4];
        struct plan plan = all_reduce(SHMCCL_FLOAT32, size, &no_p2p, settings);
        cr_assert(plan.format == FORMAT_INT8 && (plan.algorithm == ALGORITHM_ONESHOT) == (size == 2),
                  "turn %u", turn);
    }
}

Test(wire, nor_does_a_tuned_range_though_a_forced_algorithm_may)
{
    struct settings settings = {.wire = FORMAT_INT8, .tuning.count = 1};
    settings.tuning.ranges[0] = (struct tuned_range){.collective = COLLECTIVE_ALL_REDUCE,
                                                     .most_bytes = UINT64_MAX,
                                                     .algorithm = ALGORITHM_DIRECT,
                                                     .is_on_host = true};
    cr_assert_eq(all_reduce(SHMCCL_FLOAT32, 2, NULL, settings).algorithm, ALGORITHM_ONESHOT);
    settings.algorithm = ALGORITHM_DIRECT;
    cr_assert_eq(all_reduce(SHMCCL_FLOAT32, 2, NULL, settings).algorithm, ALGORITHM_DIRECT);
}

Test(wire, lossless_needs_a_kernel_that_reaches_host_memory_and_room_for_the_spill)
{
    const struct settings lossless = {.wire = FORMAT_LOSSLESS};
    struct fabric staged = {.is_staged = true}, cramped = no_p2p, unmapped = no_p2p;
    cramped.kernel_frame_bytes = 1024;
    unmapped.faults[ROUTE_MAPPED] = (struct phrase){"it corrupts data"};
    cr_assert_eq(all_reduce(SHMCCL_BFLOAT16, 4, &no_p2p, lossless).format, FORMAT_LOSSLESS);
    cr_assert_eq(all_reduce(SHMCCL_FLOAT32, 4, &no_p2p, lossless).format, FORMAT_EXACT);
    const struct fabric *others[4] = {NULL, &staged, &cramped, &unmapped};
    for (size_t index = 0; index < 4; index++) {
        cr_assert_eq(all_reduce(SHMCCL_BFLOAT16, 4, others[index], lossless).format, FORMAT_EXACT);
        cr_assert_eq(
            all_reduce(SHMCCL_BFLOAT16, 4, others[index], (struct settings){.wire = FORMAT_INT4}).format,
            FORMAT_INT4);
    }
}

Test(wire, one_rank_codes_nothing)
{
    cr_assert_eq(all_reduce(SHMCCL_FLOAT32, 1, NULL, (struct settings){.wire = FORMAT_INT8}).format,
                 FORMAT_EXACT);
}
