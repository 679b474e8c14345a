/* SHMCCL_WIRE. The trials compare every bit with the plain reference; unit/host/codec_test.c has its
 * promises. */
#include "api/common/cases.h"
#include "support/test_message.h"

#if ON_GPU
#include "api/gpu/capture.h"
#endif

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNCODED_BYTES (256 * KIB)

static const shmccl_dtype floats[] = {SHMCCL_FLOAT32, SHMCCL_BFLOAT16, SHMCCL_FLOAT16};
static const shmccl_op sums[] = {SHMCCL_SUM, SHMCCL_AVG, REFERENCE_SCALED_SUM};

/* Mostly like gradients, with runs of zeros and of noise, and now and then a value that needs care. */
static uint64_t like_gradients(const struct call *call, int from, size_t index, uint64_t bits)
{
    static const double special[] = {0, -0.0, INFINITY, -INFINITY, NAN, 60000, 3e38, 1e-7, 1e-40};
    uint64_t run = hash_word(call->seed, index / 100) % 50;
    uint64_t drawn = hash_word(hash_word(call->seed + (uint64_t)from, index), bits);
    if (run < 2)
        return run * drawn;
    if (drawn % 1000 < LENGTH_OF(special))
        return element_from_number(call->dtype, special[drawn % 1000]);
    return element_from_number(call->dtype, ldexp((double)(drawn >> 40) - 0x1p23, -23 - (int)(run % 8)));
}

/* A little more than stays exact, with no round count. */
static struct call coded_call(struct random *random, int size, enum collective collective, shmccl_dtype dtype)
{
    struct call call = call_draw(random, size, 0);
    const struct call_traits *traits = &call_traits[collective];
    size_t shards = traits->sends_shards || traits->receives_shards ? size : 1;
    call.collective = collective;
    call.dtype = dtype;
    call.op = sums[random_below(random, LENGTH_OF(sums))];
    call.count = UNCODED_BYTES / shmccl_dtype_size(dtype) / shards + 1 + random_below(random, 200);
    call.count *= traits->is_uneven ? 6 : 1;
    call.in_place &= collective != ALL_TO_ALL_V;
    call.root_is_empty = false;
    call.adjust = like_gradients;
    return call;
}

struct lossy_run {
    int steps;
    bool is_oneshot;
    int calls;
    uint64_t seed;
};

static void reduce_lossily(struct rank *rank)
{
    static const enum collective collectives[] = {ALL_REDUCE, REDUCE_SCATTER, REDUCE, ALL_REDUCE};
    const struct lossy_run *run = rank->argument;
    struct random random = {run->seed};
    for (int index = 0; index < run->calls; index++) {
        enum collective collective = collectives[index % LENGTH_OF(collectives)];
        struct call call =
            coded_call(&random, rank->size, collective, floats[(index + run->seed) % LENGTH_OF(floats)]);
        call.wire = (struct wire){run->steps, collective != REDUCE_SCATTER && !run->is_oneshot, index + 1};
        check_call(rank, call);
    }
}

static const struct outcome *run_lossy(const char *algorithm, const char *route, int size, int steps,
                                       int calls, const char *settings)
{
    static uint64_t seed;
    bool is_oneshot = strcmp(algorithm, "oneshot") == 0 || (size == 2 && strcmp(algorithm, "auto") == 0);
    const char *all = FORMAT("wire=%s log=info p2p=%s %s", steps == 7 ? "int4" : "int8",
                             strcmp(route, "p2p") ? "off" : "on", settings);
    const struct outcome *outcome =
        run_plan(algorithm, route, (struct team){size, .settings = all}, reduce_lossily,
                 &(struct lossy_run){steps, is_oneshot, calls, ++seed});
    expect_plan(outcome, "all_reduce", steps == 7 ? " as int4" : " as int8");
    return outcome;
}

/* All routes but P2P. */
#define FIRST_CODED_ROUTE ON_GPU
#define LOSSY_CALLS (ON_GPU ? 3 : 24)

CASE(wire, int8_has_the_bits_of_the_reference_on_every_route)
{
    for (int route = FIRST_CODED_ROUTE; route < ROUTES; route++)
        for (int size = 2; size <= 3; size++)
            run_lossy("auto", routes[route], size, 127, LOSSY_CALLS, "");
}

CASE(wire, int4_has_the_bits_of_the_reference_on_every_route)
{
    for (int route = FIRST_CODED_ROUTE; route < ROUTES; route++)
        for (int size = 2; size <= 3; size++)
            run_lossy("auto", routes[route], size, 7, LOSSY_CALLS, "");
}

CASE(wire, a_sum_is_coded_at_most_twice_whatever_the_algorithm_and_the_chunks)
{
    for (int algorithm = 0; algorithm < algorithm_count(); algorithm++)
        run_lossy(algorithm_name(algorithm), "auto", 4, algorithm % 2 ? 7 : 127, 1,
                  algorithm % 3 ? "piece=9600" : "");
    run_lossy("direct", "auto", 2, 7, 1, "piece=4224");
}

#if !ON_GPU
Test(wire, serves_many_ranks_and_the_least_chunks_in_every_variant)
{
    run_lossy("auto", "auto", 17, 7, 3, "simd=portable");
    run_lossy("auto", "auto", 3, 127, 3, "piece=128");
    run_lossy("relay", "auto", 4, 7, 4, "");
}
#endif

static void check_what_stays_exact(struct rank *rank)
{
    const struct call calls[] = {{ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .count = UNCODED_BYTES / 4},
                                 {ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_MAX, .count = UNCODED_BYTES / 4 + 1},
                                 {ALL_REDUCE, SHMCCL_FLOAT64, SHMCCL_SUM, .count = UNCODED_BYTES / 8 + 1},
                                 {ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = UNCODED_BYTES / 4 + 1},
                                 {BROADCAST, SHMCCL_FLOAT32, .count = UNCODED_BYTES / 4 + 1},
                                 {ALL_GATHER, SHMCCL_BFLOAT16, .count = UNCODED_BYTES / 4 + 1}};
    for (size_t index = 0; index < LENGTH_OF(calls); index++) {
        struct call call = calls[index];
        call.is_rough = true;
        check_call(rank, call);
    }
}

CASE_ON(wire, a_lossy_one_rounds_only_large_sums_of_floats_and_says_so_once, "2x4090")
{
    const struct outcome *outcome =
        run_plan("auto", "auto", (struct team){2, .settings = "wire=int8"}, check_what_stays_exact, NULL);
    cr_assert_eq(count_in(outcome->log, "shmccl["), 1, "%s", outcome->log);
    cr_assert_eq(count_in(outcome->log, "the wire is int8"), 1, "%s", outcome->log);
}

static shmccl_status split_with_wire(struct rank *rank, const char *wire, shmccl_comm **subgroup)
{
    shmccl_config *config;
    CHECK_OK(shmccl_config_create(&config));
    CHECK_OK(shmccl_config_set(config, "wire", wire));
    shmccl_status status = shmccl_comm_split(rank->comm, 0, 0, config, subgroup);
    shmccl_config_destroy(config);
    return status;
}

static void give_a_subgroup_its_own(struct rank *rank)
{
    struct rank inner = *rank;
    CHECK_ERROR(split_with_wire(rank, rank->index ? "int8" : "lossless", &inner.comm), SHMCCL_ERR_MISMATCH,
                "WIRE");
    CHECK_OK(split_with_wire(rank, "int8", &inner.comm));
    CHECK(strcmp(shmccl_comm_wire(inner.comm), "int8") == 0 &&
              strcmp(shmccl_comm_wire(rank->comm), "exact") == 0,
          "the wires are not as they were set");
    if (ON_GPU)
        CHECK_OK(shmccl_comm_attach_device(inner.comm, shmccl_comm_device(rank->comm)));
    struct call call = {ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .count = UNCODED_BYTES / 4 + 1,
                        .is_rough = true};
    check_call(rank, call);
    call.wire.steps = 127;
    check_call(&inner, call);
    shmccl_comm_destroy(inner.comm);
}

CASE_ON(wire, belongs_to_a_communicator_whose_ranks_must_agree_on_it, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2}, give_a_subgroup_its_own, NULL);
}

#if ON_GPU

static void check_exact_sum(struct rank *rank)
{
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_BFLOAT16, SHMCCL_SUM, UNCODED_BYTES, .is_rough = true});
}

SIMULATED_TEST(wire, codes_nothing_that_stays_on_p2p, "4x3090-p2p")
{
    run_plan("auto", "auto", (struct team){3, .settings = "wire=int8"}, check_exact_sum, NULL);
}

SIMULATED_TEST(wire, codes_what_passes_between_nvlink_pairs, "4x3090-nvlink")
{
    expect_plan(run_lossy("relay", "p2p", 4, 127, 1, ""), "all_reduce", "relay over p2p");
}

static void check_collectives_losslessly(struct rank *rank)
{
    struct random random = {*(const int *)rank->argument};
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        check_call(rank, coded_call(&random, rank->size, collective, SHMCCL_BFLOAT16));
}

static void run_lossless(int route)
{
    const struct outcome *outcome =
        run_plan("auto", routes[route], (struct team){3, .settings = "wire=lossless log=debug"},
                 check_collectives_losslessly, &route);
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        expect_plan(outcome, call_traits[collective].name, " as lossless");
}

CASE(wire, lossless_serves_every_collective_over_mapped)
{
    run_lossless(1);
}

CASE(wire, lossless_serves_every_collective_over_memcpy)
{
    run_lossless(2);
}

CASE(wire, lossless_serves_every_collective_over_mixed)
{
    run_lossless(3);
}

static void gather_several_frames(struct rank *rank)
{
    check_call(rank, (struct call){ALL_GATHER, SHMCCL_BFLOAT16, .count = 300001});
    check_call(rank, (struct call){GATHER, SHMCCL_BFLOAT16, .count = 300001});
}

/* A gather has one slot in a frame, but the copy engines fetch one from each peer at once. */
CASE(wire, the_chunks_of_a_gather_fit_the_device_memory_into_which_they_are_fetched)
{
    expect_plan(run_plan("auto", "memcpy", (struct team){4, .settings = "wire=lossless log=info piece=1M"},
                         gather_several_frames, NULL),
                "all_gather", " as lossless");
}

/* The reference leaves a NaN's payload open, so this compares the two wires with each other. */
static void hash_reductions_of_any_bits(struct rank *rank)
{
    static const shmccl_op ops[] = {SHMCCL_AVG, SHMCCL_PROD, SHMCCL_MIN};
    const size_t count = UNCODED_BYTES / 2 + 77;
    uint64_t *hash = (uint64_t *)rank->argument + rank->index;
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, 2 * count, 0);
    for (size_t op = 0; op < LENGTH_OF(ops); op++) {
        for (size_t index = 0; index < count; index++) {
            uint64_t bits = hash_word(rank->index, index);
            element_set(SHMCCL_BFLOAT16, buffer.contents, index, index & 1024 ? bits | 0x7e00 : bits);
        }
        buffer_upload(&buffer);
        CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, count, SHMCCL_BFLOAT16, ops[op], rank->comm,
                                   rank->stream));
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
        buffer_download(&buffer);
        for (size_t index = 0; index < count; index++)
            *hash = hash_word(*hash, element_get(SHMCCL_BFLOAT16, buffer.contents, index));
    }
    buffer_free(&buffer);
}

CASE_ON(wire, lossless_has_the_bits_of_exact_for_any_input_and_algorithm, "4x4090")
{
    static const char *const plans[][2] = {
        {"direct", "mapped"}, {"ring", "memcpy"}, {"oneshot", "mixed"}, {"cpu", "memcpy"}};
    for (size_t plan = 0; plan < LENGTH_OF(plans); plan++) {
        uint64_t(*hashes)[3] = shared_memory(2 * sizeof *hashes);
        run_plan(plans[plan][0], plans[plan][1], (struct team){.size = 3}, hash_reductions_of_any_bits,
                 hashes[0]);
        expect_plan(run_plan(plans[plan][0], plans[plan][1],
                             (struct team){3, .settings = "wire=lossless log=info"},
                             hash_reductions_of_any_bits, hashes[1]),
                    "all_reduce", FORMAT("%s over %s as lossless", plans[plan][0], plans[plan][1]));
        cr_assert_arr_eq(hashes[0], hashes[1], sizeof *hashes, "%s over %s", plans[plan][0], plans[plan][1]);
    }
}

static void replay_coded_calls(struct rank *rank)
{
    struct random random = {1};
    struct call call = coded_call(&random, rank->size, ALL_REDUCE, SHMCCL_FLOAT16);
    call.op = SHMCCL_AVG;
    call.wire = (struct wire){127, .codes_result = true};
    check_replays(rank, call);
    check_replays(rank, coded_call(&random, rank->size, ALL_GATHER, SHMCCL_BFLOAT16));
}

CASE_ON(wire, is_coded_in_graphs_too, "4x4090")
{
    for (int route = 1; route <= 2 && !box_excuses_blocking(); route++)
        expect_plan(run_plan("auto", routes[route],
                             (struct team){3, .settings = "wire=int8 log=info shared_gpu=spin"},
                             replay_coded_calls, NULL),
                    "all_gather", " as lossless");
}

static void code_pinned_buffers(struct rank *rank)
{
    struct random random = {2};
    struct call call = coded_call(&random, rank->size, ALL_REDUCE, SHMCCL_BFLOAT16);
    call.memory = MEMORY_PINNED;
    check_call(rank, call);
}

CASE(wire, serves_buffers_in_pinned_memory_and_ranks_that_share_a_gpu)
{
    run_plan("auto", "memcpy", (struct team){3, .settings = "wire=lossless"}, code_pinned_buffers, NULL);
    run_plan("auto", "mapped", (struct team){3, .settings = "wire=lossless", .gpu_limit = 1},
             code_pinned_buffers, NULL);
}

/* A message's bytes are noise, so its blocks spill. gpu/traffic_test.c sends some that do not. */
static void exchange_messages(struct rank *rank)
{
    struct test_message messages[4];
    for (int index = 0; index < 4; index++)
        messages[index] = test_message_prepare(
            rank, (struct test_message){index % 2 ? RECV : SEND,
                                        (rank->index + (index % 2 ? rank->size - 1 : 1)) % rank->size,
                                        index < 2 ? UNCODED_BYTES / 2 + 33 : 1001, .seed = index / 2,
                                        SHMCCL_BFLOAT16, .shift = rank->index});
    check_message_group(messages, 4);
}

CASE(wire, messages_keep_every_bit_on_every_route)
{
    run_on_every_route("auto", (struct team){3, .settings = "wire=int8"}, exchange_messages, NULL);
}

#endif
