/* What a collective costs each GPU, as exact counts from the simulator. TEST_PRINT_COUNTS=FILE lists them. */
#include "api/common/cases.h"
#include "api/gpu/capture.h"
#include "api/gpu/fault_sweep.h"
#include "sim/gpusim.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MIDDLE_BYTES (256 * KIB)
#define BUCKET_BYTES (25 * MIB)
#define KERNEL_BYTES (4 * MIB)
#define LEAST_FED_BYTES (8 * MIB) /* below it, the calls that begin and end a collective weigh too much */
#define SIGNAL_ALLOWANCE 1.02

/* A 25 GB/s link moves this much in the 3 microseconds of one runtime call. */
#define BYTES_PER_CALL 75000

enum count {
    UP,
    DOWN,
    LAUNCHES,
    CALLS,
    TRIPS,
    FENCES,
    PEER_BYTES,
    BLOCKS, /* of the largest launch since the test began */
    COUNTS
};

struct costs {
    struct call call;
    size_t bytes;                                /* of the larger buffer */
    bool is_message;                             /* to the next rank, instead of the call */
    uint16_t (*element)(int rank, size_t index); /* for two bytes of data; may be NULL */
    double of[SHMCCL_MAX_GPU_RANKS][COUNTS];
    double most[COUNTS];
    double total[COUNTS];
};

static void add_counts(const struct rank *rank, double sign, double *counts)
{
    static const char *const names[COUNTS] = {"bytes_up",           "bytes_down", "launches",
                                              "runtime_calls",      "link_trips", "system_fences",
                                              "peer_bytes_written", "most_blocks"};
    gpusim_count_function *count = (gpusim_count_function *)dlsym(RTLD_DEFAULT, "gpusim_count");
    ranks_barrier();
    for (int index = 0; index < COUNTS; index++)
        counts[index] += sign * (double)count(names[index], rank->device->ordinal);
}

static void fill(const struct rank *rank, const struct costs *costs, char *buffer)
{
    uint16_t *elements = malloc(costs->bytes);
    CHECK(elements, "out of memory");
    for (size_t index = 0; index < costs->bytes / 2; index++)
        elements[index] = costs->element(rank->index, index);
    CHECK_CUDA(cudaMemcpy(buffer, elements, costs->bytes, cudaMemcpyDefault));
    CHECK_CUDA(cudaDeviceSynchronize());
    free(elements);
}

static shmccl_status make_call(const struct rank *rank, const struct costs *costs,
                               const struct call_arguments *given)
{
    const struct call *call = &costs->call;
    return !costs->is_message ? call_make(call, given)
           : rank->index == 0
               ? shmccl_send(given->send, call->count, call->dtype, 1, rank->comm, rank->stream)
               : shmccl_recv(given->recv, call->count, call->dtype, 0, rank->comm, rank->stream);
}

static void measure(struct rank *rank)
{
    struct costs *costs = (struct costs *)rank->argument;
    char *buffer = device_allocate(rank->device, MEMORY_DEVICE, costs->bytes);
    size_t own = rank->index * costs->bytes / rank->size;
    struct call_arguments arguments = {buffer + (costs->call.collective == ALL_GATHER ? own : 0),
                                       buffer + (costs->call.collective == REDUCE_SCATTER ? own : 0),
                                       .comm = rank->comm, .stream = rank->stream};
    /* A small call is counted as in a loop, where its arguments have been checked before. */
    if (costs->bytes <= MIB) {
        CHECK_OK(make_call(rank, costs, &arguments));
        CHECK_CUDA(cudaStreamSynchronize(rank->stream));
        simulator_set("count_trips=on");
    }
    if (costs->element)
        fill(rank, costs, buffer);
    add_counts(rank, -1, costs->of[rank->index]);
    costs->of[rank->index][BLOCKS] = 0;
    CHECK_OK(make_call(rank, costs, &arguments));
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    add_counts(rank, 1, costs->of[rank->index]);
    costs->of[rank->index][CALLS]--; /* the test's own wait */
    /* A destroy starts a thread, whose first call counts for GPU 0. */
    ranks_barrier();
    CHECK_OK(shmccl_comm_status(rank->comm));
    device_free(rank->device, MEMORY_DEVICE, buffer);
}

static void print_costs(int size, const char *settings, const struct costs *costs)
{
    const char *path = getenv("TEST_PRINT_COUNTS");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    fprintf(file, "%s, %d GPUs, %zu B, %s: up %.4f S, down %.4f S, %.0f launches, %.0f calls, %.0f trips\n",
            call_traits[costs->call.collective].name, size, costs->bytes, settings,
            costs->most[UP] / (double)costs->bytes, costs->most[DOWN] / (double)costs->bytes,
            costs->most[LAUNCHES], costs->most[CALLS], costs->most[TRIPS]);
    fclose(file);
}

/* `wanted` has the call without its count, the bytes and the data. */
static const struct costs *costs_for(struct costs wanted, int size, const char *settings)
{
    struct costs *costs = shared_memory(sizeof *costs);
    enum collective collective = wanted.call.collective;
    *costs = wanted;
    costs->call.count = wanted.bytes / shmccl_dtype_size(wanted.call.dtype) /
                        (collective == ALL_GATHER || collective == REDUCE_SCATTER ? size : 1);
    ranks_run((struct team){.size = size, .settings = settings, .on_gpu = true}, measure, costs);
    for (int rank = 0; rank < size; rank++) {
        for (int index = 0; index < COUNTS; index++) {
            costs->most[index] = fmax(costs->most[index], costs->of[rank][index]);
            costs->total[index] += costs->of[rank][index];
        }
    }
    print_costs(size, settings, costs);
    return costs;
}

static const struct costs *costs_in(shmccl_dtype dtype, enum collective collective, int size, size_t bytes,
                                    const char *settings)
{
    return costs_for((struct costs){{collective, dtype, .op = SHMCCL_SUM}, .bytes = bytes}, size, settings);
}

static const struct costs *costs_of(enum collective collective, int size, size_t bytes, const char *settings)
{
    return costs_in(SHMCCL_FLOAT32, collective, size, bytes, settings);
}

static void expect_bytes(const struct costs *costs, double found, double buffers)
{
    double ratio = found / (double)costs->bytes;
    cr_assert(ratio >= buffers && ratio <= SIGNAL_ALLOWANCE * buffers, "%.4f S, where the plan needs %.4f S",
              ratio, buffers);
}

static void expect_all_reduce(const struct costs *costs, double up, double down)
{
    expect_bytes(costs, costs->most[UP], up);
    expect_bytes(costs, costs->most[DOWN], down);
}

static void expect_few_calls(const struct costs *costs, size_t most)
{
    if (!box_excuses_extra_launches())
        cr_assert_leq(costs->most[CALLS], most, "%.0f calls for %zu bytes", costs->most[CALLS], costs->bytes);
}

static void check_all_reduces(int size)
{
    double ring = 2.0 * (size - 1) / size;
    const struct costs *costs = costs_of(ALL_REDUCE, size, BUCKET_BYTES, "algo=auto");
    expect_all_reduce(costs, 1, ring);
    expect_few_calls(costs, 120);
    expect_few_calls(costs_of(ALL_REDUCE, size, LEAST_FED_BYTES, "algo=auto"),
                     LEAST_FED_BYTES / BYTES_PER_CALL);
    costs = costs_of(ALL_REDUCE, size, BUCKET_BYTES, "algo=cpu");
    expect_all_reduce(costs, 1, 1);
    expect_few_calls(costs, 120);
    cr_assert_eq(costs->most[LAUNCHES], 2, "only the header's two");
    costs = costs_of(ALL_REDUCE, size, KERNEL_BYTES, "algo=direct route=mapped");
    expect_all_reduce(costs, 1, ring);
    cr_assert(costs->most[LAUNCHES] == 1 || box_excuses_extra_launches());
    expect_all_reduce(costs_of(ALL_REDUCE, size, KERNEL_BYTES, "algo=ring route=memcpy"), ring, ring);
}

static void check_copies(int size)
{
    const char *settings[] = {"route=memcpy", "route=mapped"};
    for (size_t index = 0; index < LENGTH_OF(settings); index++) {
        const struct costs *costs = costs_of(BROADCAST, size, KERNEL_BYTES, settings[index]);
        expect_bytes(costs, costs->total[UP], 1);
        costs = costs_of(ALL_GATHER, size, KERNEL_BYTES, settings[index]);
        expect_bytes(costs, costs->total[UP], 1);
    }
}

SIMULATED_TEST(traffic, of_all_reduce_is_minimal_on_2_gpus, "2x4090")
{
    check_all_reduces(2);
}

SIMULATED_TEST(traffic, of_all_reduce_is_below_a_rings_on_4_gpus, "4x4090")
{
    check_all_reduces(4);
}

SIMULATED_TEST(traffic, of_all_reduce_is_below_a_rings_on_8_gpus, "8x4090")
{
    check_all_reduces(8);
}

SIMULATED_TEST(traffic, of_broadcast_and_all_gather_is_one_upload_on_4_gpus, "4x4090")
{
    check_copies(4);
}

SIMULATED_TEST(traffic, of_broadcast_and_all_gather_is_one_upload_on_8_gpus, "8x4090")
{
    check_copies(8);
}

/* Twice the data goes up, since each word carries a flag; a second hop would make it more. */
SIMULATED_TEST(traffic, of_a_small_all_reduce_is_one_launch_with_flags_in_the_words, "8x4090")
{
    for (int size = 4; size <= 8; size += 4) {
        const struct costs *costs = costs_of(ALL_REDUCE, size, 4 * KIB, "algo=auto");
        cr_assert(costs->most[LAUNCHES] == 1 || box_excuses_extra_launches());
        expect_bytes(costs, costs->most[UP], 2);
    }
}

static void expect_trips(const struct costs *costs, int most)
{
    if (!box_excuses_extra_launches())
        cr_assert(costs->most[TRIPS] >= 2 && costs->most[TRIPS] <= most, "%s of %zu bytes: %.0f trips",
                  call_traits[costs->call.collective].name, costs->bytes, costs->most[TRIPS]);
}

static void check_small_and_middle_calls(int size)
{
    static const enum collective collectives[] = {ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST};
    for (size_t index = 0; index < LENGTH_OF(collectives); index++) {
        const struct costs *costs = costs_of(collectives[index], size, 16 * KIB, "algo=auto");
        expect_trips(costs, 2);
        expect_few_calls(costs, 5);
        cr_assert_eq(costs->most[FENCES], 0);
        expect_trips(costs_of(collectives[index], size, MIDDLE_BYTES, "algo=auto"), 8);
        expect_few_calls(costs_of(collectives[index], size, MIB, "algo=auto"), 15);
    }
    expect_few_calls(costs_of(ALL_REDUCE, size, MIB, "route=mixed"), 15);
}

SIMULATED_TEST(traffic, of_small_and_middle_calls_is_few_trips_and_calls_on_2_gpus, "2x4090")
{
    check_small_and_middle_calls(2);
}

SIMULATED_TEST(traffic, of_small_and_middle_calls_is_few_trips_and_calls_on_4_gpus, "4x4090")
{
    check_small_and_middle_calls(4);
}

SIMULATED_TEST(traffic, of_small_and_middle_calls_is_few_trips_and_calls_on_8_gpus, "8x4090")
{
    check_small_and_middle_calls(8);
}

/* A region may take a quarter of Docker's 64 MB. */
SIMULATED_TEST(traffic, of_a_large_all_reduce_is_few_calls_in_little_memory, "4x4090")
{
    expect_few_calls(costs_of(ALL_REDUCE, 4, BUCKET_BYTES, "memory=16M"), 240);
}

SIMULATED_TEST(traffic, through_the_host_is_less_between_nvlink_pairs, "4x3090-nvlink")
{
    const struct costs *costs = costs_of(ALL_REDUCE, 4, KERNEL_BYTES, "algo=auto");
    expect_all_reduce(costs, 0.5, 0.5);
    expect_bytes(costs, costs->most[PEER_BYTES], 1);
    expect_all_reduce(costs_in(SHMCCL_BFLOAT16, ALL_REDUCE, 4, KERNEL_BYTES, "algo=auto"), 0.75, 0.75);
}

/* A bfloat16 between 1/256 and 1. No sum of these lies far below its neighbours. */
static uint16_t ordinary_element(int rank, size_t index)
{
    return 0x3b80 + hash_word(rank, index) % 0x400;
}

static uint16_t noisy_element(int rank, size_t index)
{
    return (uint16_t)hash_word(rank, index);
}

static void expect_coded(const struct costs *costs, double up, double down, double of_exact)
{
    /* Counters and polls add a little, which must fit under each wire's promise. */
    for (enum count count = UP; count <= DOWN; count++) {
        double ratio = costs->most[count] / (double)costs->bytes / (count == UP ? up : down);
        cr_assert(ratio >= 0.99 * of_exact && ratio <= of_exact + 0.004, "%.4f of the exact bytes, not %.4f",
                  ratio, of_exact);
    }
}

#define CODED_BYTES (2 * MIB)

SIMULATED_TEST(traffic, of_a_lossy_wire_is_half_or_a_quarter_of_16_bits, "4x4090")
{
    static const char *const plans[] = {"route=mapped", "route=memcpy", "route=mixed", "algo=cpu"};
    for (size_t index = 0; index < LENGTH_OF(plans); index++) {
        double down = index == 3 ? 1 : 1.5;
        shmccl_dtype dtype = index % 2 ? SHMCCL_BFLOAT16 : SHMCCL_FLOAT32;
        double bytes = 32.0 * (double)shmccl_dtype_size(dtype);
        expect_coded(costs_in(dtype, ALL_REDUCE, 4, CODED_BYTES, FORMAT("wire=int8 %s", plans[index])), 1,
                     down, 34 / bytes);
        expect_coded(costs_in(dtype, ALL_REDUCE, 4, CODED_BYTES, FORMAT("wire=int4 %s", plans[index])), 1,
                     down, 18 / bytes);
    }
}

SIMULATED_TEST(traffic, of_the_lossless_wire_is_three_quarters_and_never_much_above_exact, "2x4090")
{
    static const char *const plans[] = {"route=mapped algo=direct", "route=memcpy algo=direct", "algo=cpu"};
    for (int is_noise = 0; is_noise <= 1; is_noise++) {
        struct costs wanted = {{ALL_REDUCE, SHMCCL_BFLOAT16, .op = SHMCCL_SUM},
                               CODED_BYTES,
                               .element = is_noise ? noisy_element : ordinary_element};
        double of_exact = is_noise ? 65.0 / 64 : 49.0 / 64;
        for (size_t index = 0; index < LENGTH_OF(plans); index++)
            expect_coded(costs_for(wanted, 2, FORMAT("wire=lossless %s", plans[index])), 1, 1, of_exact);
        wanted.is_message = true;
        expect_coded(costs_for(wanted, 2, "wire=lossless"), 1, 1, of_exact);
    }
}

SIMULATED_TEST(traffic, of_int8_with_cpu_is_3_3_times_less_than_a_rings_in_few_calls, "8x4090")
{
    const struct costs *costs = costs_in(SHMCCL_BFLOAT16, ALL_REDUCE, 8, KERNEL_BYTES, "wire=int8 algo=cpu");
    expect_coded(costs, 1.75, 1.75, 1 / 3.3);
    expect_few_calls(costs, 120);
    expect_few_calls(costs_in(SHMCCL_BFLOAT16, ALL_REDUCE, 8, MIB, "wire=int8"), 15);
}

/* Were a call to block, its rank would never reach the barrier behind which the last rank waits. */
static void queue_for_a_late_peer(struct rank *rank)
{
    const int calls = 32;
    char *buffer = device_allocate(rank->device, MEMORY_DEVICE, BUCKET_BYTES);
    for (int call = 0; call < calls && rank->index < rank->size - 1; call++)
        CHECK_OK(shmccl_all_reduce(buffer, buffer, BUCKET_BYTES / sizeof(float), SHMCCL_FLOAT32, SHMCCL_SUM,
                                   rank->comm, rank->stream));
    ranks_barrier();
    /* To run them all would take the simulator minutes. */
    _exit(0);
}

SIMULATED_TEST(traffic, of_32_large_calls_fits_the_launch_queues, "8x4090")
{
    for (int size = 2; size <= 8 && !box_excuses_blocking(); size *= 2)
        ranks_run((struct team){size, "log=off", .on_gpu = true}, queue_for_a_late_peer, NULL);
}

/* The first call of a capture also waits for the calls before the graph. */
static void count_captured_nodes(struct rank *rank)
{
    for (size_t bytes = 4 * KIB; bytes <= MIDDLE_BYTES; bytes *= 8) {
        struct trial *trial =
            trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, .count = bytes / 4});
        gpusim_count_function *count = (gpusim_count_function *)dlsym(RTLD_DEFAULT, "gpusim_count");
        int64_t before = count("captured_nodes", rank->device->ordinal);
        cudaGraphExec_t graph = capture_trials(rank, (struct trial *[]){trial, trial, trial}, 3);
        int64_t nodes = count("captured_nodes", rank->device->ordinal) - before;
        CHECK(nodes == 1 + 3, "three calls of %zu bytes took %ld nodes", bytes, nodes);
        CHECK_CUDA(cudaGraphLaunch(graph, rank->stream));
        trial_verify(trial, rank->stream);
        CHECK_CUDA(cudaGraphExecDestroy(graph));
        trial_free(trial);
    }
}

SIMULATED_TEST(traffic, of_a_captured_call_is_one_node_in_the_stream, "4x4090")
{
    ranks_run((struct team){.size = 4, .on_gpu = true}, count_captured_nodes, NULL);
}

/* The rest of the GPU is left to the backward pass. These calls are large enough to reach the limit. */
SIMULATED_TEST(traffic, of_a_large_call_takes_8_blocks_at_most, "2x4090")
{
    cr_assert_eq(costs_of(ALL_REDUCE, 2, KERNEL_BYTES, "route=mapped")->most[BLOCKS], 8);
    cr_assert_eq(costs_of(ALL_REDUCE, 2, KERNEL_BYTES, "route=memcpy")->most[BLOCKS], 8);
}

/* The watchdog ends any kernel that polls for a millisecond, and one rank comes far later than that. */
static void one_comes_late(struct rank *rank)
{
    struct trial *trial =
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 600000});
    gpusim_set_function *set = (gpusim_set_function *)dlsym(RTLD_DEFAULT, "gpusim_set");
    CHECK(set("display=all watchdog_ms=1"), "the options were refused");
    if (rank->index == 1)
        usleep(200000);
    CHECK_OK(trial_issue(trial, rank->stream));
    trial_verify(trial, rank->stream);
    trial_free(trial);
}

SIMULATED_TEST(traffic, of_a_large_all_reduce_keeps_no_sm_spinning, "4x4090")
{
    ranks_run((struct team){.size = 3, .on_gpu = true}, one_comes_late, NULL);
}
