/* Joins a team and leaves it. team_leave must follow a join, even one that failed. */
#pragma once

#include "monitor/team.h"

shmccl_status team_join(const char *job, int rank, int size, const struct settings *settings,
                        struct team *team);
/*
 * A split: one member of a subgroup creates its control block in the parent's file, and tells the others
 * where. Each then joins. After a barrier on the parent, from which on the subgroup detects a death itself,
 * they do the handshake.
 */
shmccl_status team_create_subgroup(struct team *parent, int size, struct extent *where);
shmccl_status team_join_subgroup(const struct team *parent, struct extent where, int rank, int size,
                                 const struct settings *settings, struct team *team);
shmccl_status team_handshake(struct team *team);
/* For each rank that has joined, before it leaves: these ranks could not join, and will not leave either. */
void team_excuse(struct team *team, uint64_t ranks);
/* The last rank to leave returns the regions' memory. */
void team_leave(struct team *team);
/* Before team_leave, if this rank's GPU may go on using the regions: they will never be reused. */
void team_withhold_regions(struct team *team);
