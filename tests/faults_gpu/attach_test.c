/* Each of the library's own allocations and system calls in an attach fails in turn. */
#include "faults/injection.h"
#include "gpu/search.h"
#include "support/box.h"

static struct injection injection;

/* Each step begins where the one before has been cleared away. */
static void arm(int step)
{
    static int blocks;
    CHECK(step == 1 || injection_blocks() == blocks, "step %d, %s: %d blocks leaked", step - 1,
          injection.struck, injection_blocks() - blocks);
    blocks = injection_blocks();
    injection = (struct injection){.step = step - 1};
    injection_begin(&injection);
}

static bool disarm(int step)
{
    (void)step;
    injection_end();
    return injection.struck != NULL;
}

/* It reads the topology and reserves the staging. */
SIMULATED_TEST(attach, each_call_that_fails_in_the_first_rank_is_reported_with_no_leak, "4x3090-p2p")
{
    cr_assert_geq(search_faults((struct fault){0, arm, .disarm = disarm}, attempt_attach, "auto"), 20);
}

SIMULATED_TEST(attach, each_call_that_fails_in_the_last_rank_is_reported_with_no_leak, "4x3090-p2p")
{
    cr_assert_geq(search_faults((struct fault){1, arm, .disarm = disarm}, attempt_attach, "auto"), 20);
}
