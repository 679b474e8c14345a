/* Ranks that share a GPU, and ranks that know the GPUs by different numbers. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"

#include <stdio.h>
#include <stdlib.h>

static void share_one_gpu(const char *sharing, bool as_threads)
{
    char settings[64], words[64];
    snprintf(settings, sizeof settings, SMALL_CHUNKS " log=info shared_gpu=%s", sharing);
    struct team team = {.size = 3, .settings = settings, .as_threads = as_threads, .gpu_limit = 1};
    for (int route = 0; route < ROUTES; route++) {
        const char *algorithm = algorithm_name((route + as_threads) % algorithm_count());
        snprintf(words, sizeof words, "%s over %s", algorithm, routes[route]);
        expect_plan(run_plan(algorithm, routes[route], team, check_each_collective, NULL), "all_reduce",
                    words);
    }
    snprintf(settings, sizeof settings, "shared_gpu=%s", sharing);
    run_plan("auto", "auto", team, check_each_collective, NULL);
}

GPU_TEST(sharing, processes_on_one_gpu_are_right_when_gated, "1x4090")
{
    share_one_gpu("gated", false);
}

GPU_TEST(sharing, threads_on_one_gpu_are_right_when_gated, "1x4090")
{
    share_one_gpu("gated", true);
}

GPU_TEST(sharing, processes_on_one_gpu_are_right_when_spinning, "1x4090")
{
    share_one_gpu("spin", false);
}

GPU_TEST(sharing, threads_on_one_gpu_are_right_when_spinning, "1x4090")
{
    if (!box_excuses(ONE_QUEUE, "a spinning kernel holds the queue that its peer's kernel is in"))
        share_one_gpu("spin", true);
}

/* A kernel that waited for another rank's would never see that one start. */
SIMULATED_TEST(sharing, gated_threads_finish_where_only_one_kernel_runs_at_a_time,
               "1x4090 --set queues=1 --set resident_blocks=1")
{
    share_one_gpu("gated", true);
}

static void show_gpus(const char *ordinals)
{
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    setenv("CUDA_VISIBLE_DEVICES", ordinals, 1);
}

static void show_only_own_gpu(struct rank *rank)
{
    char ordinal[16];
    snprintf(ordinal, sizeof ordinal, "%d", rank->index);
    show_gpus(ordinal);
}

/* Ranks that are taken to share a GPU are gated, and could not capture. */
static void works_as_on_separate_gpus(struct rank *rank)
{
    CHECK(shmccl_device_count() == 1 && shmccl_comm_device(rank->comm) == 0, "it sees other GPUs");
    check_each_collective(rank);
    check_replays(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 301});
}

SIMULATED_TEST(sharing, gpus_that_are_each_device_0_are_told_apart, "4x3090-p2p")
{
    struct team team = {.size = 3, .settings = SMALL_CHUNKS, .before = show_only_own_gpu};
    run_on_asynchronous_routes(team, works_as_on_separate_gpus, NULL);
}

static void number_the_first_gpu_as_the_rank(struct rank *rank)
{
    show_gpus(rank->index ? "1,0" : "0,1");
}

SIMULATED_TEST(sharing, one_gpu_under_two_numbers_is_known_to_be_shared, "2x4090")
{
    struct team team = {.size = 2, .before = number_the_first_gpu_as_the_rank};
    run_plan("auto", "auto", team, check_capture_is_refused, NULL);
}
