#include "monitor/blame.h"

#include "monitor/snapshot.h"

#include <stdlib.h>

/* More would leave no room in the message for the ranks' statuses. */
#define MOST_NAMED_RANKS 4

static void blame_rank(const struct team *team, int rank, bool is_stopped, struct text *text)
{
    enum presence presence = rank_state_presence(&team->control->rank_states[rank]);
    struct wait_report wait;
    text_add(text, "%s %s", team_name_rank(team, rank).text,
             presence == PRESENCE_DEAD   ? "has died"
             : presence == PRESENCE_LEFT ? "has destroyed its communicator"
             : is_stopped                ? "is stopped"
                                         : "has not made this call");
    if (!is_stopped && snapshot_read_wait(team->control, rank, &wait))
        text_add(text, ", and is itself waiting in %s%s%s", wait.activity.text,
                 *wait.place.text ? " on " : "", wait.place.text);
}

uint64_t blame_ranks(const struct team *team, uint64_t stopped, uint64_t missing, uint64_t unfinished,
                     struct text *text)
{
    uint64_t absent = control_find_ranks(team->control, team->size, PRESENCE_ABSENT);
    uint64_t late = (missing | (unfinished & stopped)) & ~absent;
    if (!late && !absent) {
        text_add(text, "all ranks have begun it, and it is unfinished on %s", phrase_ranks(unfinished).text);
        return unfinished;
    }
    uint64_t unnamed = late;
    uint64_t dead = control_find_ranks(team->control, team->size, PRESENCE_DEAD);
    for (int named = 0; unnamed && named < MOST_NAMED_RANKS; named++) {
        uint64_t suspects = unnamed & dead ? unnamed & dead : unnamed & stopped ? unnamed & stopped : unnamed;
        int rank = __builtin_ctzll(suspects);
        unnamed &= ~rank_bit(rank);
        text_add(text, "%s", named ? "; " : "");
        blame_rank(team, rank, stopped & rank_bit(rank), text);
    }
    if (unnamed)
        text_add(text, "; also missing: %s", phrase_ranks(unnamed).text);
    if (absent)
        text_add(
            text,
            "%s%s never arrived. Every rank must be started, as the same user, with the same job name, and "
            "see the same /dev/shm (containers need --ipc=host or a shared volume there)",
            late ? "; " : "", phrase_ranks(absent).text);
    return late;
}

/* Adds each rank's status as long as it fits whole, and leaves `reserved` bytes free. */
static void add_while_room(const struct snapshot *snapshot, uint64_t ranks, size_t reserved,
                           struct text *text)
{
    char buffer[SNAPSHOT_RANK_BYTES];
    for (; ranks; ranks &= ranks - 1) {
        int rank = __builtin_ctzll(ranks);
        struct text lines = text_over(buffer, sizeof buffer);
        snapshot_write_rank(snapshot, rank, &lines);
        if (text->length + lines.length + reserved >= text->capacity)
            return;
        text_add(text, "%s", buffer);
    }
}

void blame_add_statuses(const struct team *team, uint64_t stopped, uint64_t blamed, struct text *text)
{
    struct snapshot snapshot = snapshot_take(team->file, team->control_extent.offset);
    /* If the size in shared memory is damaged, the copy may lack some of the team's rank states. */
    if (!snapshot.control || (int)snapshot.control->size != team->size) {
        free(snapshot.control);
        return;
    }
    snapshot.stopped = stopped;
    char buffer[SNAPSHOT_RANK_BYTES];
    struct text last_line = text_over(buffer, sizeof buffer);
    snapshot_write_stragglers(&snapshot, &last_line);
    uint64_t stragglers = snapshot_stragglers(&snapshot);
    add_while_room(&snapshot, stragglers, last_line.length, text);
    add_while_room(&snapshot, blamed & ~stragglers, last_line.length, text);
    text_add(text, "%s", buffer);
    free(snapshot.control);
}
