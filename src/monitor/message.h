/* A send or a receive whose arguments have been checked, as the executors take it. */
#pragma once

#include "monitor/team.h"

struct message {
    bool is_send;
    int peer;
    int tag;
    shmccl_dtype dtype;
    uint64_t count;
    uint64_t bytes;
    char *buffer; /* a send only reads it */
    shmccl_stream stream;
};

/* "recv (1000 x float32, from rank 2, tag 7)", or "stream send (8 x int8, to rank 0)". */
struct phrase message_describe(const struct message *message);
/* The same for the other ranks to read: "rank 1's recv (...)". */
struct phrase message_activity(const struct team *team, const struct message *message);

/* Fails the communicator, and shows both calls: the send that matches `receive` has this count and type. */
shmccl_status message_fail_mismatch(struct team *team, const struct message *receive, uint64_t count,
                                    shmccl_dtype dtype);

/* The error for a message between a rank and itself whose other end was never called. */
shmccl_status message_refuse_unmatched(const struct message *message);
