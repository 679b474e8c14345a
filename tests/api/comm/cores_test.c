/* Ranks that wait for long, or are short of cores. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/injected_fault.h"

#include <criterion/criterion.h>
#include <sched.h>

static double cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static void wait_idly(struct rank *rank)
{
    const double seconds = at_full_size() ? 10 : 3;
    double before = cpu_seconds();
    clock_sleep(rank->index == 0 ? seconds : 0);
    CHECK_OK(shmccl_barrier(rank->comm));
    double share = (cpu_seconds() - before) / seconds;
    CHECK(share < 0.02, "the wait took %.1f%% of a core", 100 * share);
}

Test(processes, a_long_barrier_takes_under_2_percent_of_a_core)
{
    ranks_run((struct team){.size = 3}, wait_idly, NULL);
}

static void take_the_first_core(struct rank *rank)
{
    cpu_set_t cores;
    CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0, "rank %d cannot read its cores", rank->index);
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > 1; core--)
        CPU_CLR(core, &cores);
    CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0, "rank %d cannot be bound", rank->index);
}

static void make_many_calls(struct rank *rank)
{
    for (int call = 0; call < 500; call++)
        CHECK_OK(try_sum(rank, rank->comm, call % 10 ? 8 : 256 * KIB));
}

Test(processes, eight_ranks_on_one_core_make_steady_progress)
{
    ranks_run((struct team){8, "timeout=10", .before = take_the_first_core}, make_many_calls, NULL);
}
