/*
 * A job's shared file, as one rank of it has it open. The rank's communicator and all its subgroups share
 * this, and the last to go closes it.
 */
#pragma once

#include "monitor/control_block.h"

#include <sys/queue.h>

/* A subgroup's entry in its rank's list, which `shmccl status` follows through the file. */
struct listing {
    _Atomic uint64_t *next; /* in shared memory; NULL unless it is listed */
    TAILQ_ENTRY(listing) link;
};

struct segment {
    int file;
    struct control_block *first; /* the file's first control block, or NULL */
    int rank;                    /* in that one */

    pthread_mutex_t lock; /* guards the rest */
    int users;
    TAILQ_HEAD(listings, listing) listings;
    struct extent *spares; /* free extents for which the file's free list has no room yet */
    size_t spare_count;
    size_t compacted_count; /* how many of them were there at the last sort */
};

/* With one user, and no file yet. */
shmccl_status segment_create(int rank, struct segment **segment);
void segment_retain(struct segment *segment);
void segment_release(struct segment *segment); /* NULL too */

/* Allocates an extent of the file that reads as zeros, without telling the other ranks. */
struct extent segment_claim(struct segment *segment, size_t bytes);
/* Frees an extent. No rank may touch it any more. */
void segment_give_back(struct segment *segment, struct extent extent);

/* For the subgroup whose control block is at `offset`, and in which this rank is `rank`. */
void segment_list(struct segment *segment, struct listing *listing, struct control_block *control,
                  uint64_t offset, int rank);
void segment_unlist(struct segment *segment, struct listing *listing); /* it need not be listed */
