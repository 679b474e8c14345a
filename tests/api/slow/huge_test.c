/* Buffers of more than 2^32 bytes. The elements are bytes, so that counts and offsets too are above 2^32. */
#include "base/hash.h"
#include "base/numbers.h"
#include "support/box.h"
#include "support/device.h"
#include "support/ranks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RANKS 2
#define WORD sizeof(uint64_t)
#define WORDS (((size_t)1 << 29) + 12345)
#define BYTES (WORDS * WORD)
#define TAIL_WORDS ((size_t)1000) /* all beyond 2^32 bytes */
#define BATCH_WORDS ((size_t)1 << 17)

/* Some words of the buffer, and the mask of ranks whose data they hold, reduced by XOR. */
struct range {
    size_t first;
    size_t end;
    unsigned ranks;
};

static uint64_t word_of(unsigned ranks, size_t index)
{
    return (ranks & 1 ? hash_word(0, index) : 0) ^ (ranks & 2 ? hash_word(UINT64_MAX, index) : 0);
}

static void copy(const struct rank *rank, void *to, const void *from, size_t bytes)
{
    if (rank->device)
        device_copy(rank->device, to, from, bytes);
    else
        memcpy(to, from, bytes);
}

static uint64_t batch[BATCH_WORDS];

static void fill(const struct rank *rank, uint64_t *words, size_t first, size_t end)
{
    for (; first < end; first += BATCH_WORDS) {
        size_t count = smaller(BATCH_WORDS, end - first);
        for (size_t index = 0; index < count; index++)
            batch[index] = word_of(1U << rank->index, first + index);
        copy(rank, words + first, batch, count * WORD);
    }
}

static void expect(const struct rank *rank, const uint64_t *words, struct range range, const char *call)
{
    if (rank->device)
        CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    for (size_t first = range.first; first < range.end; first += BATCH_WORDS) {
        size_t count = smaller(BATCH_WORDS, range.end - first);
        copy(rank, batch, words + first, count * WORD);
        for (size_t index = 0; index < count; index++)
            CHECK(batch[index] == word_of(range.ranks, first + index), "%s: word %zu is wrong", call,
                  first + index);
    }
}

static void whole_all_reduce(struct rank *rank, uint64_t *words)
{
    fill(rank, words, 0, WORDS);
    CHECK_OK(shmccl_all_reduce(words, words, BYTES, SHMCCL_UINT8, SHMCCL_BXOR, rank->comm, rank->stream));
    expect(rank, words, (struct range){0, WORDS, 3}, "all_reduce");
}

static void whole_broadcast(struct rank *rank, uint64_t *words)
{
    fill(rank, words, 0, WORDS);
    CHECK_OK(shmccl_broadcast(words, words, BYTES, SHMCCL_UINT8, 1, rank->comm, rank->stream));
    expect(rank, words, (struct range){0, WORDS, 2}, "broadcast");
}

static void whole_message(struct rank *rank, uint64_t *words)
{
    if (rank->index == 0) {
        fill(rank, words, 0, WORDS);
        CHECK_OK(shmccl_send(words, BYTES, SHMCCL_UINT8, 1, rank->comm, rank->stream));
    } else {
        CHECK_OK(shmccl_recv(words, BYTES, SHMCCL_UINT8, 0, rank->comm, rank->stream));
    }
    expect(rank, words, (struct range){0, WORDS, 1}, "send");
}

/* Rank 0's shard is the head of the buffer and rank 1's its tail. They are reduced, and then gathered. */
static void far_shards(struct rank *rank, uint64_t *words)
{
    const size_t counts[RANKS] = {TAIL_WORDS * WORD, TAIL_WORDS * WORD};
    const size_t offsets[RANKS] = {0, BYTES - TAIL_WORDS * WORD};
    char *own = (char *)words + offsets[rank->index];
    fill(rank, words, 0, TAIL_WORDS);
    fill(rank, words, WORDS - TAIL_WORDS, WORDS);
    CHECK_OK(shmccl_reduce_scatter_v(words, own, counts, offsets, SHMCCL_UINT8, SHMCCL_BXOR, rank->comm,
                                     rank->stream));
    CHECK_OK(shmccl_all_gather_v(own, words, counts, offsets, SHMCCL_UINT8, rank->comm, rank->stream));
    expect(rank, words, (struct range){0, TAIL_WORDS, 3}, "the first shard");
    expect(rank, words, (struct range){WORDS - TAIL_WORDS, WORDS, 3}, "the far shard");
}

/* The argument says whether to move the whole buffer too. */
static void huge_calls(struct rank *rank)
{
    const bool *moves_all = rank->argument;
    uint64_t *words = rank->device ? device_allocate(rank->device, MEMORY_DEVICE, BYTES) : malloc(BYTES);
    CHECK(words, "cannot allocate %zu bytes", BYTES);
    far_shards(rank, words);
    if (*moves_all) {
        whole_broadcast(rank, words);
        whole_message(rank, words);
    }
    /* A simulated kernel would take hours over it. */
    if (*moves_all && !box_is_slow())
        whole_all_reduce(rank, words);
    if (rank->device)
        device_free(rank->device, MEMORY_DEVICE, words);
    else
        free(words);
}

static void require_memory(void)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (memory < (RANKS + 1) * BYTES)
        cr_skip_test("it needs %zu MiB of memory", (RANKS + 1) * BYTES / MIB);
}

TestSuite(huge, .init = require_memory);

static void run_huge(bool on_gpu, const char *settings, bool moves_all)
{
    ranks_run((struct team){.size = RANKS, .settings = settings, .on_gpu = on_gpu, .seconds = 600},
              huge_calls, &moves_all);
}

Test(huge, host_buffers_beyond_4_gibibytes_are_right_in_every_position)
{
    run_huge(false, NULL, true);
}

#ifdef WITH_GPU_TESTS
GPU_TEST(huge, gpu_buffers_beyond_4_gibibytes_are_right_in_every_position, "2x4090")
{
    run_huge(true, "route=memcpy", true);
    run_huge(true, "route=mapped", !box_is_slow());
}
#endif
