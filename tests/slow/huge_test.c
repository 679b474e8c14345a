/* Messages of more than 2^32 bytes, on the host. */
#include "base/hash.h"
#include "base/numbers.h"
#include "support/ranks.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <unistd.h>

#define WORDS (((size_t)1 << 29) + 12345)
#define BYTES (WORDS * sizeof(uint64_t))
#define RANKS 2

static uint64_t word_of(int rank, size_t index)
{
    return hash_word((uint64_t)rank << 40, index);
}

static void fill(uint64_t *words, int rank)
{
    for (size_t index = 0; index < WORDS; index++)
        words[index] = word_of(rank, index);
}

/* The elements are bytes, so that the count too is above 2^32. */
static void huge_calls(struct rank *rank)
{
    uint64_t *words = malloc(BYTES);
    CHECK(words, "cannot allocate %zu bytes", BYTES);
    fill(words, rank->index);
    CHECK_OK(shmccl_all_reduce(words, words, BYTES, SHMCCL_UINT8, SHMCCL_BXOR, rank->comm, SHMCCL_HOST));
    for (size_t index = 0; index < WORDS; index++)
        CHECK(words[index] == (word_of(0, index) ^ word_of(1, index)), "all_reduce: word %zu is wrong",
              index);

    fill(words, rank->index);
    CHECK_OK(shmccl_broadcast(words, words, BYTES, SHMCCL_UINT8, 1, rank->comm, SHMCCL_HOST));
    for (size_t index = 0; index < WORDS; index++)
        CHECK(words[index] == word_of(1, index), "broadcast: word %zu is wrong", index);

    /* Rank 1's piece starts beyond 2^32 bytes. */
    const size_t first_words = WORDS - 1000;
    const size_t counts[RANKS] = {first_words * sizeof *words, BYTES - first_words * sizeof *words};
    fill(words, rank->index);
    CHECK_OK(shmccl_all_gather_v(words + rank->index * first_words, words, counts, NULL, SHMCCL_UINT8,
                                 rank->comm, SHMCCL_HOST));
    for (size_t index = 0; index < WORDS; index++)
        CHECK(words[index] == word_of(index >= first_words, index), "all_gather_v: word %zu is wrong", index);
    free(words);
}

Test(huge, messages_beyond_4_gibibytes_are_right_in_every_position)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    if (memory < (RANKS + 1) * BYTES)
        cr_skip_test("it needs %zu MiB of memory", (RANKS + 1) * BYTES / MIB);
    ranks_run((struct team){.size = RANKS, .seconds = 600}, huge_calls, NULL);
}
