/* What every call computes. This is also compiled with NVIDIA's header, to pin values and argument order. */
#include "api/nccl/harness.h"

#include <string.h>

#if NCCL_MINOR < 28
#include "nccl/newer_calls.h"
#endif

static void each_type_and_operation(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    for (shmccl_dtype dtype = 0; dtype < REFERENCE_DTYPES; dtype++) {
        if (dtype == SHMCCL_INT16 || dtype == SHMCCL_BOOL)
            continue;
        for (shmccl_op op = 0; op <= SHMCCL_AVG; op++)
            nccl_check_call(rank, (struct call){ALL_REDUCE, dtype, op, .count = 41, .is_rough = true}, comm);
        nccl_check_call(rank, (struct call){ALL_GATHER, dtype, .count = 5}, comm);
    }
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(calls, every_type_and_operation_is_the_one_that_its_name_says, "4x4090")
{
    nccl_ranks_run((struct team){.size = 3}, each_type_and_operation);
}

static void each_collective(struct rank *rank)
{
    static const enum collective collectives[] = {ALL_REDUCE, BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER};
    static const size_t counts[] = {0, 1, 3001};
    ncclComm_t comm = nccl_join(rank);
    for (size_t size = 0; size < LENGTH_OF(counts); size++) {
        struct call call = {ALL_TO_ALL, SHMCCL_FLOAT16, SHMCCL_MAX, counts[size], .root = 1};
        nccl_check_call(rank, call, comm);
        for (size_t index = 0; index < 2 * LENGTH_OF(collectives); index++) {
            call.collective = collectives[index / 2];
            call.in_place = index % 2;
            nccl_check_call(rank, call, comm);
        }
    }
    CHECK_NCCL(ncclCommFinalize(comm));
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(calls, every_collective_and_sendrecv_works_in_place_and_out_of_place, "4x3090-nvlink")
{
    nccl_ranks_run((struct team){.size = 3}, each_collective);
}

static void premultiply(struct rank *rank)
{
    ncclComm_t comm = nccl_join(rank);
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, 2 * sizeof(float), 0);
    float *on_device = (float *)buffer.start;
    float *on_host = (float *)buffer.contents;
    for (int is_on_device = 0; is_on_device < 2; is_on_device++) {
        float factor = rank->index ? -0.5F : 3;
        on_host[0] = rank->index ? 4 : 10;
        on_host[1] = factor;
        ncclRedOp_t op;
        CHECK_NCCL(is_on_device
                       ? ncclRedOpCreatePreMulSum(&op, on_device + 1, ncclFloat, ncclScalarDevice, comm)
                       : ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarHostImmediate, comm));
        buffer_upload(&buffer);
        CHECK_NCCL(ncclGroupStart());
        CHECK_NCCL(ncclAllReduce(on_device, on_device, 1, ncclFloat, op, comm, rank->stream));
        CHECK_NCCL(ncclRedOpDestroy(op, comm));
        CHECK_NCCL(ncclGroupEnd());
        buffer_download(&buffer);
        CHECK(on_host[0] == 3 * 10 - 0.5F * 4, "the sum is %g", on_host[0]);
        CHECK_RESULT(ncclAllReduce(on_device, on_device, 1, ncclFloat, op, comm, rank->stream),
                     ncclInvalidArgument, "no operation created on this communicator");
    }
    buffer_free(&buffer);
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(calls, a_premultiplied_sum_takes_either_factor_and_may_be_destroyed_before_it_runs, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, premultiply);
}

static void later_calls(struct rank *rank)
{
    ncclComm_t comm;
    ncclUniqueId ids[] = {nccl_id(rank), nccl_id(rank)};
    CHECK_NCCL(ncclCommInitRankScalable(&comm, rank->size, rank->index, 2, ids, NULL));
    void *memory;
    void *registration;
    CHECK_NCCL(ncclMemAlloc(&memory, 16));
    CHECK_NCCL(ncclCommRegister(comm, memory, 16, &registration));
    char *start = memory;
    char text[17] = "";
    device_copy(rank->device, start, rank->index ? "efgh............" : "abcd............", 16);
    CHECK_NCCL(ncclAlltoAll(start, start + 4, 1, ncclHalf, comm, rank->stream));
    CHECK_NCCL(ncclGather(start, start + 8, 2, ncclFloat8e4m3, 1, comm, rank->stream));
    CHECK_NCCL(ncclScatter(start, start + 12, 1, ncclHalf, 0, comm, rank->stream));
    device_copy(rank->device, text, start, 16);
    CHECK(strcmp(text, rank->index ? "efghcdghabefcd.." : "abcdabef....ab..") == 0, "the buffer has %s",
          text);
    CHECK_NCCL(ncclCommDeregister(comm, registration));
    CHECK_NCCL(ncclMemFree(memory));
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(calls, the_common_calls_of_later_versions_work, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, later_calls);
}

static void split_twice(struct rank *rank)
{
    ncclComm_t comm;
    ncclComm_t subgroups[2];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.maxCTAs = 4;
    CHECK_NCCL(ncclCommInitRankConfig(&comm, rank->size, nccl_id(rank), rank->index, &config));
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(ncclCommSplit(comm, rank->index ? 7 : NCCL_SPLIT_NOCOLOR, 0, &subgroups[0], NULL));
    CHECK_NCCL(ncclCommSplit(comm, 0, -rank->index, &subgroups[1], &config));
    CHECK_NCCL(ncclGroupEnd());
    CHECK_NCCL(ncclCommDestroy(comm));
    CHECK(!subgroups[0] == (rank->index == 0), "the wrong ranks were left out");
    for (int index = !subgroups[0]; index < 2; index++) {
        struct rank within = *rank;
        int device;
        CHECK_NCCL(ncclCommUserRank(subgroups[index], &within.index));
        CHECK_NCCL(ncclCommCount(subgroups[index], &within.size));
        CHECK_NCCL(ncclCommCuDevice(subgroups[index], &device));
        CHECK(within.index == (index ? 2 - rank->index : rank->index - 1) && within.size == 2 + index &&
                  device == rank->device->ordinal,
              "rank %d of %d on device %d in subgroup %d", within.index, within.size, device, index);
        nccl_check_call(&within, (struct call){ALL_GATHER, SHMCCL_INT64, .count = 9}, subgroups[index]);
        CHECK_NCCL(ncclCommDestroy(subgroups[index]));
    }
}

GPU_TEST(calls, splits_keep_their_order_in_a_group_and_outlive_their_parent, "4x4090")
{
    nccl_ranks_run((struct team){.size = 3}, split_twice);
}

static void join_without_blocking(struct rank *rank)
{
    ncclComm_t comm;
    ncclComm_t subgroup;
    ncclResult_t state;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (rank->index == 1)
        ranks_barrier();
    CHECK_RESULT(ncclCommInitRankConfig(&comm, 2, nccl_id(rank), rank->index, &config), ncclInProgress, "");
    if (rank->index == 0) {
        CHECK_NCCL(ncclCommGetAsyncError(comm, &state));
        CHECK_RESULT(state, ncclInProgress, "");
        CHECK_RESULT(ncclBcast(NULL, 0, ncclInt, 0, comm, rank->stream), ncclInvalidUsage,
                     "still being set up");
        ranks_barrier();
    }
    CHECK_NCCL(nccl_await_change(comm, ncclInProgress));
    CHECK_RESULT(ncclCommSplit(comm, 0, 0, &subgroup, NULL), ncclInProgress, "");
    CHECK_NCCL(nccl_await_change(comm, ncclInProgress));
    nccl_check_call(rank, SOME_SUM, subgroup);
    CHECK_NCCL(ncclCommDestroy(subgroup));
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(calls, a_nonblocking_init_returns_before_its_peer_has_come, "2x4090")
{
    nccl_ranks_run((struct team){.size = 2}, join_without_blocking);
}
