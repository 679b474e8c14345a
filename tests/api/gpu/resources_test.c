/* What further communicators on one device take, and what attach measures. */
#include "api/common/cases.h"
#include "api/gpu/fault_sweep.h"
#include "support/injected_fault.h"
#include "support/sandbox.h"

#include <cuda_runtime_api.h>
#include <string.h>

static struct rank attach_subgroup(const struct rank *rank)
{
    struct rank member = *rank;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &member.comm));
    CHECK_OK(try_attach(rank, member.comm));
    return member;
}

static size_t free_device_bytes(void)
{
    size_t free_bytes;
    size_t total;
    CHECK_CUDA(cudaMemGetInfo(&free_bytes, &total));
    return free_bytes;
}

static void measure_a_subgroup(struct rank *rank)
{
    shmccl_comm *subgroup;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &subgroup));
    uint64_t shared = sandbox_used_bytes();
    size_t on_device = free_device_bytes();
    int64_t streams = simulator_count("streams");
    ranks_barrier();
    CHECK_OK(try_attach(rank, subgroup));
    shared = sandbox_used_bytes() - shared;
    on_device -= free_device_bytes();
    CHECK(shared > 0 && shared <= 56 * MIB && on_device > 0 && on_device <= 16 * MIB,
          "it pins %lu bytes, and takes %zu on the device", shared, on_device);
    CHECK(shmccl_comm_device_bytes(subgroup) == on_device, "it counts %zu of its %zu bytes on the device",
          shmccl_comm_device_bytes(subgroup), on_device);
    CHECK(simulator_count("streams") - streams == 2, "it has copy streams of its own");
    ranks_barrier();
    shmccl_comm_destroy(subgroup);
}

SIMULATED_TEST(resources, of_a_subgroup_are_little_memory_and_no_copy_streams, "4x3090-p2p")
{
    sandbox_create("2g");
    ranks_run((struct team){4, .on_gpu = true, .before = sandbox_enter}, measure_a_subgroup, NULL);
}

static void count_device_bytes(struct rank *rank)
{
    size_t before = free_device_bytes();
    struct rank member = attach_subgroup(rank);
    size_t counted = shmccl_comm_device_bytes(member.comm);
    CHECK(counted == before - free_device_bytes(), "it counts %zu bytes", counted);
    shmccl_comm_destroy(member.comm);
}

SIMULATED_TEST(resources, of_a_route_that_attach_has_dropped_are_not_counted, "2x4090-broken-p2p")
{
    ranks_run((struct team){2, .on_gpu = true}, count_device_bytes, NULL);
}

/* Were both calls to queue on the shared streams, each rank's second would wait behind its first. */
static void call_in_opposite_orders(struct rank *rank)
{
    struct rank members[] = {*rank, attach_subgroup(rank)};
    cudaStream_t streams[] = {rank->stream, cudaStreamPerThread};
    for (int round = 0; round < 3; round++) {
        struct trial *trials[2];
        for (int index = 0; index < 2; index++)
            trials[index] = trial_prepare(&members[index], (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM,
                                                                         3000, .seed = 2 * round + index});
        CHECK_CUDA(cudaDeviceSynchronize());
        for (int turn = rank->index + round; turn < rank->index + round + 2; turn++)
            CHECK_OK(trial_issue(trials[turn % 2], streams[turn % 2]));
        for (int index = 0; index < 2; index++) {
            trial_verify(trials[index], streams[index]);
            trial_free(trials[index]);
        }
    }
    shmccl_comm_destroy(members[1].comm);
}

SIMULATED_TEST(resources, shared_copy_streams_set_no_order_between_communicators, "2x4090")
{
    if (!box_excuses_concurrency() && !box_excuses_blocking())
        run_plan("direct", "memcpy", (struct team){2, .settings = SMALL_CHUNKS}, call_in_opposite_orders,
                 NULL);
}

static void attach_twice(struct rank *rank)
{
    struct rank member = attach_subgroup(rank);
    check_each_collective(&member);
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, 100001, .is_rough = true});
    shmccl_comm_destroy(member.comm);
}

/* The simulator's times mean nothing, but the ranks must still agree on them and on the plans. */
GPU_TEST(resources, the_link_is_timed_once_and_all_ranks_plan_alike, "4x4090")
{
    struct team team = {3, "link=auto p2p=off memory=8M log=info", .on_gpu = true};
    const char *log = ranks_run(team, attach_twice, NULL)->log;
    int timings = strstr(log, "gated, because ranks share") ? 0 : 1;
    cr_assert_eq(count_in(log, "the link was timed: copy:"), timings, "%s", log);
}
