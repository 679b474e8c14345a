/* One end of a message, in a guarded buffer. Its bytes depend on both ranks, the seed and their position. */
#pragma once

#include "support/buffer.h"

#include <stdint.h>

enum end {
    SEND,
    RECV
};

struct test_message {
    enum end end;
    int peer;
    size_t count;
    uint64_t seed;
    shmccl_dtype dtype;
    size_t shift; /* in elements, off a 256-byte boundary */
    int tag;      /* for test_message_start */
    enum memory memory;

    const struct rank *rank;
    struct buffer buffer;
    shmccl_request *request;
};

struct test_message test_message_prepare(const struct rank *rank, struct test_message message);
/*
 * Puts new contents into the same buffer. A receive buffer gets the complement of the bytes that it expects.
 */
void test_message_refill(struct test_message *message, uint64_t seed);

shmccl_status test_message_issue(struct test_message *message, shmccl_stream stream);
shmccl_status test_message_start(struct test_message *message); /* isend or irecv */

/*
 * Waits for the request or the rank's stream. A receive must hold what was sent, and a send must be
 * unchanged.
 */
void test_message_verify(struct test_message *message);
void test_message_finish(struct test_message *message); /* verifies and frees */

/* Prepares, issues and finishes one blocking send or receive. */
void check_message(const struct rank *rank, struct test_message message);
/* Issues prepared messages in one group, each on its rank's stream, and finishes them. */
void check_message_group(struct test_message *messages, int count);
