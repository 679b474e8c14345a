#include "monitor/snapshot.h"

#include "monitor/watch.h"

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

struct view view_take(int file, uint64_t offset)
{
    struct lobby *front = read_copy(file, offset, sizeof *front);
    uint32_t size = front && lobby_is_readable(front) ? front->size : 0;
    free(front);
    struct lobby *lobby = size ? read_copy(file, offset, lobby_bytes((int)size)) : NULL;
    if (lobby && lobby->size == size)
        return (struct view){file, offset, .lobby = lobby};
    free(lobby);
    return (struct view){file, offset, .lobby = NULL};
}

static void add_last_calls(const struct view *view, int rank, enum lane_kind kind, struct standing *standing)
{
    const struct lane_place *place = &view->lobby->seats[rank].notice.lanes[kind];
    struct lane lane = {.header_bytes = place->header_bytes, .counter_count = place->counter_count};
    size_t bytes = lane_rank_bytes(lane);
    if (!place->offset || !lane.header_bytes || lane.header_bytes % LINE_BYTES || !lane.counter_count ||
        bytes > MOST_LANE_BYTES)
        return;
    /* In the copy this rank's part comes first. */
    lane.start = read_copy(view->file, place->offset + rank * bytes, bytes);
    if (!lane.start)
        return;
    uint64_t latest = lane_latest_sequence(lane, 0);
    for (int age = latest > 1; age >= 0 && latest > 0; age--) {
        struct phrase name;
        if (watch_describe(lane, kind, 0, latest - age, &name))
            standing->calls[standing->call_count++] =
                (struct last_call){phrase_printable(name.text, sizeof name.text),
                                   *lane_counter(lane, 0, COUNTER_FINISHED) >= latest - age};
    }
    free(lane.start);
}

static void add_wait(const struct view *view, int rank, struct standing *standing)
{
    const struct seat *seat = &view->lobby->seats[rank];
    struct wait_report wait;
    /* A stopped rank's notice is as old as the stop. */
    if (seat_presence(seat) != PRESENCE_HERE || (view->stopped & rank_bit(rank)) || view->lobby->failure ||
        !notice_read_wait(&seat->notice, seat->heartbeat, &wait))
        return;
    standing->is_waiting = true;
    standing->activity = phrase_printable(wait.activity.text, sizeof wait.activity.text);
    standing->seconds = wait.seconds;
    standing->awaited =
        (wait.missing | (wait.unfinished & view->stopped)) & all_ranks((int)view->lobby->size);
}

struct standing view_rank(const struct view *view, int rank)
{
    static const char *const states[] = {[PRESENCE_ABSENT] = "absent",
                                         [PRESENCE_HERE] = "running",
                                         [PRESENCE_LEFT] = "left",
                                         [PRESENCE_DEAD] = "dead"};
    const struct seat *seat = &view->lobby->seats[rank];
    enum presence presence = seat_presence(seat);
    struct standing standing = {.pid = presence == PRESENCE_ABSENT ? 0 : seat->pid,
                                .device = seat->notice.device,
                                .bus_id = phrase_printable(seat->notice.bus_id, sizeof seat->notice.bus_id)};
    for (enum lane_kind kind = 0; kind < LANE_KIND_COUNT; kind++)
        add_last_calls(view, rank, kind, &standing);
    add_wait(view, rank, &standing);
    standing.state = view->stopped & rank_bit(rank) ? "stopped"
                     : standing.is_waiting          ? "waiting"
                                                    : states[presence];
    return standing;
}

uint64_t view_stragglers(const struct view *view)
{
    uint64_t awaited = 0;
    uint64_t waiters = 0;
    for (int rank = 0; rank < (int)view->lobby->size; rank++) {
        struct standing standing = {0};
        add_wait(view, rank, &standing);
        awaited |= standing.awaited;
        waiters |= standing.awaited ? rank_bit(rank) : 0;
    }
    /* If all of them wait too, they wait in a circle. */
    return awaited & ~waiters ? awaited & ~waiters : awaited;
}

void view_write_rank(const struct view *view, int rank, struct text *text)
{
    struct standing standing = view_rank(view, rank);
    text_add(text, "\n  rank %d", rank);
    if (standing.pid)
        text_add(text, ", pid %d", standing.pid);
    if (*standing.bus_id.text)
        text_add(text, ", GPU %d (%s)", standing.device, standing.bus_id.text);
    text_add(text, ": %s", standing.state);
    for (const struct last_call *call = standing.calls; call < standing.calls + standing.call_count; call++)
        text_add(text, "\n    %-9s%s", call->has_finished ? "finished" : "began", call->name.text);
    if (standing.is_waiting)
        text_add(text, "\n    %-9s%.1f s%s%s in %s", "waited", standing.seconds,
                 standing.awaited ? " for " : "", standing.awaited ? phrase_ranks(standing.awaited).text : "",
                 standing.activity.text);
}

void view_write_stragglers(const struct view *view, struct text *text)
{
    uint64_t stragglers = view_stragglers(view);
    if (stragglers)
        text_add(text, "\n  held up by %s", phrase_ranks(stragglers).text);
}
