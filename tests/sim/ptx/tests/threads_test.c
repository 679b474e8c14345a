/* Divergence, barriers, warp collectives, and the order in which threads run. */
#include "fixture.h"

TestSuite(threads, .timeout = 60);

enum {
    SEEDS = 20
};

Test(threads, each_thread_of_a_three_dimensional_grid_runs_once)
{
    fixture.launch = (ptx_launch){.grid = {0, 3, 2}, .block = {0, 3, 5}};
    fixture_run(
        4, 7,
        "mov.u32 %r0, %ctaid.z; mad.lo.u32 %r0, %r0, 3, 0; mov.u32 %r1, %ctaid.y; add.u32 %r0, %r0, %r1;"
        "mov.u32 %r1, %nctaid.x; mad.lo.u32 %r0, %r0, %r1, %block;"
        "mov.u32 %r1, %tid.z; mad.lo.u32 %r0, %r0, 5, %r1; mov.u32 %r1, %tid.y; mov.u32 %r2, %ntid.y;"
        "mad.lo.u32 %r0, %r0, %r2, %r1; mad.wide.u32 %rd0, %r0, 28, %mine; red.add.u32 [%rd0], 1;");
    for (int i = 0; i < 3000; i++)
        cr_assert_eq(fixture.device[i], i < 24 * 105, "word %d", i);
}

Test(threads, lanes_keep_their_values_through_loops_of_different_lengths)
{
    fixture_run(1, 70,
                "add.u32 %r0, %thread, 1; mov.u32 %r1, 0; mul.lo.u32 %r5, %thread, 1000;"
                "again: setp.eq.u32 %p0, %r0, 1; @%p0 bra done; add.u32 %r1, %r1, 1;"
                "and.b32 %r2, %r0, 1; setp.eq.u32 %p1, %r2, 1; @%p1 bra odd; shr.u32 %r0, %r0, 1; bra again;"
                "done: add.u32 %r3, %r1, %r5; st.u32 [%mine], %r3; ret;"
                "odd: mad.lo.u32 %r4, %r0, 3, 1; mov.u32 %r0, %r4; bra again;");
    for (uint32_t thread = 0; thread < 70; thread++) {
        uint32_t steps = 0;
        for (uint32_t n = thread + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2)
            steps++;
        cr_assert_eq(fixture.device[thread], 1000 * thread + steps);
    }
}

Test(threads, a_switch_table_sends_each_lane_its_own_way)
{
    fixture_run(1, 32,
                "rem.u32 %r0, %thread, 3; table: .branchtargets a, b, c; brx.idx %r0, table;"
                "c: st.u32 [%mine], 12; ret; a: st.u32 [%mine], 10; ret; b: st.u32 [%mine], 11;");
    for (uint32_t thread = 0; thread < 32; thread++)
        cr_assert_eq(fixture.device[thread], 10 + thread % 3);
}

Test(threads, inner_braces_have_their_own_registers_and_labels)
{
    fixture_run(1, 1,
                "mov.u32 %r1, 5; { .reg .b32 %r1; mov.u32 %r1, 6; bra out; trap; out: }"
                "{ bra out; trap; out: add.u32 %r1, %r1, 10; } st.u32 [%mine], %r1;");
    cr_assert_eq(fixture.device[0], 15);
}

/* Each thread waits for the one after it, so the last lane must run while all the others spin. */
Test(threads, lanes_of_one_warp_make_progress_while_others_spin)
{
    fixture.device[64] = 1;
    fixture_run(1, 64,
                "spin: ld.volatile.u32 %r0, [%mine+4]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;"
                "add.u32 %r0, %r0, 1; st.volatile.u32 [%mine], %r0;");
    cr_assert_eq(fixture.device[0], 65);
}

Test(threads, a_spin_that_does_not_look_like_one_still_lets_other_lanes_run)
{
    fixture_run(1, 2,
                "setp.eq.u32 %p0, %thread, 1; @%p0 bra set;"
                "spin: red.add.u32 [%device+8], 1; ld.volatile.u32 %r0, [%device+4]; setp.eq.u32 %p0, %r0, 0;"
                "@%p0 bra spin; set: st.volatile.u32 [%mine], 9;");
    cr_assert_eq(fixture.device[0], 9);
}

Test(threads, a_lock_admits_one_thread_at_a_time)
{
    fixture_run(3, 64,
                "try: atom.acquire.gpu.cas.b32 %r0, [%device], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra try;"
                "ld.u32 %r1, [%device+4]; nanosleep.u32 1; add.u32 %r1, %r1, 1; st.u32 [%device+4], %r1;"
                "st.release.gpu.u32 [%device], 0;");
    cr_assert_eq(fixture.device[1], 3 * 64);
}

static int seeds_that_reverse_correctly(const char *barrier)
{
    ptx_kernel *kernel =
        fixture_kernel(".shared .b32 words[64]; mov.u32 %%r0, words; mad.lo.u32 %%r1, %%thread, 4, %%r0;"
                       "st.shared.u32 [%%r1], %%thread; %s mad.lo.s32 %%r1, %%thread, -4, %%r0;"
                       "ld.shared.u32 %%r2, [%%r1+252]; st.u32 [%%mine], %%r2;",
                       barrier);
    int correct = 0;
    for (fixture.launch.seed = 0; fixture.launch.seed < SEEDS; fixture.launch.seed++) {
        cr_assert_eq(fixture_finish(fixture_start(kernel, 1, 64, NULL)), PTX_FAULT_NONE, "%s",
                     fixture.fault.message);
        correct += fixture.device[0] == 63 && fixture.device[63] == 0;
    }
    return correct;
}

Test(threads, shared_memory_needs_a_barrier)
{
    cr_assert_eq(seeds_that_reverse_correctly("bar.sync 0;"), SEEDS);
    fixture.launch.strong_memory = true; /* or the race would be a fault */
    cr_assert_lt(seeds_that_reverse_correctly(""), SEEDS / 2);
}

static uint32_t last_writer(uint64_t seed, uint32_t blocks, uint32_t threads)
{
    fixture.launch.seed = seed;
    fixture_run(blocks, threads, "add.u32 %r0, %thread, %block; st.u32 [%device], %r0;");
    return fixture.device[0];
}

Test(threads, the_seed_decides_the_order_of_warps_and_of_blocks)
{
    bool warps_differ = false;
    bool blocks_differ = false;
    for (uint64_t seed = 1; seed < SEEDS; seed++) {
        cr_assert_eq(last_writer(seed, 8, 256), last_writer(seed, 8, 256));
        warps_differ |= last_writer(seed, 1, 256) != last_writer(0, 1, 256);
        blocks_differ |= last_writer(seed, 8, 1) != last_writer(0, 8, 1);
    }
    cr_assert(warps_differ && blocks_differ);
}

Test(threads, barrier_reductions_count_the_threads_that_still_live)
{
    fixture_run(1, 100,
                "setp.ge.u32 %p0, %thread, 50; @%p0 exit; setp.lt.u32 %p1, %thread, 40;"
                "bar.red.popc.u32 %r0, 0, %p1; bar.red.and.pred %p2, 0, %p1; bar.red.or.pred %p3, 0, !%p1;"
                "bar.red.and.pred %p4, 0, !%p0;"
                "@%p2 add.u32 %r0, %r0, 100; @%p3 add.u32 %r0, %r0, 200; @%p4 add.u32 %r0, %r0, 400;"
                "st.u32 [%mine], %r0;");
    for (int thread = 0; thread < 100; thread++)
        cr_assert_eq(fixture.device[thread], thread < 50 ? 640 : 0);
}

Test(threads, a_counted_barrier_joins_a_producer_and_a_consumer_alone)
{
    for (fixture.launch.seed = 0; fixture.launch.seed < SEEDS; fixture.launch.seed++) {
        fixture.device[0] = fixture.device[32] = 0;
        fixture_run(
            1, 96,
            "mov.u32 %r0, %warpid; setp.eq.u32 %p0, %r0, 1; setp.eq.u32 %p1, %r0, 0;"
            "@%p0 st.u32 [%mine], 7; @%p0 bar.arrive 1, 64;"
            "@%p1 bar.sync 1, 64; @%p1 ld.u32 %r1, [%mine+128]; @%p1 st.u32 [%mine], %r1; bar.sync 0;");
        cr_assert_eq(fixture.device[0], 7);
    }
}

Test(threads, shuffles_stay_within_their_segments)
{
    fixture_run(1, 32,
                "shfl.sync.down.b32 %r0|%p0, %thread, 3, 0x181f, -1; @!%p0 add.u32 %r0, %r0, 100;"
                "shfl.sync.up.b32 %r1, %thread, 2, 0x1000, -1; shfl.sync.bfly.b32 %r2, %thread, 5, 31, -1;"
                "shfl.sync.idx.b32 %r3, %thread, 9, 0x181f, -1;"
                "mad.wide.u32 %rd0, %thread, 16, %device; st.v4.u32 [%rd0], {%r0, %r1, %r2, %r3};");
    for (uint32_t lane = 0; lane < 32; lane++) {
        cr_assert_eq(fixture.device[4 * lane], lane % 8 < 5 ? lane + 3 : lane + 100);
        cr_assert_eq(fixture.device[4 * lane + 1], lane % 16 >= 2 ? lane - 2 : lane);
        cr_assert_eq(fixture.device[4 * lane + 2], lane ^ 5);
        cr_assert_eq(fixture.device[4 * lane + 3], lane / 8 * 8 + 1);
    }
}

Test(threads, votes_gather_lanes_from_both_sides_of_a_branch)
{
    fixture_run(
        1, 24,
        "setp.lt.u32 %p0, %thread, 4; and.b32 %r1, %thread, 1; setp.eq.u32 %p1, %r1, 1;"
        "@%p0 vote.sync.ballot.b32 %r0, %p1, -1; @!%p0 vote.sync.ballot.b32 %r0, !%p1, -1;"
        "vote.sync.all.pred %p2, %p0, -1; vote.sync.any.pred %p3, %p0, -1; vote.sync.uni.pred %p4, %p2, -1;"
        "selp.u32 %r2, 1, 0, %p2; @%p3 add.u32 %r2, %r2, 2; @%p4 add.u32 %r2, %r2, 4;"
        "match.any.sync.b32 %r3, %r1, -1; activemask.b32 %r4;"
        "mad.wide.u32 %rd0, %thread, 16, %device; st.v4.u32 [%rd0], {%r0, %r2, %r3, %r4};");
    for (uint32_t lane = 0; lane < 24; lane++) {
        cr_assert_eq(fixture.device[4 * lane], 0x55555a);
        cr_assert_eq(fixture.device[4 * lane + 1], 6);
        cr_assert_eq(fixture.device[4 * lane + 2], 0x555555U << lane % 2);
        cr_assert_eq(fixture.device[4 * lane + 3], 0xffffff);
    }
}

Test(threads, a_block_that_is_not_resident_cannot_end_a_wait)
{
    ptx_kernel *kernel = fixture_kernel("setp.eq.u32 %%p0, %%block, 1; @%%p0 st.volatile.u32 [%%device], 1;"
                                        "spin: ld.volatile.u32 %%r0, [%%device]; setp.eq.u32 %%p0, %%r0, 0;"
                                        "@%%p0 bra spin;");
    fixture.launch.resident_blocks = 1;
    ptx_grid *grid = fixture_start(kernel, 2, 32, NULL);
    cr_assert_eq(fixture_advance(grid), PTX_RUN_POLLING);
    ptx_grid_free(grid);
    cr_assert_eq(fixture.device[0], 0);
    fixture.launch.resident_blocks = 2;
    cr_assert_eq(fixture_finish(fixture_start(kernel, 2, 32, NULL)), PTX_FAULT_NONE);
}

Test(threads, an_endless_kernel_returns_when_the_budget_is_used)
{
    ptx_grid *grid =
        fixture_start(fixture_kernel("again: red.add.u32 [%%device], 1; bra again;"), 1, 1, NULL);
    cr_assert_eq(ptx_grid_run(grid, 100000, &fixture.fault), PTX_RUN_PROGRESSED);
    cr_assert(fixture.device[0] > 45000 && fixture.device[0] < 55000, "%u turns", fixture.device[0]);
    ptx_grid_free(grid);
}
