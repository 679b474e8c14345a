#include "api/ddp/launched.h"
#include "support/box.h"

static void has_two_gpus(struct rank *rank)
{
    check_init(rank, SHMCCL_DDP_CPU, -1);
    check_init(rank, SHMCCL_DDP_AUTO, rank->index % 2);
    check_init(rank, SHMCCL_DDP_GPU, rank->index % 2);
}

SIMULATED_TEST(job, deals_out_the_gpus_in_turn_unless_told_to_take_the_cpu, "2x4090")
{
    launch(3, has_two_gpus);
}
