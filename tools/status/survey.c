#include "tools/status/survey.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "bootstrap/monitor_thread.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <unistd.h>

/* A rank whose heartbeat stands still for this many ticks of its monitor is stopped. */
#define SILENT_TICKS 25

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
        struct lobby *later = view_take(view->file, view->offset).lobby;
        silent &= later && later->identity == view->lobby->identity && later->size == view->lobby->size
                      ? ranks_here(later)
                      : 0;
        for (uint32_t rank = 0; silent && rank < view->lobby->size; rank++)
            if (later->seats[rank].heartbeat != view->lobby->seats[rank].heartbeat)
                silent &= ~rank_bit((int)rank);
        free(later);
    }
    return silent;
}

static void survey_lobby(int file, uint64_t offset, const struct surveyor *surveyor)
{
    struct view view = view_take(file, offset);
    if (view.lobby && ranks_here(view.lobby)) {
        view.stopped = find_stopped(&view);
        surveyor->see(&view, surveyor->context);
    }
    free(view.lobby);
}

void survey_file(int file, const struct surveyor *surveyor)
{
    struct lobby first;
    if (pread(file, &first, sizeof first, 0) != sizeof first || !*first.plate.magic)
        return;
    if (!lobby_is_readable(&first)) {
        output_error("warning: a job is left out, since another version of shmccl runs it");
        return;
    }
    survey_lobby(file, 0, surveyor);
    for (size_t index = 0; index < LENGTH_OF(first.parts); index++)
        if (first.parts[index])
            survey_lobby(file, first.parts[index], surveyor);
}
