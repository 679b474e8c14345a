#include "cli/status/survey.h"

#include "base/clock.h"
#include "cli/output.h"
#include "shm/watch.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A rank whose heartbeat stands still for this many ticks of its monitor is stopped. */
#define SILENT_TICKS 25
#define MOST_LANE_BYTES MIB

struct view {
    int file;
    uint64_t offset;
    struct lobby *lobby; /* a copy */
    uint64_t stopped;
};

/* Returns NULL unless all the bytes are there. */
static void *read_copy(int file, uint64_t offset, size_t bytes)
{
    void *copy = aligned_alloc(LINE_BYTES, round_up(bytes, LINE_BYTES));
    if (copy && pread(file, copy, bytes, (off_t)offset) == (ssize_t)bytes)
        return copy;
    free(copy);
    return NULL;
}

static struct lobby *read_lobby(int file, uint64_t offset)
{
    struct lobby *front = read_copy(file, offset, sizeof *front);
    uint32_t size = front && lobby_is_readable(front) ? front->size : 0;
    free(front);
    struct lobby *lobby = size ? read_copy(file, offset, lobby_bytes((int)size)) : NULL;
    if (lobby && lobby->size == size)
        return lobby;
    free(lobby);
    return NULL;
}

static uint64_t ranks_here(const struct lobby *lobby)
{
    uint64_t here = 0;
    for (uint32_t rank = 0; rank < lobby->size; rank++)
        here |= seat_presence(&lobby->seats[rank]) == PRESENCE_HERE ? rank_bit((int)rank) : 0;
    return here;
}

static uint64_t find_stopped(const struct view *view)
{
    uint64_t silent = ranks_here(view->lobby);
    for (int tick = 0; tick < SILENT_TICKS && silent; tick++) {
        clock_sleep(MONITOR_TICK_SECONDS);
        struct lobby *later = read_lobby(view->file, view->offset);
        silent &= later && later->size == view->lobby->size ? ranks_here(later) : 0;
        for (uint32_t rank = 0; silent && rank < view->lobby->size; rank++)
            if (later->seats[rank].heartbeat != view->lobby->seats[rank].heartbeat)
                silent &= ~rank_bit((int)rank);
        free(later);
    }
    return silent;
}

/* The text need not end in a NUL, and may hold anything. */
static json_t *printable(const char *text, size_t capacity)
{
    char clean[ERROR_TEXT_BYTES] = "";
    size_t length = strnlen(text, smaller(capacity, sizeof clean));
    for (size_t index = 0; index < length; index++)
        clean[index] = (char)((unsigned char)text[index] < ' ' || text[index] == '\x7f' ? '?' : text[index]);
    json_t *string = json_stringn(clean, length);
    /* It is not UTF-8, or was cut within a character. */
    for (size_t index = 0; !string && index < length; index++)
        clean[index] = (char)(clean[index] & 0x80 ? '?' : clean[index]);
    return string ? string : json_stringn(clean, length);
}

static json_t *list_ranks(uint64_t mask)
{
    json_t *list = json_array();
    for (; mask; mask &= mask - 1)
        json_array_append_new(list, json_integer(__builtin_ctzll(mask)));
    return list;
}

static void add_last_calls(const struct view *view, int rank, enum lane_kind kind, json_t *calls)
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
        struct phrase call;
        if (watch_describe(lane, kind, 0, latest - age, &call))
            json_array_append_new(calls, json_pack("{so sb}", "call", printable(call.text, sizeof call.text),
                                                   "finished",
                                                   *lane_counter(lane, 0, COUNTER_FINISHED) >= latest - age));
    }
    free(lane.start);
}

/* Adds those whom the rank waits for to `stragglers`. */
static json_t *describe_wait(const struct view *view, int rank, uint64_t *stragglers)
{
    const struct seat *seat = &view->lobby->seats[rank];
    struct wait_report wait;
    /* A stopped rank's notice is as old as the stop. */
    if (seat_presence(seat) != PRESENCE_HERE || (view->stopped & rank_bit(rank)) || view->lobby->failure ||
        !notice_read_wait(&seat->notice, seat->heartbeat, &wait))
        return NULL;
    uint64_t awaited = (wait.missing | (wait.unfinished & view->stopped)) & all_ranks((int)view->lobby->size);
    *stragglers |= awaited;
    return json_pack("{so sf so}", "in", printable(wait.activity.text, sizeof wait.activity.text), "seconds",
                     wait.seconds, "for", list_ranks(awaited));
}

static json_t *describe_rank(const struct view *view, int rank, uint64_t *stragglers)
{
    static const char *const states[] = {[PRESENCE_ABSENT] = "absent",
                                         [PRESENCE_HERE] = "running",
                                         [PRESENCE_LEFT] = "left",
                                         [PRESENCE_DEAD] = "dead"};
    const struct seat *seat = &view->lobby->seats[rank];
    const struct notice *notice = &seat->notice;
    enum presence presence = seat_presence(seat);
    json_t *calls = json_array();
    for (enum lane_kind kind = 0; kind < LANE_KIND_COUNT; kind++)
        add_last_calls(view, rank, kind, calls);
    json_t *wait = describe_wait(view, rank, stragglers);
    json_t *gpu = !*notice->bus_id ? NULL
                                   : json_pack("{si so}", "device", notice->device, "bus_id",
                                               printable(notice->bus_id, sizeof notice->bus_id));
    const char *state = view->stopped & rank_bit(rank) ? "stopped" : wait ? "waiting" : states[presence];
    return json_pack("{si so? ss so? so so?}", "rank", rank, "pid",
                     presence == PRESENCE_ABSENT ? NULL : json_integer(seat->pid), "state", state, "gpu", gpu,
                     "last_calls", calls, "wait", wait);
}

static json_t *describe_communicator(const struct view *view)
{
    const struct lobby *lobby = view->lobby;
    uint64_t stragglers = 0;
    json_t *ranks = json_array();
    uint64_t waiters = 0;
    for (int rank = 0; rank < (int)lobby->size; rank++) {
        uint64_t awaited = 0;
        json_array_append_new(ranks, describe_rank(view, rank, &awaited));
        stragglers |= awaited;
        waiters |= awaited ? rank_bit(rank) : 0;
    }
    /* A rank that waits for another only passes the delay on, unless they wait in a circle. */
    stragglers = stragglers & ~waiters ? stragglers & ~waiters : stragglers;
    json_t *failure =
        lobby->failure ? printable(lobby_account(lobby, lobby->failure, (int)lobby->size), ERROR_TEXT_BYTES)
                       : NULL;
    return json_pack("{so sb so? so so}", "job", printable(lobby->job, sizeof lobby->job), "subgroup",
                     view->offset > 0, "failure", failure, "stragglers", list_ranks(stragglers), "ranks",
                     ranks);
}

static void survey_lobby(int file, uint64_t offset, json_t *communicators)
{
    struct view view = {file, offset, .lobby = read_lobby(file, offset)};
    if (view.lobby && ranks_here(view.lobby)) {
        view.stopped = find_stopped(&view);
        json_array_append_new(communicators, describe_communicator(&view));
    }
    free(view.lobby);
}

void survey_file(int file, json_t *communicators)
{
    struct lobby *first = read_copy(file, 0, sizeof *first);
    if (first && lobby_is_readable(first)) {
        survey_lobby(file, 0, communicators);
        for (size_t index = 0; index < LENGTH_OF(first->parts); index++)
            if (first->parts[index])
                survey_lobby(file, first->parts[index], communicators);
    } else if (first && *first->plate.magic) {
        output_error("warning: a job is left out, since another version of shmccl runs it");
    }
    free(first);
}
