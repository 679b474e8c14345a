/*
 * Tests that need GPUs. Such a test starts itself again under gpusim, and passes if that run does.
 *
 *     GPU_TEST(all_reduce, sums, "2x4090")
 *     {
 *         ranks_run((struct team){.size = 2, .on_gpu = true}, sums, NULL);
 *     }
 *
 * The box is gpusim's --box, and may be followed by further options of gpusim, with blanks between. Setting
 * TEST_SIMULATED=1 leaves a machine's real GPUs alone. So does TEST_MODE, whose words, such as "queues=1
 * seed=7", are options for every box. Those in capitals are variables of the environment.
 *
 * With TEST_SIMULATED=0 a GPU_TEST takes the GPUs that CUDA shows, and fails if there are none. With
 * TEST_LIST_GPU_TESTS set, the program prints "suite/name" for each GPU_TEST and runs nothing.
 */
#pragma once

#include <criterion/criterion.h>
#include <stdbool.h>

/* Runs on real GPUs where there are any, however many, and otherwise on the box. */
#define GPU_TEST(suite, name, box) BOX_TEST(suite, name, box, true)
/* Needs this very box, and so is always simulated. */
#define SIMULATED_TEST(suite, name, box) BOX_TEST(suite, name, box, false)

/* Whether the test runs in the simulator, on the box that it names. */
bool box_is_simulated(void);
/* Whether kernels are interpreted, and so slow: in that case, or when gpusim runs the whole program. */
bool box_is_slow(void);

/*
 * Whether TEST_MODE has this option, with this value if one is given. The test then leaves out what cannot
 * hold in that mode, and if the rest passes, it counts as skipped for this reason.
 */
bool box_excuses(const char *option, const char *reason);

/* Skips the test, also from within its simulated run. */
void box_skip(const char *reason);

#define BLOCKING_LAUNCHES "CUDA_LAUNCH_BLOCKING=1"
#define ONE_BLOCK "resident_blocks=1"
#define ONE_QUEUE "queues=1"
#define SHORT_QUEUES "queue_depth"
#define WATCHDOGS "display"

/* For a test that counts kernel launches. */
static inline bool box_excuses_extra_launches(void)
{
    const char *reason = "a call waits for its peers between launches";
    return box_excuses(BLOCKING_LAUNCHES, reason) || box_excuses(WATCHDOGS, reason);
}

/* For a test that needs a call to return before the peers have made theirs. */
static inline bool box_excuses_blocking(void)
{
    return box_excuses(BLOCKING_LAUNCHES, "every launch blocks") ||
           box_excuses(SHORT_QUEUES, "a call blocks while its queue is full");
}

/* For a test that groups messages on one rank and issues their other ends one by one. */
static inline bool box_excuses_unlike_groups(void)
{
    return box_excuses(ONE_BLOCK, "all blocks of the group's kernel must run at once");
}

/* For a test in which two ranks have two calls in flight, issued in opposite orders. */
static inline bool box_excuses_concurrency(void)
{
    return box_excuses(ONE_QUEUE, "two kernels of one GPU must run at once");
}

void box_run(const char *box, bool takes_real_gpus, void (*test)(void));

#define TAKES_REAL_GPUS "takes real GPUs"

#define BOX_TEST(suite, name, box, takes_real_gpus)                              \
    static void suite##_##name##_in_box(void);                                   \
    Test(suite, name, .description = (takes_real_gpus) ? TAKES_REAL_GPUS : NULL) \
    {                                                                            \
        box_run(box, takes_real_gpus, suite##_##name##_in_box);                  \
    }                                                                            \
    static void suite##_##name##_in_box(void)
