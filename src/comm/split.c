/* Subgroups. They live in the parent's file, so they need no name in /dev/shm. */
#include "comm/comm.h"
#include "comm/group.h"

struct wish {
    int32_t color;
    int32_t key;
};

struct place {
    int rank;
    int size;
    int leader; /* the part's rank 0, as the parent numbers it */
};

static bool precedes(const struct wish *wishes, int a, int b)
{
    return wishes[a].key != wishes[b].key ? wishes[a].key < wishes[b].key : a < b;
}

static struct place find_place(const struct wish *wishes, int rank, int size)
{
    struct place place = {.leader = rank};
    for (int other = 0; other < size; other++) {
        if (wishes[other].color != wishes[rank].color)
            continue;
        place.size++;
        place.rank += precedes(wishes, other, rank);
        place.leader = precedes(wishes, other, place.leader) ? other : place.leader;
    }
    return place;
}

static shmccl_status gather(shmccl_comm *comm, const void *mine, size_t bytes, void *all)
{
    return shmccl_all_gather(mine, all, bytes, SHMCCL_UINT8, comm, SHMCCL_HOST);
}

/* Whatever fails here fails the parent, through which the other ranks are still waiting. */
static shmccl_status register_ranks(shmccl_comm *comm, struct wish wish, const struct settings *settings,
                                    shmccl_comm **part)
{
    struct team *parent = &comm->team;
    struct wish wishes[SHMCCL_MAX_RANKS];
    TRY(shmccl_barrier_named(comm, "comm_split"));
    TRY(gather(comm, &wish, sizeof wish, wishes));
    struct place place = find_place(wishes, parent->rank, parent->size);

    struct extent made = {0};
    struct extent lobbies[SHMCCL_MAX_RANKS];
    if (wish.color != SHMCCL_NO_COLOR && place.rank == 0)
        TRY(team_create_subgroup(parent, place.size, &made));
    TRY(gather(comm, &made, sizeof made, lobbies));
    if (wish.color != SHMCCL_NO_COLOR) {
        TRY(comm_allocate(part));
        TRY(team_join_subgroup(parent, lobbies[place.leader], place.rank, place.size, settings,
                               &(*part)->team));
    }
    return shmccl_barrier_named(comm, "comm_split");
}

shmccl_status shmccl_comm_split(shmccl_comm *comm, int color, int key, const shmccl_config *config,
                                shmccl_comm **part)
{
    TRY(comm_check(comm, "comm_split"));
    TRY(group_refuse("comm_split"));
    if (!part)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_split: part is NULL, so there is nowhere to return it");
    if (color < 0 && color != SHMCCL_NO_COLOR)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "comm_split: color is %d, but must be 0 or more, or SHMCCL_NO_COLOR", color);
    struct settings settings = comm->team.settings;
    if (config)
        TRY(settings_resolve(config, &settings));

    shmccl_comm *made = NULL;
    shmccl_status status =
        team_propagate(&comm->team, register_ranks(comm, (struct wish){color, key}, &settings, &made));
    if (status == SHMCCL_OK && made)
        status = team_handshake(&made->team);
    if (status == SHMCCL_OK && made)
        status = comm_open(made);
    if (status != SHMCCL_OK) {
        shmccl_comm_destroy(made);
        return status;
    }
    *part = made;
    return SHMCCL_OK;
}
