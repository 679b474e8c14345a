#include "cuda/runtime/deferred_free.h"

#include "base/clock.h"
#include "base/self.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The processes of a job usually destroy their communicators at about the same time. */
#define GRACE_SECONDS 0.1
#define POLL_SECONDS 200e-6

/*
 * The holders' words are read from the file, not from a mapping. Once all have left, the regions read as
 * zeros or belong to another communicator, and the control block's identity is gone.
 */
static struct deferred {
    struct deferred *next;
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

static bool read_at(const struct deferred *entry, off_t offset, void *copy, size_t bytes)
{
    return pread(entry->file, copy, bytes, offset) == (ssize_t)bytes;
}

static bool may_hold(const struct deferred *entry, int rank)
{
    uint64_t holds;
    struct rank_state rank_state;
    uint64_t identity;
    off_t rank_states = entry->control + (off_t)offsetof(struct control_block, rank_states);
    if (!read_at(entry, entry->words[rank], &holds, sizeof holds) ||
        !read_at(entry, rank_states + rank * (off_t)sizeof rank_state, &rank_state, sizeof rank_state) ||
        !read_at(entry, entry->control + (off_t)offsetof(struct control_block, identity), &identity,
                 sizeof identity))
        return true;
    return identity == entry->identity && holds && rank_state_presence(&rank_state) == PRESENCE_HERE;
}

static uint64_t find_holders(const struct deferred *entry)
{
    uint64_t holders = 0;
    for (int rank = 0; rank < GPU_RANKS; rank++) {
        if ((entry->holders & rank_bit(rank)) && may_hold(entry, rank))
            holders |= rank_bit(rank);
    }
    return holders;
}

static void put_on_list(struct deferred *entry)
{
    self_lock();
    entry->next = list;
    list = entry;
    self_unlock();
}

/* If the list has no memory for it, it is left to the end of the process. */
static void add(struct deferred entry)
{
    struct deferred *kept = entry.memory ? malloc(sizeof *kept) : NULL;
    if (!kept)
        return;
    *kept = entry;
    kept->process = self_token_now;
    kept->file = entry.holders ? fcntl(entry.file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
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
    cudaHostUnregister(mapping);
    region_unmap(mapping);
}

shmccl_status host_buffer_allocate(size_t bytes, struct host_buffer *buffer)
{
    buffer->is_pinned = CUDA_CHECK(cudaMallocHost((void **)&buffer->start, bytes)) == SHMCCL_OK;
    if (!buffer->is_pinned)
        buffer->start = aligned_alloc(LINE_BYTES, bytes);
    return buffer->start ? SHMCCL_OK
                         : error_system("cannot allocate %s for the staged route", phrase_bytes(bytes).text);
}

void deferred_free_device(void *memory)
{
    add((struct deferred){.memory = memory, .release = free_device_memory});
}

void deferred_free_host_buffer(struct host_buffer buffer)
{
    add((struct deferred){.memory = buffer.start, .release = buffer.is_pinned ? free_host_memory : free});
}

void deferred_free_pinned(void *mapping)
{
    add((struct deferred){.memory = mapping, .release = unpin});
}

void deferred_free_exported(const struct gpu_context *context, void *memory, uint64_t holders,
                            uint64_t other_processes)
{
    struct team *team = context->team;
    const struct staging *staging = &context->staging;
    struct deferred entry = {
        .memory = memory, .release = free_device_memory, .holders = holders, .file = team->file};
    if (!entry.memory)
        return;
    entry.control = (off_t)team->control_extent.offset;
    entry.identity = team->control->identity;
    for (int rank = 0; rank < team->size; rank++) {
        const char *word = (const char *)lane_counter(staging->lane, rank, STREAM_HOLDS_IMPORTS);
        entry.words[rank] = (off_t)staging->extent.offset + (word - staging->host);
    }
    for (double deadline = clock_now() + GRACE_SECONDS;; clock_sleep(POLL_SECONDS)) {
        entry.holders = find_holders(&entry);
        if (!(entry.holders & other_processes) || clock_now() > deadline)
            break;
    }
    add(entry);
}

void deferred_free_count_thread_rank(int change)
{
    atomic_fetch_add(&thread_ranks, change);
}

void deferred_free_run(void)
{
    self_lock();
    struct deferred *taken = list;
    list = NULL;
    self_unlock();
    while (taken) {
        struct deferred *entry = taken;
        taken = entry->next;
        if (entry->process != self_token_now || find_holders(entry)) {
            put_on_list(entry);
            continue;
        }
        entry->release(entry->memory);
        if (entry->file >= 0)
            close(entry->file);
        free(entry);
    }
}

void deferred_free_run_if_safe(void)
{
    if (atomic_load(&thread_ranks) == 0)
        deferred_free_run();
}
