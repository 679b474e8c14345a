#include "api/common/cases.h"

static void each_rank_its_own_instructions(struct rank *rank)
{
    shmccl_config *config;
    CHECK_OK(shmccl_config_copy(rank->config, &config));
    CHECK_OK(shmccl_config_set(config, "simd", rank->index ? "portable" : "auto"));
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, config, &rank->comm));
    shmccl_config_destroy(config);
    for (shmccl_dtype dtype = SHMCCL_FLOAT16; dtype <= SHMCCL_FLOAT64; dtype++)
        check_call(rank, (struct call){ALL_REDUCE, dtype, SHMCCL_AVG, 1001, .is_rough = true});
}

Test(simd, ranks_with_different_instructions_get_the_same_bits)
{
    struct team team = {.size = 3, .settings = "algo=oneshot", .without_comm = true};
    ranks_run(team, each_rank_its_own_instructions, NULL);
}
