#include "api/common/cases.h"

/* The same rank, as a member of a part. */
static struct rank split(const struct rank *rank, int color, int key, const shmccl_config *config)
{
    struct rank part = *rank;
    CHECK_OK(shmccl_comm_split(rank->comm, color, key, config, &part.comm));
    part.index = shmccl_comm_rank(part.comm);
    part.size = shmccl_comm_size(part.comm);
    CHECK(shmccl_comm_device(part.comm) == -1, "a part starts with a device");
    if (part.comm && rank->device)
        CHECK_OK(shmccl_comm_attach_device(part.comm, rank->device->ordinal));
    return part;
}

/* Destroying may wait for the whole GPU, so no rank that shares it may have gone on to another call. */
static void destroy_together(struct rank *part)
{
    ranks_barrier();
    shmccl_comm_destroy(part->comm);
    ranks_barrier();
}

static void evens_and_odds(struct rank *rank)
{
    struct rank part = split(rank, rank->index % 2, -rank->index, NULL);
    CHECK(part.size == (rank->index % 2 ? 2 : 3), "the part has %d ranks", part.size);
    CHECK(part.index == part.size - 1 - rank->index / 2, "it is rank %d of its part", part.index);
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
        check_call(&part, (struct call){collective, SHMCCL_INT32, SHMCCL_SUM, 99, .seed = rank->index % 2});
        check_usable(rank);
    }
    destroy_together(&part);
    check_usable(rank);
}

CASE_ON(split, orders_by_key_and_parts_work_beside_their_parent, "8x4090")
{
    run_plan("auto", "auto", (struct team){.size = 5}, evens_and_odds, NULL);
}

static void all_but_the_first(struct rank *rank)
{
    struct rank part = split(rank, rank->index == 0 ? SHMCCL_NO_COLOR : 1000000, 7, NULL);
    CHECK((part.comm == NULL) == (rank->index == 0), "the wrong ranks have a part");
    CHECK(part.index == rank->index - 1, "it is rank %d of its part", part.index);
    if (part.comm)
        check_usable(&part);
    destroy_together(&part);
}

CASE(split, equal_keys_keep_the_order_and_no_color_gives_null)
{
    run_plan("auto", "auto", (struct team){.size = 3}, all_but_the_first, NULL);
    run_plan("auto", "auto", (struct team){.size = 3, .as_threads = true}, all_but_the_first, NULL);
}

static void parts_of_parts(struct rank *rank)
{
    struct rank half = split(rank, rank->index / 2, 0, NULL);
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    struct rank twin = split(&half, 0, 0, NULL);
    struct rank alone = split(&half, half.index, 0, NULL);
    CHECK(half.size == 2 && twin.size == 2 && alone.size == 1, "sizes %d, %d and %d", half.size, twin.size,
          alone.size);
    check_usable(&half);
    destroy_together(&half);
    check_usable(&twin);
    check_usable(&alone);
    destroy_together(&twin);
    destroy_together(&alone);
}

CASE(split, parts_outlive_their_parent_and_split_again)
{
    run_plan("auto", "auto", (struct team){.size = 4}, parts_of_parts, NULL);
}

/* The parent makes no call, so the plans in the log are the parts'. */
static void inherited_and_given_settings(struct rank *rank)
{
    shmccl_config *config;
    CHECK_OK(shmccl_config_copy(rank->config, &config));
    CHECK_OK(shmccl_config_set(config, "algo", "direct"));
    struct rank heir = split(rank, 0, 0, NULL), other = split(rank, 0, 0, config);
    shmccl_config_destroy(config);
    check_usable(&heir);
    check_call(&other, (struct call){REDUCE_SCATTER, SHMCCL_INT32, SHMCCL_SUM, .count = 500});
    destroy_together(&heir);
    destroy_together(&other);
}

CASE(split, a_part_has_its_parents_settings_unless_given_others)
{
    const struct outcome *outcome = run_plan("ring", "auto", (struct team){.size = 3, .settings = "log=info"},
                                             inherited_and_given_settings, NULL);
    expect_plan(outcome, "all_reduce", "ring over");
    expect_plan(outcome, "reduce_scatter", "direct over");
}
