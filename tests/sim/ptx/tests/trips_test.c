/* The counts of link trips and of system fences, on kernels whose answer is plain. */
#include <string.h>

#include "fixture.h"

TestSuite(trips, .timeout = 60);

#define LOAD(n) "ld.u32 %r" #n ", [%host+" #n "00];"
#define USE(n) "st.u32 [%mine], %r" #n ";"
#define READ(n) LOAD(n) USE(n)
/* Polls the word at an address once, and sets %p0 if it is still 0. */
#define POLL(address) "ld.relaxed.sys.u32 %r8, [" address "]; setp.eq.u32 %p0, %r8, 0;"
#define OWN_WORD "mad.wide.u32 %rd0, %thread, 4, %host;"
/* In every fourth turn, reads a stop word and adds it to %r10. */
#define COUNT_TURNS "mov.u32 %r9, 0; mov.u32 %r10, 0;"
#define CHECK_STOP                                                         \
    "add.u32 %r9, %r9, 1; and.b32 %r11, %r9, 3; setp.eq.u32 %p1, %r11, 0;" \
    "@%p1 ld.relaxed.sys.u32 %r10, [%host+2048]; setp.ne.u32 %p1, %r10, 0; @%p1 exit;"

enum {
    FLAG_WORDS = 64
};

/* The first words of host memory become 1 one after another, each after `delay` more slices. */
static ptx_costs costs_of(uint32_t blocks, uint32_t threads, const char *body, int delay, bool backwards)
{
    for (int word = 0; word < FLAG_WORDS; word++)
        fixture.host[word] = delay == 0;
    fixture.launch.counts_trips = true;
    ptx_grid *grid = fixture_start(fixture_kernel("%s", body), blocks, threads, NULL);
    ptx_run_result result = PTX_RUN_POLLING;
    for (int slice = 1; result != PTX_RUN_DONE; slice++) {
        result = ptx_grid_run(grid, PTX_DEFAULT_BUDGET, &fixture.fault);
        cr_assert_neq(result, PTX_RUN_FAULT, "%s", fixture.fault.message);
        int word = delay ? slice / delay - 1 : -1;
        if (word >= 0 && word < FLAG_WORDS)
            fixture.host[backwards ? FLAG_WORDS - 1 - word : word] = 1;
    }
    ptx_costs costs = ptx_grid_costs(grid);
    ptx_grid_free(grid);
    return costs;
}

static void check_trips(uint32_t expected, uint32_t threads, const char *body)
{
    for (int run = 0; run < 10; run++) {
        fixture.launch.seed = run;
        uint32_t trips = costs_of(2, threads, body, run / 2, run % 2).link_trips;
        cr_assert_eq(trips, expected, "%u trips in run %d of %s", trips, run, body);
    }
}

Test(trips, stores_and_device_memory_cost_nothing)
{
    check_trips(0, 32,
                "ld.u32 %r0, [%mine]; st.u32 [%host+512], %r0; st.volatile.u32 [%host+516], 1; membar.gl;");
}

Test(trips, a_load_is_in_flight_until_it_is_used)
{
    check_trips(1, 64, LOAD(1));
    check_trips(1, 64, LOAD(1) LOAD(2) LOAD(3) USE(1) USE(2) USE(3));
    check_trips(3, 64, READ(1) READ(2) READ(3));
    check_trips(1, 64, LOAD(1) "mov.u32 %r3, %r1; mov.b64 %rd0, {%r1, %r3};" LOAD(2) USE(3) USE(2));
    check_trips(2, 64, LOAD(1) "mov.u32 %r3, %r1;" USE(3) READ(2));
    check_trips(2, 64, "ld.u64 %rd0, [%host+512]; add.u64 %rd0, %rd0, %host; ld.u32 %r0, [%rd0];");
    check_trips(2, 64, LOAD(1) "setp.lt.u32 %p0, %r1, 5; @%p0 " LOAD(2));
    fixture.host_flags = PTX_MEMORY_PEER;
    check_trips(2, 64, READ(1) READ(2));
}

Test(trips, an_acquire_holds_back_later_accesses_and_a_system_fence_is_a_trip)
{
    check_trips(2, 32, "ld.acquire.sys.u32 %r0, [%host];" LOAD(1) LOAD(2));
    check_trips(1, 32, LOAD(1) "ld.acquire.sys.u32 %r0, [%host];");
    check_trips(3, 32, LOAD(1) "membar.sys;" LOAD(2));
    check_trips(2, 32, LOAD(1) "membar.gl;" LOAD(2));
    check_trips(1, 32, "st.u32 [%host+512], 0; st.release.sys.u32 [%host+516], 1;");
}

#define IF_THREAD(n, statement) "setp.eq.u32 %p2, %thread, " #n "; @%p2 " statement
#define READ_BY(thread, n) IF_THREAD(thread, LOAD(n)) "@%p2 " USE(n)

Test(trips, warps_run_side_by_side_until_a_barrier_and_each_issues_in_order)
{
    check_trips(1, 64, READ_BY(0, 1) READ_BY(32, 2));
    check_trips(2, 64, READ_BY(0, 1) "bar.sync 0;" READ_BY(32, 2));
    check_trips(2, 64, READ_BY(0, 1) READ_BY(1, 2));
    check_trips(2, 64, IF_THREAD(0, "ld.acquire.sys.u32 %r0, [%host];") "bar.sync 0;" READ_BY(32, 2));
    check_trips(
        2, 32,
        IF_THREAD(0, "ld.volatile.u32 %r0, [%host];") "shfl.sync.idx.b32 %r1, %r0, 0, 31, -1;" READ_BY(1, 2));
}

Test(trips, a_store_that_pauses_its_path_does_not_change_the_order_in_its_warp)
{
    const char *body = "setp.ne.u32 %p0, %thread, 0; @%p0 bra done; st.u32 [%host+512], 1;"
                       "st.relaxed.sys.u32 [%host+576], 1; membar.sys; done:" IF_THREAD(1, POLL("%host"));
    for (fixture.launch.seed = 0; fixture.launch.seed < 100; fixture.launch.seed++)
        cr_assert_eq(costs_of(1, 32, body, 0, false).link_trips, 2);
}

Test(trips, a_wait_counts_once_in_any_order_of_arrival)
{
    check_trips(1, 64, OWN_WORD "again:" POLL("%rd0") "@%p0 bra again;");
    check_trips(2, 64,
                OWN_WORD COUNT_TURNS "again:" POLL("%rd0") "@!%p0 bra done;" CHECK_STOP
                                                           "bra again; done:" READ(1));
    check_trips(2, 1, "first:" POLL("%host") "@%p0 bra first; second:" POLL("%host+4") "@%p0 bra second;");
    check_trips(2, 1, "again:" POLL("%host") "@%p0 bra again;" POLL("%host+4") "@%p0 bra again;");
}

Test(trips, words_that_are_loaded_together_may_be_awaited_by_other_instructions)
{
    check_trips(
        1, 1,
        COUNT_TURNS
        "ld.relaxed.sys.u32 %r0, [%host]; ld.relaxed.sys.u32 %r1, [%host+4];"
        "setp.ne.u32 %p0, %r0, 0; @%p0 bra next; first:" CHECK_STOP POLL(
            "%host") "@%p0 bra first;"
                     "next: setp.ne.u32 %p0, %r1, 0; @%p0 bra done; mov.u32 %r9, 0; second:" CHECK_STOP POLL(
                         "%host+4") "@%p0 bra second; done:");
}

Test(trips, a_wait_around_barriers_counts_once_with_its_stop_word)
{
    /* Each thread stores a word, and then polls two while either is missing. All check the stop word. */
    check_trips(2, 64,
                OWN_WORD COUNT_TURNS
                "st.relaxed.sys.u32 [%rd0+1024], 1; setp.lt.u32 %p0, %thread, 40;"
                "again: @!%p0 bra vote; ld.relaxed.sys.u32 %r0, [%rd0]; ld.relaxed.sys.u32 %r1, [%rd0+64];"
                "and.b32 %r0, %r0, %r1; setp.eq.u32 %p0, %r0, 0;"
                "vote: bar.red.or.pred %p3, 0, %p0; @!%p3 bra done;" CHECK_STOP
                "bar.sync 0; bra again; done:" READ(1));
    /* The chain of a thread that does not poll is kept. */
    check_trips(4, 64,
                READ_BY(32, 1) READ_BY(32, 2)
                    READ_BY(32, 3) "again: setp.eq.u32 %p0, %thread, 0; @!%p0 bra vote;" POLL(
                        "%host+40") "vote: bar.red.or.pred %p3, 0, %p0; @%p3 bra again;" READ(4));
}

Test(trips, a_second_wait_for_one_word_counts_after_work_by_any_thread)
{
#define THRICE(body) \
    "mov.u32 %r7, 0; round:" body "add.u32 %r7, %r7, 1; setp.lt.u32 %p4, %r7, 3; @%p4 bra round;"
    check_trips(3, 1, THRICE("again:" POLL("%host") "@%p0 bra again; st.relaxed.sys.u32 [%host+512], 0;"));
    check_trips(6, 64,
                THRICE("setp.ne.u32 %p0, %thread, 0; @%p0 bra done; again:" POLL(
                    "%host") "@%p0 bra again;"
                             "done: bar.sync 0;" READ_BY(32, 1) "bar.sync 0;"));
}

Test(trips, system_fences_are_those_of_the_thread_with_the_most)
{
    const char *body =
        "membar.gl; ld.acquire.sys.u32 %r0, [%host]; st.release.gpu.u32 [%mine], 1; membar.sys;" IF_THREAD(
            0, "fence.sc.sys;")
            IF_THREAD(33, "fence.acquire.sys;") "@%p2 st.release.sys.u32 [%host+512], 0;"
                                                "@%p2 atom.acq_rel.sys.add.u32 %r0, [%device], 1;";
    cr_assert_eq(costs_of(3, 64, body, 0, false).system_fences, 4);
}
