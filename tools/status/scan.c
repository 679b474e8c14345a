#include "tools/status/scan.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "monitor/thread.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <unistd.h>

/* A rank whose heartbeat stands still for this many ticks of its monitor is stopped. */
#define SILENT_TICKS 25

static uint64_t ranks_here(const struct control_block *control)
{
    uint64_t here = 0;
    for (uint32_t rank = 0; rank < control->size; rank++)
        here |= rank_state_presence(&control->rank_states[rank]) == PRESENCE_HERE ? rank_bit((int)rank) : 0;
    return here;
}

static uint64_t find_stopped(const struct snapshot *snapshot)
{
    uint64_t silent = ranks_here(snapshot->control);
    for (int tick = 0; tick < SILENT_TICKS && silent; tick++) {
        clock_sleep(MONITOR_TICK_SECONDS);
        struct control_block *later = snapshot_take(snapshot->file, snapshot->offset).control;
        silent &=
            later && later->identity == snapshot->control->identity && later->size == snapshot->control->size
                ? ranks_here(later)
                : 0;
        for (uint32_t rank = 0; silent && rank < snapshot->control->size; rank++)
            if (later->rank_states[rank].heartbeat != snapshot->control->rank_states[rank].heartbeat)
                silent &= ~rank_bit((int)rank);
        free(later);
    }
    return silent;
}

static void scan_control_block(int file, uint64_t offset, const struct visitor *visitor)
{
    struct snapshot snapshot = snapshot_take(file, offset);
    if (snapshot.control && ranks_here(snapshot.control)) {
        snapshot.stopped = find_stopped(&snapshot);
        visitor->visit(&snapshot, visitor->context);
    }
    free(snapshot.control);
}

void scan_file(int file, const struct visitor *visitor)
{
    struct control_block first;
    if (pread(file, &first, sizeof first, 0) != sizeof first || !*first.version_header.magic)
        return;
    if (!control_is_readable(&first)) {
        output_error("warning: a job is left out, since another version of shmccl runs it");
        return;
    }
    scan_control_block(file, 0, visitor);
    for (size_t index = 0; index < LENGTH_OF(first.subgroups); index++)
        if (first.subgroups[index])
            scan_control_block(file, first.subgroups[index], visitor);
}
