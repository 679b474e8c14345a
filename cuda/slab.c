#include "cuda/slab.h"

#include "base/clock.h"
#include "base/self.h"
#include "cuda/state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The processes of a job usually destroy their communicators at about the same time. */
#define GRACE_SECONDS 0.1
#define POLL_SECONDS 200e-6

/* It reads the holders' words from the file, not from a mapping: once all have left, the region reads as
 * zeros. */
static struct retired {
    struct retired *next;
    uint64_t process;
    void *slab;
    int file;
    uint64_t holders;
    off_t words[GPU_RANKS];
} * list;

static uint64_t find_holders(const struct retired *retired)
{
    uint64_t holders = 0;
    for (int rank = 0; rank < GPU_RANKS; rank++) {
        uint64_t holds = 0;
        if ((retired->holders & rank_bit(rank)) &&
            (pread(retired->file, &holds, sizeof holds, retired->words[rank]) != sizeof holds || holds))
            holders |= rank_bit(rank);
    }
    return holders;
}

static void put_on_list(struct retired *retired)
{
    self_lock();
    retired->next = list;
    list = retired;
    self_unlock();
}

void slab_retire(struct gpu *gpu)
{
    struct team *team = gpu->team;
    const struct staging *staging = &gpu->staging;
    struct retired retired = {.process = team->process, .slab = gpu->peers.slab, .file = team->file};
    uint64_t other_processes = 0;
    for (int rank = 0; rank < team->size; rank++) {
        const char *word = (const char *)lane_counter(staging->lane, rank, STREAM_HOLDS_IMPORTS);
        retired.words[rank] = (off_t)staging->pinned.extent.offset + (word - staging->pinned.host);
        other_processes |= gpu->cards[rank].process != team->process ? rank_bit(rank) : 0;
    }
    retired.holders = gpu->peers.holders;
    for (double deadline = clock_now() + GRACE_SECONDS;; clock_sleep(POLL_SECONDS)) {
        retired.holders = find_holders(&retired) & ~team_find_gone(team);
        if (!(retired.holders & other_processes) || clock_now() > deadline)
            break;
    }
    if (!retired.holders) {
        cudaFree(retired.slab);
        return;
    }
    struct retired *kept = malloc(sizeof *kept);
    retired.file = kept ? fcntl(team->file, F_DUPFD_CLOEXEC, 0) : -1;
    if (retired.file < 0) {
        free(kept);
        return;
    }
    *kept = retired;
    put_on_list(kept);
}

void slabs_free_released(void)
{
    self_lock();
    struct retired *taken = list;
    list = NULL;
    self_unlock();
    while (taken) {
        struct retired *retired = taken;
        taken = retired->next;
        if (retired->process != self_token_now || find_holders(retired)) {
            put_on_list(retired);
            continue;
        }
        cudaFree(retired->slab);
        close(retired->file);
        free(retired);
    }
}
