/* SHMCCL_WIRE reaches a program for NCCL through the variable alone. */
#include "api/nccl/harness.h"

#include <stdlib.h>

static void sum_and_gather(struct rank *rank)
{
    setenv("SHMCCL_WIRE", "int8", 1);
    setenv("SHMCCL_LOG", "info", 1);
    ncclComm_t comm = nccl_join(rank);
    nccl_check_call(
        rank,
        (struct call){ALL_REDUCE, SHMCCL_FLOAT32, SHMCCL_SUM, 70001, .is_rough = true, .wire.steps = 127},
        comm);
    nccl_check_call(rank, (struct call){ALL_GATHER, SHMCCL_BFLOAT16, .count = 70001}, comm);
    CHECK_NCCL(ncclCommDestroy(comm));
}

SIMULATED_TEST(wire, codes_sums_and_copies_of_bfloat16, "2x4090")
{
    const char *log = nccl_ranks_run((struct team){.size = 2}, sum_and_gather)->log;
    cr_assert(count_in(log, " as int8") == 1 && count_in(log, " as lossless") == 1, "%s", log);
}
