/*
 * Short runs that depend on every barrier, acquire and release of the kernels. scripts/mutate takes those
 * away one at a time, and expects a test here to fail. The ranks are threads, since the simulator gives the
 * cards of one process their turns in a fixed order, whatever else the machine is doing.
 */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "api/gpu/fault_sweep.h"
#include "base/clock.h"
#include "cuda/device/kernels.h"
#include "support/test_message.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Many mutants hang. */
#define DEADLINE_SECONDS 30

static const struct team two_threads = {2, SMALL_CHUNKS, .as_threads = true, .seconds = DEADLINE_SECONDS};

static void run_threads(const char *route, rank_function *body)
{
    run_without_fallback("direct", route, two_threads, body, NULL);
}

/* Integers take the general form of each kernel, and floats the lean one. */
static shmccl_dtype type_for(uint64_t turn)
{
    return turn % 2 ? SHMCCL_FLOAT32 : SHMCCL_INT64;
}

static void many_rounds(struct rank *rank)
{
    for (uint64_t seed = 0; seed < 6; seed++)
        check_call(rank, (struct call){ALL_REDUCE, type_for(seed), SHMCCL_SUM, 6001, .seed = seed});
}

SIMULATED_TEST(ordering, slots_are_used_again_only_when_both_sides_are_done, "2x4090")
{
    run_threads("mapped", many_rounds);
    run_threads("memcpy", many_rounds);
}

SIMULATED_TEST(ordering, p2p_data_is_read_only_after_the_flag_beside_it, "4x3090-p2p")
{
    run_threads("p2p", many_rounds);
}

/* These chunks keep many warps busy, and end in a part of a pack. */
static void wide_rounds(struct rank *rank)
{
    for (uint64_t seed = 0; seed < 6; seed++)
        check_call(rank, (struct call){ALL_REDUCE, type_for(seed), SHMCCL_SUM, 50001, .seed = seed});
}

SIMULATED_TEST(ordering, all_warps_of_a_block_keep_in_step, "2x4090")
{
    struct team team = {.size = 2, .as_threads = true, .seconds = DEADLINE_SECONDS};
    run_without_fallback("direct", "mapped", team, wide_rounds, NULL);
    run_without_fallback("direct", "mixed", team, wide_rounds, NULL);
}

static void replay_many_rounds(struct rank *rank)
{
    check_replays(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, REFERENCE_SCALED_SUM, .count = 700});
    check_replays(rank, (struct call){BROADCAST, SHMCCL_INT32, .count = 700});
}

/* The delay lets the kernel that signals be queued before the copy has ended. */
SIMULATED_TEST(ordering, a_graph_paces_its_copies_with_kernels, "2x4090 --set start_delay_ms=2")
{
    run_threads("memcpy", replay_many_rounds);
    run_threads("mixed", replay_many_rounds);
}

/* The reader uploads nothing, so no work of its own holds up its download. */
static void a_few_copies(struct rank *rank)
{
    for (uint64_t seed = 0; seed < 3; seed++)
        check_call(rank, (struct call){SCATTER, SHMCCL_INT64, .count = 200, .seed = seed});
}

/* The delay lets the kernel that signals be queued before the copy has ended. */
SIMULATED_TEST(ordering, a_signal_from_a_kernel_does_not_overtake_the_copy_before_it,
               "2x4090 --set stream_operations=off --set start_delay_ms=2")
{
    run_threads("memcpy", a_few_copies);
}

/*
 * There are three counts, each with its factors, and two header slots, so a stale header has other factors.
 */
static void changing_factors(struct rank *rank)
{
    for (size_t call = 0; call < 150; call++)
        check_call(rank,
                   (struct call){ALL_REDUCE, SHMCCL_INT32, REFERENCE_SCALED_SUM, 1 + call % 3, .seed = call});
    /* These have several blocks, and each rank in turn is late for them. */
    for (uint64_t seed = 0; seed < 8; seed++) {
        clock_sleep(seed / 2 % 2 == (uint64_t)rank->index ? 0.02 : 0);
        check_call(rank, (struct call){ALL_REDUCE, type_for(seed),
                                       seed < 4 ? SHMCCL_SUM : REFERENCE_SCALED_SUM, 1001, .seed = seed});
    }
}

SIMULATED_TEST(ordering, an_ll_sum_takes_the_factors_of_its_own_call, "2x4090")
{
    run_without_fallback("auto", "mapped",
                         (struct team){.size = 2, .as_threads = true, .seconds = DEADLINE_SECONDS},
                         changing_factors, NULL);
}

/*
 * The root needs no data, so only rank 1's header can stop it. The root is already polling that header when
 * rank 1 overwrites it.
 */
static void late_and_different(struct rank *rank)
{
    const struct call *calls = rank->argument;
    check_call(rank, calls[0]);
    check_call(rank, calls[0]);
    struct call call = calls[rank->index];
    struct trial *trial = trial_prepare(rank, call);
    if (rank->index == 1)
        clock_sleep(0.1);
    trial_issue(trial, rank->stream); /* which, if it blocks, may see the failure already */
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_MISMATCH, "disagree");
    trial_free(trial);
}

SIMULATED_TEST(ordering, a_header_is_not_taken_for_the_one_that_was_in_its_place, "2x4090")
{
    static const struct call pairs[][2] = {
        {{BROADCAST, SHMCCL_INT32, .count = 10}, {BROADCAST, SHMCCL_INT32, .count = 11}},
        {{BROADCAST, SHMCCL_INT32, .count = 10}, {BROADCAST, SHMCCL_FLOAT32, .count = 10}},
        {{ALL_REDUCE, SHMCCL_INT8, SHMCCL_MAX, .count = 10},
         {ALL_REDUCE, SHMCCL_INT8, SHMCCL_MIN, .count = 10}},
        {{ALL_REDUCE, SHMCCL_INT8, REFERENCE_SCALED_SUM, .count = 10},
         {BROADCAST, SHMCCL_INT8, .count = 999}}};
    for (size_t index = 0; index < LENGTH_OF(pairs); index++) {
        run_plan("direct", "mapped", two_threads, late_and_different, pairs[index]);
        run_plan("auto", "mapped", two_threads, late_and_different, pairs[index]);
    }
}

/*
 * The receiver is already polling when each message arrives. Its monitor notices a wrong label by the next
 * message at the latest.
 */
static void send_many_rounds(struct rank *rank)
{
    for (uint64_t seed = 0; seed < 5; seed++) {
        ranks_barrier();
        clock_sleep(rank->index == 0 ? 0.05 : 0);
        check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index,
                                                  .count = 30 * KIB + seed, seed});
    }
}

SIMULATED_TEST(ordering, messages_use_slots_again_only_when_both_sides_are_done, "2x4090")
{
    run_threads("mapped", send_many_rounds);
}

SIMULATED_TEST(ordering, a_p2p_message_is_read_only_after_the_flag_beside_it, "4x3090-p2p")
{
    run_threads("p2p", send_many_rounds);
}

/* Rank 0 leaves its stream alone until its peer has the data. */
static void send_and_look_away(struct rank *rank)
{
    struct trial *trial = trial_prepare(rank, (struct call){BROADCAST, SHMCCL_INT8, .count = 9});
    struct test_message message = test_message_prepare(
        rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = 9});
    CHECK_OK(trial_issue(trial, rank->stream));
    if (rank->index == 1)
        trial_verify(trial, rank->stream);
    ranks_barrier();
    CHECK_OK(test_message_issue(&message, rank->stream));
    if (rank->index == 1)
        test_message_verify(&message);
    ranks_barrier();
    test_message_finish(&message);
    trial_free(trial);
}

SIMULATED_TEST(ordering, a_gated_call_starts_its_work_where_the_driver_would_wait_to_be_asked,
               "1x4090 --set start_delay_ms=1000000")
{
    struct team team = {.size = 2, .seconds = DEADLINE_SECONDS};
    run_without_fallback("direct", "memcpy", team, send_and_look_away, NULL);
    run_without_fallback("direct", "mapped", team, send_and_look_away, NULL);
}

static void refuse_a_stream_operation(struct rank *rank)
{
    simulator_set("fail_call_name=cuStreamBatchMemOp fail_call_error=801 fail_call=%d",
                  *(const int *)rank->argument);
}

SIMULATED_TEST(ordering, the_host_paces_the_copies_if_the_driver_refuses_writes_or_waits, "2x4090")
{
    struct team team = {2, SMALL_CHUNKS, .before = refuse_a_stream_operation, .seconds = DEADLINE_SECONDS};
    for (int call = 1; call <= 2; call++)
        run_without_fallback("direct", "memcpy", team, check_usable, &call);
}

/* One thread of a block reads the stop word, and another serves the endpoint that is waiting. */
static void abort_a_sendrecv(struct rank *rank)
{
    if (rank->index == 1) {
        clock_sleep(0.1);
        shmccl_comm_abort(rank->comm);
        return;
    }
    char *buffer = device_allocate(rank->device, MEMORY_DEVICE, 2);
    CHECK_OK(shmccl_group_start());
    shmccl_send(buffer, 1, SHMCCL_INT8, 1, rank->comm, rank->stream);
    shmccl_recv(buffer + 1, 1, SHMCCL_INT8, 1, rank->comm, rank->stream);
    shmccl_group_end();
    CHECK_ERROR(shmccl_comm_synchronize(rank->comm, rank->stream), SHMCCL_ERR_ABORTED, "rank 1");
}

SIMULATED_TEST(ordering, all_threads_leave_a_sendrecv_kernel_that_has_failed, "2x4090")
{
    run_plan("direct", "mapped", two_threads, abort_a_sendrecv, NULL);
}

/* Each length is a little more than the blocks can share out in whole lines. */
static void lengths_with_a_remainder(struct rank *rank)
{
    for (size_t count = 129; count < MIB; count = 2 * count - 1) {
        struct test_message ends[] = {
            test_message_prepare(rank, (struct test_message){SEND, rank->index, count, .seed = count}),
            test_message_prepare(rank, (struct test_message){RECV, rank->index, count, .seed = count})};
        check_message_group(ends, 2);
    }
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 327681});
    check_call(rank, (struct call){ALL_GATHER, SHMCCL_INT8, .count = 32769, .memory = MEMORY_PINNED});
}

SIMULATED_TEST(ordering, local_copies_and_sums_leave_no_remainder, "2x4090")
{
    struct team team = {
        .size = 2, .settings = "memory=256M", .as_threads = true, .seconds = DEADLINE_SECONDS};
    run_without_fallback("direct", "memcpy", team, lengths_with_a_remainder, NULL);
    run_without_fallback("direct", "staged", team, lengths_with_a_remainder, NULL);
}

/* Counts the LL words that still have their initial flag, in all of the process's registered memory. */
static size_t count_first_flags(void)
{
    size_t count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps, "cannot read the mappings");
    for (char line[512], *rest; fgets(line, sizeof line, maps);) {
        const uint64_t *word = (const uint64_t *)strtoull(line, &rest, 16);
        if (!word || !strstr(line, " rw-s "))
            continue;
        const uint64_t *end = (const uint64_t *)strtoull(rest + 1, NULL, 16);
        struct cudaPointerAttributes attributes;
        CHECK_CUDA(cudaPointerGetAttributes(&attributes, word));
        for (; attributes.type == cudaMemoryTypeHost && word < end; word++)
            count += *word == (uint64_t)(LL_FIRST_COUNT - 1) << 32;
    }
    fclose(maps);
    return count;
}

/* A flag that is never rewritten would validate stale data 2^32 calls later, which no test can wait for. */
static void outlive_the_first_flags(struct rank *rank)
{
    CHECK(count_first_flags() >= LL_ROW_WORDS, "the LL words were not found");
    ranks_barrier();
    char *word = device_allocate(rank->device, MEMORY_DEVICE, 1);
    for (int call = 0; call < LL_DATA_WORDS; call++)
        CHECK_OK(shmccl_all_reduce(word, word, 1, SHMCCL_INT8, SHMCCL_MAX, rank->comm, rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    ranks_barrier();
    CHECK(count_first_flags() == 0, "%zu flags have not been rewritten", count_first_flags());
}

SIMULATED_TEST(ordering, every_flag_of_the_ll_words_is_rewritten_in_turn, "2x4090")
{
    run_without_fallback("auto", "mapped", (struct team){.size = 2, .as_threads = true},
                         outlive_the_first_flags, NULL);
}
