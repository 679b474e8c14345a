/* With no setting at all, the ranks agree on a route that the box has. */
#include "api/common/cases.h"

#include <stdlib.h>

/* The broadcast is small enough for one kernel, and the all-reduce large enough for the copy engines. */
static void small_and_large(struct rank *rank)
{
    check_call(rank, (struct call){BROADCAST, SHMCCL_INT64, .count = 3001});
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 600001});
}

static void expect_routes(int size, const char *settings, const char *small, const char *large)
{
    const struct outcome *outcome =
        ranks_run((struct team){.size = size, .settings = settings, .on_gpu = true}, small_and_large, NULL);
    expect_plan(outcome, "broadcast", small);
    expect_plan(outcome, "all_reduce", large);
}

SIMULATED_TEST(fallback, is_not_taken_where_p2p_works, "4x3090-p2p")
{
    expect_routes(3, "log=info", "over p2p", "ring over p2p");
}

SIMULATED_TEST(fallback, is_taken_when_p2p_is_switched_off, "4x3090-p2p")
{
    expect_routes(2, "log=info p2p=off", "over mapped", "over memcpy");
}

SIMULATED_TEST(fallback, is_taken_without_p2p, "4x4090")
{
    expect_routes(3, "log=info", "over mapped", "direct over memcpy");
}

SIMULATED_TEST(fallback, is_taken_without_p2p_even_if_that_is_asked_for, "2x4090")
{
    expect_routes(2, "log=info route=p2p", "over mapped", "over memcpy");
}

SIMULATED_TEST(fallback, is_taken_when_ipc_cannot_export, "4x3090-p2p --set ipc_export=off")
{
    expect_routes(2, "log=info", "over mapped", "over memcpy");
}

SIMULATED_TEST(fallback, is_taken_when_ipc_cannot_open, "4x3090-p2p --set ipc_open=off")
{
    expect_routes(2, "log=info", "over mapped", "over memcpy");
}

SIMULATED_TEST(fallback, uses_kernels_without_stream_operations, "2x4090 --set stream_operations=off")
{
    expect_routes(2, "log=info", "over mapped", "over mapped");
}

SIMULATED_TEST(fallback, serves_every_forced_route_with_neither_ipc_nor_stream_operations, "2x4090-wsl")
{
    for (int size = 2; size <= 3; size++)
        run_on_every_route("auto", (struct team){.size = size, .settings = SMALL_CHUNKS},
                           check_each_collective, NULL);
}

static void break_ipc_on_one_rank(struct rank *rank)
{
    if (rank->index == 1)
        setenv("GPUSIM_SET", "ipc_open=off", 1);
}

SIMULATED_TEST(fallback, is_taken_by_all_when_one_rank_lacks_ipc, "4x3090-p2p")
{
    struct team team = {.size = 3, .settings = "log=info", .before = break_ipc_on_one_rank};
    expect_plan(run_plan("auto", "auto", team, small_and_large, NULL), "all_reduce", "over memcpy");
}
