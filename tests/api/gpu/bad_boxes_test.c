/* Attaching on boxes whose driver claims P2P that does not work, or that can pin little memory. */
#include "api/common/cases.h"
#include "support/gvisor.h"
#include "support/sandbox.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FALSE_P2P_CLAIM "the driver claims P2P, but test data did not arrive intact"

/* One for a single kernel, and one for the copy engines. */
static void sums(struct rank *rank)
{
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 1001});
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT64, SHMCCL_SUM, .count = 200001});
}

static const char *log_of_sums(int size, const char *settings)
{
    return ranks_run((struct team){.size = size, .settings = settings, .on_gpu = true}, sums, NULL)->log;
}

static void expect_once(const char *log, const char *words)
{
    cr_expect_eq(count_in(log, words), 1, "\"%s\" is not there exactly once in:\n%s", words, log);
}

/* `proven` has, for each rank, the peers that it still reaches by P2P. */
static void expect_fallback(int size, const char *warning, const char *const *proven)
{
    const char *log = log_of_sums(size, "log=info");
    expect_once(log, FALSE_P2P_CLAIM);
    expect_once(log, warning);
    for (int rank = 0; rank < size; rank++) {
        char words[128];
        snprintf(words, sizeof words, "(0000:%02d:00.0): P2P proven with %s;", rank + 1, proven[rank]);
        expect_once(log, words);
    }
}

static const char *const neither[] = {"no rank", "no rank"};

SIMULATED_TEST(bad_boxes, p2p_that_corrupts_is_avoided_with_one_warning, "2x4090-broken-p2p")
{
    expect_fallback(2, FALSE_P2P_CLAIM " (from rank 1 to rank 0; from rank 0 to rank 1)", neither);
}

SIMULATED_TEST(bad_boxes, p2p_that_loses_all_is_avoided_with_one_warning, "2x4090-dead-p2p")
{
    expect_fallback(2, FALSE_P2P_CLAIM " (from rank 1 to rank 0; from rank 0 to rank 1)", neither);
}

SIMULATED_TEST(bad_boxes, p2p_that_works_one_way_is_avoided_in_both, "2x4090-one-way-p2p")
{
    expect_fallback(2, FALSE_P2P_CLAIM " (from rank 1 to rank 0)", neither);
}

SIMULATED_TEST(bad_boxes, one_bad_link_costs_only_its_pair, "4x3090-one-bad-link")
{
    expect_fallback(
        4, FALSE_P2P_CLAIM " (from rank 1 to rank 2)",
        (const char *[]){"ranks 1, 2 and 3", "ranks 0 and 3", "ranks 0 and 3", "ranks 0, 1 and 2"});
}

static void attach_hangs(struct rank *rank)
{
    int device = device_by_uuid_order(rank->index);
    int has_watchdog;
    CHECK_CUDA(cudaDeviceGetAttribute(&has_watchdog, cudaDevAttrKernelExecTimeout, device));
    CHECK_ERROR(shmccl_comm_attach_device(rank->comm, device),
                has_watchdog ? SHMCCL_ERR_CUDA : SHMCCL_ERR_TIMEOUT, "set SHMCCL_P2P=off");
    const char *message = shmccl_last_error();
    CHECK(strstr(message, "of rank 0 with rank 1 did") || strstr(message, "of rank 1 with rank 0 did"), "%s",
          message);
}

SIMULATED_TEST(bad_boxes, p2p_that_hangs_fails_all_ranks_with_a_remedy_that_works, "2x4090-hanging-p2p")
{
    ranks_run((struct team){.size = 2}, attach_hangs, NULL);
    cr_expect_str_empty(log_of_sums(2, "p2p=off"));
}

SIMULATED_TEST(bad_boxes, p2p_that_hangs_fails_all_ranks_when_launches_block_too, "2x4090-hanging-p2p")
{
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    ranks_run((struct team){.size = 2}, attach_hangs, NULL);
}

SIMULATED_TEST(bad_boxes, p2p_that_hangs_until_a_watchdog_strikes_has_that_remedy_too,
               "2x4090-hanging-p2p --set display=all --set watchdog_ms=500")
{
    ranks_run((struct team){.size = 2}, attach_hangs, NULL);
}

SIMULATED_TEST(bad_boxes, scarce_pinned_memory_gives_smaller_staging, "2x4090 --set pinned_limit=8M")
{
    const char *log = log_of_sums(2, "log=info");
    cr_expect(strstr(log, "could not be pinned; trying less"), "%s", log);
    cr_expect(strstr(log, "; 5.1 MiB pinned;"), "%s", log);
}

static void measure_attach(struct rank *rank)
{
    uint64_t before = sandbox_used_bytes();
    ranks_barrier();
    CHECK_OK(shmccl_comm_attach_device(rank->comm, device_by_uuid_order(rank->index)));
    ((uint64_t *)rank->argument)[rank->index] = sandbox_used_bytes() - before;
    ranks_barrier();
}

SIMULATED_TEST(bad_boxes, the_retry_with_less_pinned_memory_reuses_the_space_of_the_first_try,
               "2x4090 --set pinned_limit=8M")
{
    uint64_t *taken = shared_memory(2 * sizeof *taken);
    sandbox_create("1g");
    gvisor_refuse_holes();
    const char *log =
        ranks_run((struct team){2, "log=info", .before = sandbox_enter}, measure_attach, taken)->log;
    const char *first_try = strstr(log, " MiB could not be pinned");
    cr_assert(first_try, "%s", log);
    while (first_try[-1] != ' ')
        first_try--;
    cr_expect_float_eq((double)taken[1] / MIB, strtod(first_try, NULL), 0.1, "%s", log);
}
