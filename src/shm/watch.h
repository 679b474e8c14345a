/* Watches over this rank's calls in one lane, and names whatever keeps one from ending. */
#ifndef SHMCCL_SHM_WATCH_H
#define SHMCCL_SHM_WATCH_H

#include "base/signature.h"
#include "shm/lane.h"
#include "shm/stall.h"

struct watch {
    struct team *team;
    struct lane lane;
    const char *prefix; /* of a call's name in messages: "" or "stream " */
    uint64_t last_sum;
    struct stall stall;
};

/* For the monitor thread, once a tick: fails the communicator on a mismatch, a lost peer or the timeout. */
void watch_inspect(struct watch *watch);

/* Fails the communicator, and shows both calls, if the headers that have arrived for `sequence` do not match.
 */
shmccl_status watch_compare(const struct watch *watch, uint64_t sequence);

#endif
