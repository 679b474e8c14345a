#include "monitor/watch.h"

#include <string.h>

void watch_open(struct watch *watch, struct team *team, enum lane_kind kind, struct lane lane,
                uint64_t offset)
{
    *watch = (struct watch){.team = team, .lane = lane, .kind = kind};
    struct lane_location *location = &team->control->rank_states[team->rank].status_record.lanes[kind];
    location->header_bytes = lane.header_bytes;
    location->counter_count = lane.counter_count;
    location->has_tags = lane.has_tags;
    atomic_store(&location->offset, offset);
}

static bool has_finished(struct lane lane, int rank, uint64_t sequence)
{
    return word_load(lane_counter(lane, rank, COUNTER_FINISHED)) >= sequence;
}

static bool differ(const struct published_call *a, const struct published_call *b)
{
    return kind_encode(a->signature.kind) != kind_encode(b->signature.kind) ||
           a->signature.count != b->signature.count || strcmp(a->label, b->label) != 0;
}

shmccl_status watch_compare(const struct watch *watch, uint64_t sequence)
{
    struct team *team = watch->team;
    struct published_call mine;
    struct published_call theirs;
    if (!published_call_read(watch->lane, team->rank, sequence, &mine))
        return SHMCCL_OK;
    int arrived = 0;
    int mismatched_rank = -1;
    uint64_t checksum = 0;
    for (int rank = 0; rank < team->size && mismatched_rank < 0; rank++) {
        if (!published_call_read(watch->lane, rank, sequence, &theirs))
            continue;
        arrived++;
        checksum += theirs.signature.checksum;
        mismatched_rank = differ(&mine, &theirs) ? rank : -1;
    }
    /* Once this rank has gone on to the next call, what was read above may have been half overwritten. */
    if (lane_latest_sequence(watch->lane, team->rank) != sequence)
        return SHMCCL_OK;
    if (mismatched_rank >= 0)
        return team_fail(team, SHMCCL_ERR_MISMATCH, "the ranks disagree: %s called %s, but %s called %s",
                         team_name_rank(team, team->rank).text,
                         published_call_describe(watch->kind, &mine, sequence).text,
                         team_name_rank(team, mismatched_rank).text,
                         published_call_describe(watch->kind, &theirs, sequence).text);
    if (arrived == team->size && checksum != 0)
        return team_fail(team, SHMCCL_ERR_MISMATCH, "the ranks disagree on %s of %s",
                         mine.signature.kind.is_uneven ? "the counts" : "the end of the name",
                         published_call_describe(watch->kind, &mine, sequence).text);
    return SHMCCL_OK;
}

/* The ranks that have not begun this call. */
static uint64_t find_missing(const struct watch *watch, uint64_t sequence)
{
    uint64_t missing = 0;
    for (int rank = 0; rank < watch->team->size; rank++)
        if (lane_latest_sequence(watch->lane, rank) < sequence)
            missing |= rank_bit(rank);
    return missing;
}

bool watch_inspect(struct watch *watch)
{
    struct team *team = watch->team;
    uint64_t sequence = lane_latest_sequence(watch->lane, team->rank);
    struct published_call mine;
    if (has_finished(watch->lane, team->rank, sequence))
        return false;
    if (!published_call_read(watch->lane, team->rank, sequence, &mine) ||
        watch_compare(watch, sequence) != SHMCCL_OK)
        return true;

    uint64_t gone = team_find_gone(team);
    uint64_t missing = find_missing(watch, sequence);
    uint64_t unfinished = 0;
    for (int rank = 0; rank < team->size; rank++)
        if (!(missing & rank_bit(rank)) && !has_finished(watch->lane, rank, sequence))
            unfinished |= rank_bit(rank);
    uint64_t sum = lane_sum_counters(watch->lane, team->size);
    if (sum != watch->last_sum)
        stall_reset(&watch->stall);
    watch->last_sum = sum;

    struct phrase activity = published_call_describe(watch->kind, &mine, sequence);
    if (gone & (missing | unfinished))
        team_fail_lost(team, gone & (missing | unfinished), activity.text);
    else
        stall_look(&watch->stall, team, activity.text, missing, unfinished);
    return true;
}

void watch_sample(const struct watch *watch, struct sample *sample)
{
    const struct team *team = watch->team;
    uint64_t sequence = lane_latest_sequence(watch->lane, team->rank);
    struct published_call mine;
    if (has_finished(watch->lane, team->rank, sequence) ||
        !published_call_read(watch->lane, team->rank, sequence, &mine))
        return;
    sample_add_collective(sample, watch->kind, &mine.signature, find_missing(watch, sequence));
}
