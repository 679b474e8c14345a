/* One end of a message, in a guarded buffer. Its bytes depend on both ranks, the seed and their position. */
#pragma once

#include "support/buffer.h"

#include <stdint.h>

enum end {
    SEND,
    RECV
};

struct parcel {
    enum end end;
    int peer;
    size_t count;
    uint64_t seed;
    shmccl_dtype dtype;
    size_t shift; /* in elements, off a 256-byte boundary */
    int tag;      /* for parcel_start */
    enum memory memory;

    const struct rank *rank;
    struct buffer buffer;
    shmccl_request *request;
};

struct parcel parcel_prepare(const struct rank *rank, struct parcel parcel);
/* New contents for the same buffer. A receive's are all wrong. */
void parcel_refill(struct parcel *parcel, uint64_t seed);

shmccl_status parcel_issue(struct parcel *parcel, shmccl_stream stream);
shmccl_status parcel_start(struct parcel *parcel); /* isend or irecv */

/* Waits for the request or the rank's stream. A receive must hold what was sent, and a send still the same.
 */
void parcel_verify(struct parcel *parcel);
void parcel_finish(struct parcel *parcel); /* verifies and frees */

/* All of it for one blocking call. */
void check_parcel(const struct rank *rank, struct parcel parcel);
/* Issues prepared parcels in one group, each on its rank's stream, and finishes them. */
void check_parcels(struct parcel *parcels, int count);
