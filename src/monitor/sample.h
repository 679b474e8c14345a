/* What one rank's calls on one communicator are doing at one moment, and how that adds to a profile. */
#pragma once

#include "monitor/profile.h"
#include "monitor/team.h"

struct sample {
    const struct team *team;
    int count;
    struct sampled_row {
        int row;
        uint64_t missing; /* the ranks that have not begun the call. Without any it is moving data */
        bool is_roundable;
        bool is_compressible;
    } rows[PROFILE_ROWS];
};

/* Messages that are under way together may share a row. It is moving if any of them is. */
void sample_add(struct sample *sample, struct sampled_row call);
/* Also works out its row, and which wires would shorten it. */
void sample_add_collective(struct sample *sample, enum lane_kind kind, const struct signature *signature,
                           uint64_t missing);

/* The samples of all of a process's communicators at one moment. A rank may be in several. */
struct sample_round {
    struct profile *profile;
    uint64_t nanoseconds; /* that the moment stands for */
    struct sampled_rank {
        bool is_seen;
        bool is_moving;
        const struct team *team; /* of a wait, or NULL */
        uint64_t missing;
    } ranks[PROFILE_RANKS]; /* as in the profile */
};

void sample_round_add(struct sample_round *round, const struct sample *sample);
void sample_round_end(const struct sample_round *round);
