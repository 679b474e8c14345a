/*
 * Tests that need GPUs. Such a test starts itself again under gpusim, and passes if that run does.
 *
 *     GPU_TEST(all_reduce, sums, "2x4090")
 *     {
 *         ranks_run((struct team){.size = 2, .on_gpu = true}, sums, NULL);
 *     }
 *
 * The box is gpusim's --box, and may be followed by further options of gpusim, with blanks between. Setting
 * TEST_SIMULATED=1 leaves a machine's real GPUs alone.
 */
#ifndef SHMCCL_TESTS_BOX_H
#define SHMCCL_TESTS_BOX_H

#include <criterion/criterion.h>
#include <stdbool.h>

/* Runs on real GPUs where there are any, however many, and otherwise on the box. */
#define GPU_TEST(suite, name, box) BOX_TEST(suite, name, box, true)
/* Needs this very box, and so is always simulated. */
#define SIMULATED_TEST(suite, name, box) BOX_TEST(suite, name, box, false)

bool box_is_simulated(void);

void box_run(const char *box, bool takes_real_gpus, void (*test)(void));

#define BOX_TEST(suite, name, box, takes_real_gpus)             \
    static void suite##_##name##_in_box(void);                  \
    Test(suite, name)                                           \
    {                                                           \
        box_run(box, takes_real_gpus, suite##_##name##_in_box); \
    }                                                           \
    static void suite##_##name##_in_box(void)

#endif
