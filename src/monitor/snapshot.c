#include "monitor/snapshot.h"

#include "monitor/published_call.h"

#include <stdlib.h>
#include <unistd.h>

#define MOST_LANE_BYTES MIB

/* Returns NULL unless all the bytes are there. */
static void *read_copy(int file, uint64_t offset, size_t bytes)
{
    void *copy = aligned_alloc(LINE_BYTES, round_up(bytes, LINE_BYTES));
    if (copy && pread(file, copy, bytes, (off_t)offset) == (ssize_t)bytes)
        return copy;
    free(copy);
    return NULL;
}

struct snapshot snapshot_take(int file, uint64_t offset)
{
    struct control_block *front = read_copy(file, offset, sizeof *front);
    uint32_t size = front && control_is_readable(front) ? front->size : 0;
    free(front);
    struct control_block *control = size ? read_copy(file, offset, control_bytes((int)size)) : NULL;
    if (control && control->size == size)
        return (struct snapshot){file, offset, .control = control};
    free(control);
    return (struct snapshot){file, offset, .control = NULL};
}

static void add_last_calls(const struct snapshot *snapshot, int rank, enum lane_kind kind,
                           struct rank_status *rank_status)
{
    const struct lane_location *location = &snapshot->control->rank_states[rank].status_record.lanes[kind];
    struct lane lane = {.header_bytes = location->header_bytes,
                        .counter_count = location->counter_count,
                        .has_tags = location->has_tags};
    size_t bytes = lane_rank_bytes(lane);
    if (!location->offset || !lane.header_bytes || lane.header_bytes % LINE_BYTES || !lane.counter_count ||
        bytes > MOST_LANE_BYTES)
        return;
    /* The copy has only this rank's headers and counters, so there it is rank 0. */
    lane.start = read_copy(snapshot->file, location->offset + rank * bytes, bytes);
    if (!lane.start)
        return;
    uint64_t latest = lane_latest_sequence(lane, 0);
    for (int age = latest > 1; age >= 0 && latest > 0; age--) {
        struct published_call call;
        if (!published_call_read(lane, 0, latest - age, &call))
            continue;
        struct phrase name = published_call_describe(kind, &call, latest - age);
        rank_status->calls[rank_status->call_count++] =
            (struct last_call){phrase_printable(name.text, sizeof name.text),
                               *lane_counter(lane, 0, COUNTER_FINISHED) >= latest - age};
    }
    free(lane.start);
}

bool snapshot_read_wait(const struct control_block *control, int rank, struct wait_report *wait)
{
    const struct rank_state *rank_state = &control->rank_states[rank];
    if (rank_state_presence(rank_state) != PRESENCE_HERE || control->failure)
        return false;
    if (wait_board_read(&rank_state->status_record.wait_here, wait)) {
        *wait->place.text = '\0';
        return true;
    }
    bool is_waiting = wait_board_read(&rank_state->status_record.wait_anywhere, wait);
    wait->missing = wait->unfinished = 0;
    return is_waiting && wait->communicator != control->identity;
}

static void add_wait(const struct snapshot *snapshot, int rank, struct rank_status *rank_status)
{
    struct wait_report wait;
    /* A stopped rank's status record is out of date. */
    if ((snapshot->stopped & rank_bit(rank)) || !snapshot_read_wait(snapshot->control, rank, &wait))
        return;
    rank_status->is_waiting = true;
    rank_status->activity = wait.activity;
    rank_status->place = wait.place;
    rank_status->seconds = wait.seconds;
    rank_status->awaited =
        (wait.missing | (wait.unfinished & snapshot->stopped)) & all_ranks((int)snapshot->control->size);
}

struct rank_status snapshot_rank(const struct snapshot *snapshot, int rank)
{
    static const char *const states[] = {[PRESENCE_ABSENT] = "absent",
                                         [PRESENCE_HERE] = "running",
                                         [PRESENCE_LEFT] = "left",
                                         [PRESENCE_DEAD] = "dead"};
    const struct rank_state *rank_state = &snapshot->control->rank_states[rank];
    enum presence presence = rank_state_presence(rank_state);
    struct rank_status rank_status = {.pid = presence == PRESENCE_ABSENT ? 0 : rank_state->pid,
                                      .device = rank_state->status_record.device,
                                      .bus_id = phrase_printable(rank_state->status_record.bus_id,
                                                                 sizeof rank_state->status_record.bus_id)};
    for (enum lane_kind kind = 0; kind < LANE_KIND_COUNT; kind++)
        add_last_calls(snapshot, rank, kind, &rank_status);
    add_wait(snapshot, rank, &rank_status);
    rank_status.state = snapshot->stopped & rank_bit(rank) ? "stopped"
                        : rank_status.is_waiting           ? "waiting"
                                                           : states[presence];
    return rank_status;
}

uint64_t snapshot_stragglers(const struct snapshot *snapshot)
{
    uint64_t awaited = 0;
    uint64_t waiters = 0;
    for (int rank = 0; rank < (int)snapshot->control->size; rank++) {
        struct rank_status rank_status = {0};
        add_wait(snapshot, rank, &rank_status);
        awaited |= rank_status.awaited;
        waiters |= rank_status.awaited ? rank_bit(rank) : 0;
    }
    /* If all of them wait too, they wait in a circle. */
    return awaited & ~waiters ? awaited & ~waiters : awaited;
}

void snapshot_write_rank(const struct snapshot *snapshot, int rank, struct text *text)
{
    struct rank_status rank_status = snapshot_rank(snapshot, rank);
    text_add(text, "\n  rank %d", rank);
    if (rank_status.pid)
        text_add(text, ", pid %d", rank_status.pid);
    if (*rank_status.bus_id.text)
        text_add(text, ", GPU %d (%s)", rank_status.device, rank_status.bus_id.text);
    text_add(text, ": %s", rank_status.state);
    for (const struct last_call *call = rank_status.calls; call < rank_status.calls + rank_status.call_count;
         call++)
        text_add(text, "\n    %-9s%s", call->has_finished ? "finished" : "began", call->name.text);
    if (rank_status.is_waiting)
        text_add(text, "\n    %-9s%.1f s%s%s in %s%s%s", "waited", rank_status.seconds,
                 rank_status.awaited ? " for " : "",
                 rank_status.awaited ? phrase_ranks(rank_status.awaited).text : "", rank_status.activity.text,
                 *rank_status.place.text ? " on " : "", rank_status.place.text);
}

void snapshot_write_stragglers(const struct snapshot *snapshot, struct text *text)
{
    uint64_t stragglers = snapshot_stragglers(snapshot);
    if (stragglers)
        text_add(text, "\n  held up by %s", phrase_ranks(stragglers).text);
}
