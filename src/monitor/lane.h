/*
 * A lane is an ordered stream of collectives: each rank's headers and counters, for C and for kernels.
 *
 * Call n publishes its signature in header n % 2, and ends only once it has matched every peer's call n. So a
 * rank publishes n + 2 only after all have published n + 1, by when all are done with n: two headers are
 * enough. Every word has one writer, and nobody does a read-modify-write on it.
 */
#pragma once

#include "base/numbers.h"

#ifdef __CUDACC__
typedef uint64_t shared_word;
#else
#include <stdatomic.h>
typedef _Atomic uint64_t shared_word;
#endif

/* The sequence is stored last, with release order. A payload may follow the header without a gap. */
struct header {
    shared_word sequence; /* from 1 */
    shared_word kind;
    shared_word count;
    shared_word checksum;
    shared_word factor;
};

/*
 * A kernel would need a fence to store the sequence last. In its lane each of the kind, count and checksum
 * has the sequence's low byte as a tag instead, so a reader can tell a word that is still that of call n - 2.
 */
#define TAG_BITS 8
#define TAG_MASK UINT64_C(0xff)

HOST_DEVICE uint64_t header_tag(uint64_t value, uint64_t sequence)
{
    return value << TAG_BITS | (sequence & TAG_MASK);
}

/* Counter 0 of a lane is the sequence of the rank's last ended call. The lane's owner defines the rest. */
#define COUNTER_FINISHED 0

struct lane {
    char *start;
    uint32_t header_bytes; /* with the room for a payload; a multiple of LINE_BYTES */
    uint32_t counter_count;
    bool has_tags;
};

HOST_DEVICE size_t lane_rank_bytes(struct lane lane)
{
    return (size_t)2 * lane.header_bytes + (size_t)lane.counter_count * LINE_BYTES;
}

HOST_DEVICE struct header *lane_header(struct lane lane, int rank, uint64_t sequence)
{
    return (struct header *)(lane.start + rank * lane_rank_bytes(lane) + sequence % 2 * lane.header_bytes);
}

HOST_DEVICE shared_word *lane_counter(struct lane lane, int rank, int counter)
{
    char *counters = lane.start + rank * lane_rank_bytes(lane) + (size_t)2 * lane.header_bytes;
    return (shared_word *)(counters + (size_t)counter * LINE_BYTES);
}

#ifndef __CUDACC__
static inline void word_store(shared_word *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

static inline uint64_t word_load(const shared_word *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

/* Of the last call that the rank has begun. */
static inline uint64_t lane_latest_sequence(struct lane lane, int rank)
{
    return larger(atomic_load(&lane_header(lane, rank, 0)->sequence),
                  atomic_load(&lane_header(lane, rank, 1)->sequence));
}

/* Changes whenever any rank makes progress. */
static inline uint64_t lane_sum_counters(struct lane lane, int size)
{
    uint64_t sum = 0;
    for (int rank = 0; rank < size; rank++) {
        sum += lane_latest_sequence(lane, rank);
        for (uint32_t counter = 0; counter < lane.counter_count; counter++)
            sum += word_load(lane_counter(lane, rank, (int)counter));
    }
    return sum;
}
#endif
