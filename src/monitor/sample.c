#include "monitor/sample.h"

#include "plan/wire.h"

void sample_add(struct sample *sample, struct sampled_row call)
{
    struct sampled_row *same = sample->rows;
    while (same < sample->rows + sample->count && same->row != call.row)
        same++;
    if (same == sample->rows + sample->count)
        sample->rows[sample->count++] = call;
    else
        same->missing = same->missing && call.missing ? same->missing | call.missing : 0;
}

void sample_add_collective(struct sample *sample, enum lane_kind kind, const struct signature *signature,
                           uint64_t missing)
{
    const struct team *team = sample->team;
    struct call_kind call = signature->kind;
    int row = collective_row(signature, team->size);
    if (row < 0)
        return;
    bool is_large =
        !kind_has_common_length(call) || collective_bytes(signature, team->size) > LARGEST_UNCODED_BYTES;
    bool is_codable = is_large && kind == LANE_STREAM && team->size > 1 && call.route != ROUTE_P2P &&
                      call.route != ROUTE_STAGED && team->settings.wire == FORMAT_EXACT;
    sample_add(sample,
               (struct sampled_row){profile_row(kind, row), missing, is_codable && wire_could_round(call),
                                    is_codable && call.dtype == SHMCCL_BFLOAT16});
}

static uint64_t key_of(const struct team *team, int rank)
{
    return team->control->rank_states[rank].status_record.profile_key;
}

static void add_to_row(const struct sample_round *round, const struct sampled_row *call, int size)
{
    _Atomic uint64_t *row = round->profile->rows[call->row];
    int sharers = call->row % LANE_ROWS >= OPERATION_SEND * SIZE_RANGES ? 1 : size;
    uint64_t share = round->nanoseconds / sharers;
    figure_add(&row[call->missing ? ROW_WAITING : ROW_MOVING], share);
    if (call->missing)
        return;
    figure_add(&row[ROW_MOVING_SAMPLES], SAMPLE_UNITS / sharers);
    figure_add(&row[ROW_ROUNDABLE], call->is_roundable ? share : 0);
    figure_add(&row[ROW_COMPRESSIBLE], call->is_compressible ? share : 0);
}

void sample_round_add(struct sample_round *round, const struct sample *sample)
{
    const struct team *team = sample->team;
    const struct profile_rank *entry = profile_find_rank(round->profile, key_of(team, team->rank));
    struct sampled_rank unlisted = {0};
    struct sampled_rank *rank = entry ? &round->ranks[entry - round->profile->ranks] : &unlisted;
    rank->is_seen = true;
    for (const struct sampled_row *call = sample->rows; call < sample->rows + sample->count; call++) {
        add_to_row(round, call, team->size);
        rank->is_moving |= !call->missing;
        if (call->missing && (!rank->team || rank->team == team)) {
            rank->team = team;
            rank->missing |= call->missing;
        }
    }
}

/* A rank that is late because it waits for another passes the blame on, but never back to `waiter`. */
static struct profile_rank *find_cause(struct profile *profile, const struct profile_rank *waiter,
                                       uint64_t key)
{
    struct profile_rank *cause = profile_find_rank(profile, key);
    for (int steps = 0; cause && steps < SHMCCL_MAX_RANKS; steps++) {
        struct profile_rank *next = profile_find_rank(profile, cause->awaited);
        if (!next || next == waiter)
            break;
        cause = next;
    }
    return cause;
}

static void add_wait(const struct sample_round *round, struct profile_rank *waiter,
                     const struct sampled_rank *sampled)
{
    figure_add(&waiter->figures[RANK_WAITING], round->nanoseconds);
    for (uint64_t ranks = sampled->missing; ranks; ranks &= ranks - 1) {
        struct profile_rank *cause =
            find_cause(round->profile, waiter, key_of(sampled->team, __builtin_ctzll(ranks)));
        if (cause)
            figure_add(&cause->figures[RANK_CAUSED],
                       round->nanoseconds / __builtin_popcountll(sampled->missing));
    }
}

void sample_round_end(const struct sample_round *round)
{
    for (int index = 0; index < PROFILE_RANKS; index++) {
        const struct sampled_rank *sampled = &round->ranks[index];
        struct profile_rank *rank = &round->profile->ranks[index];
        if (!sampled->is_seen)
            continue;
        bool is_waiting = sampled->team && !sampled->is_moving;
        rank->awaited = is_waiting ? key_of(sampled->team, __builtin_ctzll(sampled->missing)) : 0;
        figure_add(&rank->figures[RANK_OBSERVED], round->nanoseconds);
        if (sampled->is_moving)
            figure_add(&rank->figures[RANK_MOVING], round->nanoseconds);
        else if (is_waiting)
            add_wait(round, rank, sampled);
    }
}
