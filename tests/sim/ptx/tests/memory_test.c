/* Uninitialised memory, faulty links, traffic counts, and the detection of spinning. */
#include <pthread.h>
#include <string.h>

#include "fixture.h"

TestSuite(memory, .timeout = 60);

Test(memory, registers_shared_and_local_memory_start_as_junk_in_every_block)
{
    fixture.launch.resident_blocks = 1;
    fixture_run(2, 1,
                ".shared .b32 s; .local .b32 l; ld.shared.u32 %r0, [s]; ld.local.u32 %r1, [l];"
                "mad.wide.u32 %rd0, %block, 16, %device; st.v4.u32 [%rd0], {%r0, %r1, %r2, %r3};"
                "st.shared.u32 [s], 0; st.local.u32 [l], 0; mov.u32 %r2, 0;");
    for (int i = 0; i < 4; i++)
        cr_assert(fixture.device[i] != 0 && fixture.device[4 + i] != 0 &&
                  fixture.device[i] != fixture.device[4 + i]);
}

Test(memory, the_lanes_of_one_instruction_may_go_to_different_spaces)
{
    fixture_run(1, 4,
                ".shared .b32 s; .local .b32 l; mov.u64 %rd0, %host;"
                "setp.eq.u32 %p0, %thread, 1; @%p0 cvta.shared.u64 %rd0, s;"
                "setp.ge.u32 %p0, %thread, 2; @%p0 cvta.local.u64 %rd0, l;"
                "add.u32 %r0, %thread, 250; st.u8 [%rd0], %r0; ld.s8 %r1, [%rd0]; st.u32 [%mine], %r1;");
    for (uint32_t thread = 0; thread < 4; thread++)
        cr_assert_eq(fixture.device[thread], thread - 6);
    cr_assert_eq(fixture.host[0], 250);
}

static void exchange_over_link(uint32_t link_fault)
{
    fixture.host_flags = PTX_MEMORY_PEER | link_fault;
    fixture.host[0] = fixture.host[1] = 5;
    fixture_run(1, 1, "st.u32 [%host], 7; ld.u32 %r0, [%host+4]; st.u32 [%device], %r0;");
}

Test(memory, a_faulty_link_drops_corrupts_or_reads_ones)
{
    exchange_over_link(0);
    cr_assert(fixture.host[0] == 7 && fixture.device[0] == 5);
    exchange_over_link(PTX_MEMORY_DROPS_WRITES);
    cr_assert(fixture.host[0] == 5 && fixture.device[0] == 5);
    exchange_over_link(PTX_MEMORY_CORRUPTS_WRITES);
    cr_assert(fixture.host[0] != 5 && fixture.host[0] != 7 && fixture.device[0] == 5);
    exchange_over_link(PTX_MEMORY_READS_ONES);
    cr_assert(fixture.host[0] == 7 && fixture.device[0] == UINT32_MAX);
}

static void run_to_the_end(ptx_grid *grid)
{
    while (fixture_advance(grid) == PTX_RUN_POLLING)
        continue;
}

Test(memory, traffic_is_counted_by_kind_with_repeated_polls_apart)
{
    ptx_kernel *kernel = fixture_kernel(
        "spin: ld.acquire.sys.u64 %%rd0, [%%host]; setp.eq.u64 %%p0, %%rd0, 0; @%%p0 bra spin;"
        "mad.wide.u32 %%rd1, %%thread, 16, %%host; ld.v4.u32 {%%r0, %%r1, %%r2, %%r3}, [%%rd1+64];"
        "st.u16 [%%rd1+1024], %%r0; st.u32 [%%mine], %%r1;");
    for (int is_peer = 0; is_peer < 2; is_peer++) {
        fixture.host[0] = 0;
        fixture.host_flags = is_peer ? PTX_MEMORY_PEER : PTX_MEMORY_HOST;
        ptx_grid *grid = fixture_start(kernel, 1, 20, NULL);
        cr_assert_eq(fixture_advance(grid), PTX_RUN_POLLING);
        fixture.host[0] = 1;
        run_to_the_end(grid);
        const ptx_traffic *traffic = ptx_grid_traffic(grid);
        ptx_bytes used = is_peer ? traffic->peer : traffic->host;
        ptx_bytes other = is_peer ? traffic->host : traffic->peer;
        cr_assert_eq(used.read, 8 + 8 + 20 * 16);
        cr_assert_eq(used.written, 20 * 2);
        cr_assert_gt(used.polled, 0);
        cr_assert_eq(other.read + other.written + other.polled, 0);
        ptx_grid_free(grid);
    }
}

Test(memory, every_kind_of_wait_gives_the_core_away_after_a_few_reads)
{
    static const char *const turns[] = {
        "",
        "nanosleep.u32 100;",
        "ld.relaxed.sys.u32 %r1, [%host+64]; mov.u64 %rd0, %globaltimer;",
        "st.relaxed.sys.u32 [%device], 3;",
        "bar.red.or.pred %p0, 0, %p0;",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(turns); i++) {
        fixture.host[0] = 0;
        ptx_grid *grid =
            fixture_start(fixture_kernel("spin: ld.volatile.u32 %%r0, [%%host]; setp.eq.u32 %%p0, %%r0, 0;"
                                         "%s @%%p0 bra spin;",
                                         turns[i]),
                          2, 64, NULL);
        cr_assert_eq(fixture_advance(grid), PTX_RUN_POLLING, "%s", turns[i]);
        cr_assert_lt(ptx_grid_traffic(grid)->host.polled, 1000, "%s", turns[i]);
        fixture.host[0] = 1;
        cr_assert_eq(fixture_finish(grid), PTX_FAULT_NONE);
    }
}

Test(memory, work_that_checks_an_unchanged_word_is_not_a_wait)
{
    ptx_grid *grid = fixture_start(
        fixture_kernel("mov.u32 %%r0, 0; again: ld.volatile.u32 %%r1, [%%host]; st.u32 [%%mine], %%r0;"
                       "add.u32 %%r0, %%r0, 1; setp.lt.u32 %%p0, %%r0, 100000; @%%p0 bra again;"),
        1, 32, NULL);
    cr_assert_eq(fixture_advance(grid), PTX_RUN_DONE);
    ptx_grid_free(grid);
}

Test(memory, more_stores_than_the_buffer_holds_all_arrive)
{
    fixture_run(1, 256,
                "mov.u32 %r0, %thread; again: mad.wide.u32 %rd0, %r0, 4, %host; st.u32 [%rd0], %r0;"
                "add.u32 %r0, %r0, 256; setp.lt.u32 %p0, %r0, 2097152; @%p0 bra again;");
    uint32_t wrong = 0;
    for (uint32_t i = 0; i < FIXTURE_WORDS; i++)
        wrong += fixture.host[i] != i;
    cr_assert_eq(wrong, 0);
}

static void *decode_and_run(void *kernel)
{
    ptx_fault fault;
    if (!ptx_kernel_prepare(kernel, &fault))
        return NULL;
    ptx_grid *grid = fixture_start(kernel, 500, 256, NULL);
    while (ptx_grid_run(grid, PTX_DEFAULT_BUDGET, &fault) == PTX_RUN_PROGRESSED)
        continue;
    ptx_grid_free(grid);
    return NULL;
}

Test(memory, grids_on_several_threads_share_a_kernel_and_lose_no_atomic)
{
    ptx_kernel *kernel = fixture_kernel("red.add.u32 [%%device], 1;");
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, decode_and_run, kernel);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(fixture.device[0], 4 * 500 * 256);
}
