/* Checks a collective's arguments and turns them into a call. Every error names its argument. */
#ifndef SHMCCL_COMM_ARGUMENTS_H
#define SHMCCL_COMM_ARGUMENTS_H

#include "comm/comm.h"

/* The pieces of one buffer of an uneven call, and the names of the two arguments. */
struct pieces {
    const size_t *counts;
    const size_t *offsets;
    const char *counts_name;
    const char *offsets_name;
};

struct arguments {
    const char *name;
    enum collective collective;
    const void *send;
    void *recv;
    size_t count;
    shmccl_dtype dtype;
    shmccl_op op;
    int root;
    shmccl_stream stream;
    /* Both NULL unless the call is uneven. A buffer that is one piece shares the other's. */
    const struct pieces *send_pieces;
    const struct pieces *recv_pieces;
};

/* Fills in all of `call` but its plan. */
shmccl_status arguments_check(shmccl_comm *comm, const struct arguments *arguments, struct call *call);

/* The checks that sends and receives share with collectives. `name` is the call's. */
shmccl_status arguments_check_dtype(const char *name, shmccl_dtype dtype);
shmccl_status arguments_check_rank(const shmccl_comm *comm, const char *name, const char *argument, int rank);
/* Gives the bytes of `count` elements, which must fit in memory `copies` times. */
shmccl_status arguments_check_count(const char *name, const char *argument, size_t count, shmccl_dtype dtype,
                                    int copies, size_t *bytes);
/* It must come before the buffers. */
shmccl_status arguments_check_stream(shmccl_comm *comm, const char *name, shmccl_stream stream,
                                     bool *is_captured);
/* A buffer of no bytes may be anything. */
shmccl_status arguments_check_buffer(shmccl_comm *comm, const char *name, const char *argument,
                                     const void *buffer, size_t bytes, shmccl_dtype dtype,
                                     shmccl_stream stream);

#endif
