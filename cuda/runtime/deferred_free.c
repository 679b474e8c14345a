#include "cuda/runtime/deferred_free.h"

#include "base/clock.h"
#include "base/self.h"
#include "cuda/runtime/context.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The processes of a job usually destroy their communicators at about the same time. */
#define GRACE_SECONDS 0.1
#define POLL_SECONDS 200e-6

/*
 * The holders' words are read from the file, not from a mapping. Once all have left, the regions read as
 * zeros or belong to another communicator, and the lobby's identity is gone.
 */
static struct leftover {
    struct leftover *next;
    uint64_t process;
    void *memory;
    void (*release)(void *memory);
    uint64_t holders;
    int file; /* open if there were any */
    off_t words[GPU_RANKS];
    off_t control;
    uint64_t identity;
} * list;

static _Atomic int thread_ranks;

static bool read_at(const struct leftover *leftover, off_t offset, void *copy, size_t bytes)
{
    return pread(leftover->file, copy, bytes, offset) == (ssize_t)bytes;
}

static bool may_hold(const struct leftover *leftover, int rank)
{
    uint64_t holds;
    struct rank_state rank_state;
    uint64_t identity;
    off_t rank_states = leftover->control + (off_t)offsetof(struct control_block, rank_states);
    if (!read_at(leftover, leftover->words[rank], &holds, sizeof holds) ||
        !read_at(leftover, rank_states + rank * (off_t)sizeof rank_state, &rank_state, sizeof rank_state) ||
        !read_at(leftover, leftover->control + (off_t)offsetof(struct control_block, identity), &identity,
                 sizeof identity))
        return true;
    return identity == leftover->identity && holds && rank_state_presence(&rank_state) == PRESENCE_HERE;
}

static uint64_t find_holders(const struct leftover *leftover)
{
    uint64_t holders = 0;
    for (int rank = 0; rank < GPU_RANKS; rank++) {
        if ((leftover->holders & rank_bit(rank)) && may_hold(leftover, rank))
            holders |= rank_bit(rank);
    }
    return holders;
}

static void put_on_list(struct leftover *leftover)
{
    self_lock();
    leftover->next = list;
    list = leftover;
    self_unlock();
}

/* Without memory for the list, it is left to the end of the process. */
static void add(struct leftover leftover)
{
    struct leftover *kept = leftover.memory ? malloc(sizeof *kept) : NULL;
    if (!kept)
        return;
    *kept = leftover;
    kept->process = self_token_now;
    kept->file = leftover.holders ? fcntl(leftover.file, F_DUPFD_CLOEXEC, 0) : -1;
    put_on_list(kept);
}

static void free_device_memory(void *memory)
{
    cudaFree(memory);
}

static void free_host_memory(void *memory)
{
    cudaFreeHost(memory);
}

static void unpin(void *mapping)
{
    pinned_close(&(struct pinned){.host = mapping, .is_registered = true});
}

void deferred_free_device(void *memory)
{
    add((struct leftover){.memory = memory, .release = free_device_memory});
}

void deferred_free_host(void *memory)
{
    add((struct leftover){.memory = memory, .release = free_host_memory});
}

void deferred_free_pinned(void *mapping)
{
    add((struct leftover){.memory = mapping, .release = unpin});
}

void deferred_free_inboxes(struct gpu *gpu)
{
    struct team *team = gpu->team;
    const struct staging *staging = &gpu->staging;
    struct leftover slab = {.memory = gpu->peers.slab,
                            .release = free_device_memory,
                            .holders = gpu->peers.holders,
                            .file = team->file};
    if (!slab.memory)
        return;
    slab.control = (off_t)team->control_extent.offset;
    slab.identity = team->control->identity;
    uint64_t other_processes = 0;
    for (int rank = 0; rank < team->size; rank++) {
        const char *word = (const char *)lane_counter(staging->lane, rank, STREAM_HOLDS_IMPORTS);
        slab.words[rank] = (off_t)staging->pinned.extent.offset + (word - staging->pinned.host);
        other_processes |= gpu->cards[rank].process != team->process ? rank_bit(rank) : 0;
    }
    for (double deadline = clock_now() + GRACE_SECONDS;; clock_sleep(POLL_SECONDS)) {
        slab.holders = find_holders(&slab);
        if (!(slab.holders & other_processes) || clock_now() > deadline)
            break;
    }
    add(slab);
}

void deferred_free_count_thread_rank(int change)
{
    atomic_fetch_add(&thread_ranks, change);
}

void deferred_free_run(void)
{
    self_lock();
    struct leftover *taken = list;
    list = NULL;
    self_unlock();
    while (taken) {
        struct leftover *leftover = taken;
        taken = leftover->next;
        if (leftover->process != self_token_now || find_holders(leftover)) {
            put_on_list(leftover);
            continue;
        }
        leftover->release(leftover->memory);
        if (leftover->file >= 0)
            close(leftover->file);
        free(leftover);
    }
}

void deferred_free_run_if_safe(void)
{
    if (atomic_load(&thread_ranks) == 0)
        deferred_free_run();
}
