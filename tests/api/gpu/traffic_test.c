/* What a collective costs each GPU, as exact counts from the simulator. TEST_PRINT_COUNTS=FILE lists them. */
#include "api/common/cases.h"
#include "sim/gpusim.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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
    BLOCKS, /* of the largest launch since the test began */
    COUNTS
};

struct costs {
    struct call call;
    size_t bytes; /* of the larger buffer */
    double of[SHMCCL_MAX_GPU_RANKS][COUNTS];
    double most[COUNTS];
    double total[COUNTS];
};

static void add_counts(const struct rank *rank, double sign, double *counts)
{
    static const char *const names[COUNTS] = {"bytes_up", "bytes_down", "launches", "runtime_calls",
                                              "most_blocks"};
    gpusim_count_function *count = (gpusim_count_function *)dlsym(RTLD_DEFAULT, "gpusim_count");
    ranks_barrier();
    for (int index = 0; index < COUNTS; index++)
        counts[index] += sign * (double)count(names[index], rank->device->ordinal);
}

static void measure(struct rank *rank)
{
    struct costs *costs = (struct costs *)rank->argument;
    char *buffer = device_allocate(rank->device, MEMORY_DEVICE, costs->bytes);
    size_t own = costs->call.collective == ALL_GATHER ? rank->index * costs->bytes / rank->size : 0;
    struct call_arguments arguments = {buffer + own, buffer, .comm = rank->comm, .stream = rank->stream};
    add_counts(rank, -1, costs->of[rank->index]);
    costs->of[rank->index][BLOCKS] = 0;
    CHECK_OK(call_make(&costs->call, &arguments));
    CHECK_CUDA(cudaStreamSynchronize(rank->stream));
    add_counts(rank, 1, costs->of[rank->index]);
    CHECK_OK(shmccl_comm_status(rank->comm));
    device_free(rank->device, MEMORY_DEVICE, buffer);
}

static void print_costs(int size, const char *settings, const struct costs *costs)
{
    const char *path = getenv("TEST_PRINT_COUNTS");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    fprintf(file, "%s, %d GPUs, %zu B, %s: up %.4f S, down %.4f S, %.0f launches, %.0f calls\n",
            call_traits[costs->call.collective].name, size, costs->bytes, settings,
            costs->most[UP] / (double)costs->bytes, costs->most[DOWN] / (double)costs->bytes,
            costs->most[LAUNCHES], costs->most[CALLS]);
    fclose(file);
}

static const struct costs *costs_of(enum collective collective, int size, size_t bytes, const char *settings)
{
    struct costs *costs = shared_memory(sizeof *costs);
    costs->call = (struct call){collective, SHMCCL_FLOAT32, SHMCCL_SUM,
                                .count = bytes / sizeof(float) / (collective == ALL_GATHER ? size : 1)};
    costs->bytes = bytes;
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

static void expect_few_calls(const struct costs *costs)
{
    if (!box_excuses(BLOCKING_LAUNCHES, "a gated call polls its streams"))
        cr_assert_geq(costs->most[DOWN] / costs->most[CALLS], BYTES_PER_CALL, "%.0f calls",
                      costs->most[CALLS]);
}

static void check_all_reduces(int size)
{
    double ring = 2.0 * (size - 1) / size;
    const struct costs *costs = costs_of(ALL_REDUCE, size, BUCKET_BYTES, "algo=auto");
    expect_all_reduce(costs, 1, ring);
    expect_few_calls(costs);
    expect_few_calls(costs_of(ALL_REDUCE, size, LEAST_FED_BYTES, "algo=auto"));
    costs = costs_of(ALL_REDUCE, size, BUCKET_BYTES, "algo=cpu");
    expect_all_reduce(costs, 1, 1);
    expect_few_calls(costs);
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
        trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 300000});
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
