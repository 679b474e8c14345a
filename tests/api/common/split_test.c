#include "api/common/cases.h"

/* The same rank, as a member of a subgroup. */
static struct rank split(const struct rank *rank, int color, int key, const shmccl_config *config)
{
    struct rank subgroup = *rank;
    CHECK_OK(shmccl_comm_split(rank->comm, color, key, config, &subgroup.comm));
    subgroup.index = shmccl_comm_rank(subgroup.comm);
    subgroup.size = shmccl_comm_size(subgroup.comm);
    CHECK(shmccl_comm_device(subgroup.comm) == -1, "a subgroup starts with a device");
    if (subgroup.comm && rank->device)
        CHECK_OK(shmccl_comm_attach_device(subgroup.comm, rank->device->ordinal));
    return subgroup;
}

/* Destroying may wait for the whole GPU, so no rank that shares it may have gone on to another call. */
static void destroy_together(struct rank *subgroup)
{
    ranks_barrier();
    shmccl_comm_destroy(subgroup->comm);
    ranks_barrier();
}

static void evens_and_odds(struct rank *rank)
{
    struct rank subgroup = split(rank, rank->index % 2, -rank->index, NULL);
    CHECK(subgroup.size == (rank->index % 2 ? 2 : 3), "the subgroup has %d ranks", subgroup.size);
    CHECK(subgroup.index == subgroup.size - 1 - rank->index / 2, "it is rank %d of its subgroup",
          subgroup.index);
    for (enum collective collective = 0; collective < COLLECTIVES; collective++) {
        check_call(&subgroup,
                   (struct call){collective, SHMCCL_INT32, SHMCCL_SUM, 99, .seed = rank->index % 2});
        check_usable(rank);
    }
    destroy_together(&subgroup);
    check_usable(rank);
}

CASE_ON(split, orders_by_key_and_subgroups_work_beside_their_parent, "8x4090")
{
    run_plan("auto", "auto", (struct team){.size = 5}, evens_and_odds, NULL);
}

static void all_but_the_first(struct rank *rank)
{
    struct rank subgroup = split(rank, rank->index == 0 ? SHMCCL_NO_COLOR : 1000000, 7, NULL);
    CHECK((subgroup.comm == NULL) == (rank->index == 0), "the wrong ranks have a subgroup");
    CHECK(subgroup.index == rank->index - 1, "it is rank %d of its subgroup", subgroup.index);
    if (subgroup.comm)
        check_usable(&subgroup);
    destroy_together(&subgroup);
}

CASE(split, equal_keys_keep_the_order_and_no_color_gives_null)
{
    run_plan("auto", "auto", (struct team){.size = 3}, all_but_the_first, NULL);
    run_plan("auto", "auto", (struct team){.size = 3, .as_threads = true}, all_but_the_first, NULL);
}

static void nested_subgroups(struct rank *rank)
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

CASE(split, subgroups_outlive_their_parent_and_split_again)
{
    run_plan("auto", "auto", (struct team){.size = 4}, nested_subgroups, NULL);
}

/* The parent makes no call, so the plans in the log are the subgroups'. */
static void inherited_and_given_settings(struct rank *rank)
{
    shmccl_config *config;
    CHECK_OK(shmccl_config_copy(rank->config, &config));
    CHECK_OK(shmccl_config_set(config, "algo", "direct"));
    struct rank inheriting = split(rank, 0, 0, NULL), other = split(rank, 0, 0, config);
    shmccl_config_destroy(config);
    check_usable(&inheriting);
    check_call(&other, (struct call){REDUCE_SCATTER, SHMCCL_INT32, SHMCCL_SUM, .count = 500});
    destroy_together(&inheriting);
    destroy_together(&other);
}

CASE(split, a_subgroup_has_its_parents_settings_unless_given_others)
{
    const struct outcome *outcome = run_plan("ring", "auto", (struct team){.size = 3, .settings = "log=info"},
                                             inherited_and_given_settings, NULL);
    expect_plan(outcome, "all_reduce", "ring over");
    expect_plan(outcome, "reduce_scatter", "direct over");
}

#if !ON_GPU

static void check_timeout_of_subgroup(shmccl_comm *comm, const char *name, const char *value, double expected)
{
    shmccl_config *config = NULL;
    shmccl_comm *subgroup;
    if (name) {
        CHECK_OK(shmccl_config_create(&config));
        CHECK_OK(shmccl_config_set(config, name, value));
    }
    CHECK_OK(shmccl_comm_split(comm, 0, 0, config, &subgroup));
    CHECK(shmccl_comm_timeout(subgroup) == expected, "the timeout is %g", shmccl_comm_timeout(subgroup));
    shmccl_comm_destroy(subgroup);
    shmccl_config_destroy(config);
}

static void inherit_the_timeout(struct rank *rank)
{
    CHECK_OK(shmccl_comm_set_timeout(rank->comm, 77));
    check_timeout_of_subgroup(rank->comm, NULL, NULL, 77);
    check_timeout_of_subgroup(rank->comm, "log", "off", 77);
    check_timeout_of_subgroup(rank->comm, "timeout", "64", 64);
}

Test(split, passes_on_a_timeout_that_was_set_unless_the_config_has_one)
{
    ranks_run((struct team){.size = 2}, inherit_the_timeout, NULL);
}

#endif
