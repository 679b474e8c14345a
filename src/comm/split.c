/* Subgroups. They live in the parent's file, so they need no name in /dev/shm. */
#include "bootstrap/join.h"
#include "bootstrap/setup.h"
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

/* How one rank fared in a step of the split. */
struct report {
    struct extent control_block; /* from a leader */
    shmccl_status status;
    struct phrase cause;
};
_Static_assert(sizeof(struct report) <= BOOTSTRAP_PAYLOAD_BYTES, "a report is one all-gather");

struct split {
    struct team *parent;
    struct color_key color_keys[SHMCCL_MAX_RANKS];
    struct membership membership;
    uint64_t failed; /* the members whose last step failed, as the subgroup numbers them */
};

/*
 * All ranks of the parent tell each other how a step went. Returns the first error among this rank's fellow
 * members, so that a lack of memory or threads fails that subgroup and leaves the parent whole.
 */
static shmccl_status share_outcome(struct split *split, shmccl_status status, struct extent control_block)
{
    struct team *parent = split->parent;
    struct report report = {control_block, status, phrase_format("%s", shmccl_last_error())};
    TRY(bootstrap_all_gather(parent, "comm_split", &report, sizeof report, NULL));
    int color = split->color_keys[parent->rank].color;
    status = SHMCCL_OK;
    for (int rank = 0; rank < parent->size; rank++) {
        bootstrap_read(parent, rank, &report, sizeof report);
        if (split->color_keys[rank].color != color || report.status == SHMCCL_OK)
            continue;
        split->failed |= rank_bit(find_membership(split->color_keys, rank, parent->size).rank);
        if (status == SHMCCL_OK)
            status = error_set(report.status, "comm_split: %s: %s", team_name_rank(parent, rank).text,
                               phrase_printable(report.cause.text, sizeof report.cause.text).text);
    }
    return status;
}

static shmccl_status join(const struct split *split, struct extent control_block,
                          const struct settings *settings, shmccl_comm **subgroup)
{
    TRY(comm_allocate(subgroup));
    return team_join_subgroup(split->parent, control_block, split->membership.rank, split->membership.size,
                              settings, &(*subgroup)->team);
}

/* Every rank takes part in both exchanges, however its own subgroup fares. */
static shmccl_status join_subgroups(shmccl_comm *comm, struct color_key color_key,
                                    const struct settings *settings, shmccl_comm **subgroup)
{
    struct team *parent = &comm->team;
    struct split split = {.parent = parent};
    TRY(shmccl_barrier_named(comm, "comm_split"));
    TRY(bootstrap_all_gather(parent, "comm_split", &color_key, sizeof color_key, split.color_keys));
    split.membership = find_membership(split.color_keys, parent->rank, parent->size);
    bool is_member = color_key.color != SHMCCL_NO_COLOR;
    bool is_leader = is_member && split.membership.rank == 0;

    struct extent made = {0};
    shmccl_status status = is_leader ? team_create_subgroup(parent, split.membership.size, &made) : SHMCCL_OK;
    status = share_outcome(&split, status, made);
    TRY(team_status(parent));
    if (status != SHMCCL_OK) {
        TRY(bootstrap_all_gather(parent, "comm_split", &(struct report){0}, sizeof(struct report), NULL));
        return status;
    }
    struct report leader;
    bootstrap_read(parent, split.membership.leader, &leader, sizeof leader);
    shmccl_status joined = is_member ? join(&split, leader.control_block, settings, subgroup) : SHMCCL_OK;
    status = share_outcome(&split, joined, made);
    if (is_member && joined == SHMCCL_OK)
        team_excuse(&(*subgroup)->team, split.failed);
    else if (is_leader && split.failed == all_ranks(split.membership.size))
        segment_give_back(parent->segment, made);
    return status;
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
    shmccl_status status = join_subgroups(comm, (struct color_key){color, key}, &settings, &made);
    if (status == SHMCCL_OK && made) {
        if (team_timeout_was_set(&comm->team) && !(config && settings.is_timeout_from_config))
            made->team.timeout = comm->team.timeout;
        status = team_handshake(&made->team);
    }
    return comm_finish_setup(made, comm, status, subgroup);
}
