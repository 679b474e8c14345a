/* A sender passes rounds of data through one slot in host memory to a receiver, which hands the slot back.
 * The right protocols must never fail, and each with one ordering missing must be caught. */
#include <string.h>

#include "fixture.h"

TestSuite(litmus, .timeout = 120);

enum {
    SEEDS = 40,
    ROUNDS = 8
};

/* Only the first thread signals and waits. It signals by storing `%r0` at `%rd1`, and waits by loading the
 * word at `%rd2` into `%r1` until that reaches `%r0`. */
typedef struct {
    const char *before_signal, *signal, *wait, *after_wait;
    const char *store, *load; /* the modifiers of the data's accesses */
    uint32_t threads;
} protocol;

#define RELEASE "st.release.sys.u32 [%rd1], %r0;"
#define RELAXED_STORE "st.relaxed.sys.u32 [%rd1], %r0;"
#define POLL(load) "spin: " load ".u32 %r1, [%rd2]; setp.lt.u32 %p1, %r1, %r0; @%p1 bra spin;"
#define ACQUIRE POLL("ld.acquire.sys")
#define RELAXED_POLL POLL("ld.relaxed.sys")
#define BARRIER "bar.sync 0;"
#define WARP_BARRIER "bar.warp.sync -1;"

static ptx_grid *start_side(const protocol *rules, bool sends)
{
    char *signal = g_strdup_printf("%s { @%%p0 bra skip; %s skip: }", rules->before_signal, rules->signal);
    char *wait = g_strdup_printf("{ @%%p0 bra skip; %s skip: } %s", rules->wait, rules->after_wait);
    char *round = sends ? g_strdup_printf("st%s.u32 [%%rd0+256], %%r0; %s %s", rules->store, signal, wait)
                        : g_strdup_printf("%s ld%s.u32 %%r2, [%%rd0+256]; setp.ne.u32 %%p2, %%r2, %%r0;"
                                          "@%%p2 st.u32 [%%device], 1; %s",
                                          wait, rules->load, signal);
    ptx_kernel *kernel = fixture_kernel(
        "setp.ne.u32 %%p0, %%thread, 0; mad.wide.u32 %%rd0, %%thread, 4, %%host; mov.u32 %%r0, 1;"
        "add.u64 %%rd1, %%host, %d; add.u64 %%rd2, %%host, %d;"
        "again: %s add.u32 %%r0, %%r0, 1; setp.le.u32 %%p3, %%r0, %d; @%%p3 bra again;",
        sends ? 0 : 128, sends ? 128 : 0, round, ROUNDS);
    g_free(round);
    g_free(wait);
    g_free(signal);
    return fixture_start(kernel, 1, rules->threads, NULL);
}

/* Like two processes on one core: each runs until it polls and would yield the CPU. */
static void run_together(ptx_grid *first, ptx_grid *second)
{
    ptx_grid *grids[] = {first, second};
    for (int turn = 0; grids[0] || grids[1]; turn++) {
        cr_assert_lt(turn, 100000, "the grids wait for each other");
        ptx_run_result result = grids[turn % 2] ? fixture_advance(grids[turn % 2]) : PTX_RUN_POLLING;
        cr_assert_neq(result, PTX_RUN_FAULT, "%s", fixture.fault.message);
        if (result == PTX_RUN_DONE)
            ptx_grid_free(g_steal_pointer(&grids[turn % 2]));
    }
}

static int failing_seeds(protocol rules)
{
    int failures = 0;
    for (fixture.launch.seed = 0; fixture.launch.seed < SEEDS; fixture.launch.seed++) {
        memset(fixture.host, 0, 4096);
        fixture.device[0] = 0;
        run_together(start_side(&rules, true), start_side(&rules, false));
        failures += (int)fixture.device[0];
    }
    return failures;
}

static void expect_right(protocol rules)
{
    cr_expect_eq(failing_seeds(rules), 0, "%s | %s", rules.signal, rules.wait);
}

static void expect_caught(protocol rules)
{
    int failures = failing_seeds(rules);
    cr_expect_geq(failures, SEEDS / 3, "only %d seeds catch %s | %s", failures, rules.signal, rules.wait);
}

Test(litmus, release_and_acquire_between_barriers_are_right)
{
    expect_right((protocol){BARRIER, RELEASE, ACQUIRE, BARRIER, "", "", 128});
    expect_right((protocol){WARP_BARRIER, RELEASE, ACQUIRE, WARP_BARRIER, "", "", 32});
    expect_right((protocol){"", RELEASE, ACQUIRE, "", "", "", 1});
}

Test(litmus, relaxed_flags_with_fences_are_right)
{
    expect_right((protocol){BARRIER, "fence.acq_rel.sys;" RELAXED_STORE, RELAXED_POLL "membar.sys;", BARRIER,
                            "", "", 128});
    expect_right(
        (protocol){"membar.sys;" BARRIER, RELAXED_STORE, RELAXED_POLL, BARRIER "membar.sys;", "", "", 128});
    expect_right((protocol){BARRIER, RELEASE, ACQUIRE, BARRIER, ".volatile", ".volatile", 128});
}

Test(litmus, a_missing_release_is_caught)
{
    expect_caught((protocol){BARRIER, RELAXED_STORE, ACQUIRE, BARRIER, "", "", 128});
    expect_caught((protocol){BARRIER, RELAXED_STORE "membar.sys;", ACQUIRE, BARRIER, "", "", 128});
}

Test(litmus, a_missing_acquire_is_caught_even_after_an_earlier_fence)
{
    expect_caught((protocol){BARRIER, RELEASE, RELAXED_POLL, BARRIER, "", "", 128});
    expect_caught((protocol){BARRIER, RELEASE, "membar.sys;" RELAXED_POLL, BARRIER, "", "", 128});
}

Test(litmus, a_missing_barrier_before_the_release_is_caught)
{
    expect_caught((protocol){"", RELEASE, ACQUIRE, BARRIER, "", "", 128});
    expect_caught((protocol){"", RELEASE, ACQUIRE, BARRIER, "", "", 32});
    expect_caught((protocol){WARP_BARRIER, RELEASE, ACQUIRE, BARRIER, "", "", 64});
}

Test(litmus, a_missing_barrier_after_the_acquire_is_caught)
{
    expect_caught((protocol){BARRIER, RELEASE, ACQUIRE, "", "", "", 128});
    expect_caught((protocol){BARRIER, RELEASE, ACQUIRE, WARP_BARRIER, "", "", 64});
}

Test(litmus, device_scope_serves_the_devices_own_memory_alone)
{
    protocol narrow_release = {BARRIER, "st.release.gpu.u32 [%rd1], %r0;", ACQUIRE, BARRIER, "", "", 64};
    protocol narrow_acquire = {BARRIER, RELEASE, POLL("ld.acquire.gpu"), BARRIER, "", "", 64};
    expect_caught(narrow_release);
    expect_caught(narrow_acquire);
    fixture.host_flags = PTX_MEMORY_SHARED;
    expect_right(narrow_release);
    expect_right(narrow_acquire);
    expect_caught((protocol){BARRIER, RELAXED_STORE, ACQUIRE, BARRIER, "", "", 64});
}

Test(litmus, a_non_coherent_load_is_caught)
{
    expect_caught((protocol){BARRIER, RELEASE, ACQUIRE, BARRIER, "", ".global.nc", 64});
}

Test(litmus, volatile_data_is_not_ordered_by_a_volatile_flag)
{
    expect_caught((protocol){BARRIER, RELAXED_STORE, RELAXED_POLL, BARRIER, ".volatile", ".volatile", 128});
}

/* Counts the runs in which a word that was written before a flag beside it reads as old after the flag. */
static int stale_neighbours(const char *wait)
{
    int stale = 0;
    for (fixture.launch.seed = 0; fixture.launch.seed < SEEDS; fixture.launch.seed++) {
        fixture.host[0] = fixture.host[1] = 0;
        ptx_grid *grid =
            fixture_start(fixture_kernel("mov.u64 %%rd2, %%host; mov.u32 %%r0, 1; %s"
                                         "ld.relaxed.sys.u32 %%r2, [%%host+4]; st.u32 [%%device], %%r2;",
                                         wait),
                          1, 1, NULL);
        cr_assert_eq(fixture_advance(grid), PTX_RUN_POLLING);
        fixture.host[0] = fixture.host[1] = 1;
        cr_assert_eq(fixture_finish(grid), PTX_FAULT_NONE);
        stale += fixture.device[0] == 0;
    }
    return stale;
}

Test(litmus, a_relaxed_load_is_stale_without_an_acquire)
{
    cr_assert_eq(stale_neighbours(RELAXED_POLL), SEEDS);
    cr_assert_eq(stale_neighbours(ACQUIRE), 0);
    cr_assert_eq(stale_neighbours(RELAXED_POLL "membar.sys;"), 0);
}

/* Thread 0 does `first` to a shared word, and thread 1 does `second`. */
static ptx_fault_kind share_word(const char *first, const char *between, const char *second)
{
    return fixture_finish(
        fixture_start(fixture_kernel(".shared .u32 word; setp.eq.u32 %%p0, %%thread, 0;"
                                     "setp.eq.u32 %%p1, %%thread, 1; @%%p0 %s; %s @%%p1 %s;",
                                     first, between, second),
                      1, 2, NULL));
}

Test(litmus, a_race_in_shared_memory_is_caught_even_between_lanes_in_step)
{
    const char *load = "ld.shared.u32 %r0, [word]", *store = "st.shared.u8 [word+1], 1";
    cr_expect_eq(share_word(store, "", load), PTX_FAULT_RACE);
    cr_expect_eq(share_word(load, "", store), PTX_FAULT_RACE);
    cr_expect_eq(share_word(store, "", store), PTX_FAULT_RACE);
    cr_expect_eq(share_word(load, "", load), PTX_FAULT_NONE);
    cr_expect_eq(share_word(store, "", "st.shared.u8 [word], 1"), PTX_FAULT_NONE);
    cr_expect_eq(share_word(store, BARRIER, load), PTX_FAULT_NONE);
    cr_expect_eq(share_word(load, WARP_BARRIER, store), PTX_FAULT_NONE);
}

Test(litmus, without_the_model_a_missing_fence_goes_unseen)
{
    fixture.launch.strong_memory = true;
    expect_right((protocol){BARRIER, RELAXED_STORE, RELAXED_POLL, BARRIER, "", "", 128});
}

/* Counts the slices after which the halves of a word, which are always written alike, differ. */
static int torn_reads(const char *store)
{
    ptx_grid *grid =
        fixture_start(fixture_kernel("mov.u32 %%r0, 0; again: add.u32 %%r0, %%r0, 1; %s nanosleep.u32 1;"
                                     "setp.lt.u32 %%p0, %%r0, 200; @%%p0 bra again;",
                                     store),
                      1, 1, NULL);
    int torn = 0;
    while (ptx_grid_run(grid, PTX_DEFAULT_BUDGET, &fixture.fault) != PTX_RUN_DONE)
        torn += fixture.host[0] != fixture.host[1];
    ptx_grid_free(grid);
    cr_assert(fixture.host[0] == 200 && fixture.host[1] == 200);
    return torn;
}

Test(litmus, a_vector_tears_and_a_scalar_does_not)
{
    cr_assert_gt(torn_reads("st.volatile.v2.u32 [%host], {%r0, %r0};"), 0);
    cr_assert_eq(torn_reads("mov.b64 %rd0, {%r0, %r0}; st.volatile.u64 [%host], %rd0;"), 0);
}

Test(litmus, a_thread_sees_its_own_stores_whatever_their_kind)
{
    for (fixture.launch.seed = 0; fixture.launch.seed < SEEDS; fixture.launch.seed++) {
        fixture.host[0] = 0x11111111;
        fixture_run(
            1, 1,
            "st.u8 [%host+1], 0x22; ld.u32 %r0, [%host]; ld.volatile.u32 %r1, [%host];"
            "st.u32 [%host], 3; st.volatile.u32 [%host], 4; ld.u32 %r2, [%host];"
            "st.u32 [%host], 5; atom.add.u32 %r3, [%host], 1; st.v4.u32 [%device], {%r0, %r1, %r2, %r3};");
        cr_assert_arr_eq(fixture.device, ((uint32_t[]){0x11112211, 0x11112211, 4, 5}), 16);
        cr_assert_eq(fixture.host[0], 6);
    }
}
