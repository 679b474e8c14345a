/* Each of the library's own allocations and system calls in an attach fails in turn. */
#include "api/faults/injection.h"
#include "api/gpu/fault_sweep.h"
#include "support/box.h"

static struct injection injection;

static void arm(int step)
{
    injection = (struct injection){.step = step - 1};
    injection_begin(&injection);
}

static bool disarm(int step)
{
    (void)step;
    injection_end();
    return injection.injected_in != NULL;
}

/* On both ranks, each step must begin with as many blocks as the first. */
static shmccl_status attempt(struct rank *rank, int step)
{
    static int blocks;
    blocks = step == 1 ? injection_allocation_count() : blocks;
    CHECK(injection_allocation_count() == blocks, "step %d leaked %d blocks", step - 1,
          injection_allocation_count() - blocks);
    return attempt_attach(rank, step);
}

/* Attach reads the topology and reserves the staging memory, so at least 20 of its faults reach the peer. */
SIMULATED_TEST(attach, each_call_that_fails_in_the_first_rank_is_reported_with_no_leak, "4x3090-p2p")
{
    cr_assert_geq(sweep_faults((struct fault){0, arm, .disarm = disarm}, attempt, "auto"), 20);
}

SIMULATED_TEST(attach, each_call_that_fails_in_the_last_rank_is_reported_with_no_leak, "4x3090-p2p")
{
    cr_assert_geq(sweep_faults((struct fault){1, arm, .disarm = disarm}, attempt, "auto"), 20);
}
