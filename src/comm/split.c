/* Subgroups. They live in the parent's file, so they need no name in /dev/shm. */
#include "bootstrap/join.h"
#include "comm/comm.h"
#include "comm/group.h"

struct color_key {
    int32_t color;
    int32_t key;
};

struct membership {
    int rank;
    int size;
    int leader; /* the subgroup's rank 0, as the parent numbers it */
};

static bool precedes(const struct color_key *color_keys, int a, int b)
{
    return color_keys[a].key != color_keys[b].key ? color_keys[a].key < color_keys[b].key : a < b;
}

static struct membership find_membership(const struct color_key *color_keys, int rank, int size)
{
    struct membership membership = {.leader = rank};
    for (int other = 0; other < size; other++) {
        if (color_keys[other].color != color_keys[rank].color)
            continue;
        membership.size++;
        membership.rank += precedes(color_keys, other, rank);
        membership.leader = precedes(color_keys, other, membership.leader) ? other : membership.leader;
    }
    return membership;
}

static shmccl_status all_gather(shmccl_comm *comm, const void *mine, size_t bytes, void *all)
{
    return shmccl_all_gather(mine, all, bytes, SHMCCL_UINT8, comm, SHMCCL_HOST);
}

/* A failure here must fail the parent, since the other ranks wait in the parent's collectives. */
static shmccl_status join_subgroups(shmccl_comm *comm, struct color_key color_key,
                                    const struct settings *settings, shmccl_comm **subgroup)
{
    struct team *parent = &comm->team;
    struct color_key color_keys[SHMCCL_MAX_RANKS];
    TRY(shmccl_barrier_named(comm, "comm_split"));
    TRY(all_gather(comm, &color_key, sizeof color_key, color_keys));
    struct membership membership = find_membership(color_keys, parent->rank, parent->size);

    struct extent made = {0};
    struct extent control_blocks[SHMCCL_MAX_RANKS];
    if (color_key.color != SHMCCL_NO_COLOR && membership.rank == 0)
        TRY(team_create_subgroup(parent, membership.size, &made));
    TRY(all_gather(comm, &made, sizeof made, control_blocks));
    if (color_key.color != SHMCCL_NO_COLOR) {
        TRY(comm_allocate(subgroup));
        TRY(team_join_subgroup(parent, control_blocks[membership.leader], membership.rank, membership.size,
                               settings, &(*subgroup)->team));
    }
    return shmccl_barrier_named(comm, "comm_split");
}

shmccl_status shmccl_comm_split(shmccl_comm *comm, int color, int key, const shmccl_config *config,
                                shmccl_comm **subgroup)
{
    TRY(comm_check(comm, "comm_split"));
    TRY(group_refuse("comm_split"));
    if (!subgroup)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "comm_split: subgroup is NULL, so there is nowhere to return it");
    if (color < 0 && color != SHMCCL_NO_COLOR)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "comm_split: color is %d, but must be 0 or more, or SHMCCL_NO_COLOR", color);
    struct settings settings = comm->team.settings;
    if (config)
        TRY(settings_resolve(config, &settings));

    shmccl_comm *made = NULL;
    shmccl_status status =
        team_propagate(&comm->team, join_subgroups(comm, (struct color_key){color, key}, &settings, &made));
    if (status == SHMCCL_OK && made)
        status = team_handshake(&made->team);
    return comm_finish_setup(made, status, subgroup);
}
