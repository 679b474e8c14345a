/* A transport moves the messages of one batch: a group's stream sends and receives on one communicator. */
#pragma once

#include "base/task.h"
#include "cuda/device/sendrecv.h"
#include "cuda/runtime/deferred_free.h"
#include "cuda/sendrecv/connections.h"

#define MOST_STREAM_MESSAGES 4096
#define MOST_PAGES ((MOST_STREAM_MESSAGES + PAGE_DESCRIPTORS - 1) / PAGE_DESCRIPTORS)

/* The current batch, as the executor has laid it out. */
struct batch_layout {
    struct connections *connections;
    struct plan plan;
    cudaStream_t stream;
    cudaStream_t down_stream;      /* for the receives on copy engines */
    struct kernel_sendrecv launch; /* the endpoints that have messages, each with its part of the list */
    int numbers[MOST_ENDPOINTS];   /* of those endpoints */
    int length;
    struct descriptor list[MOST_PAGES * PAGE_DESCRIPTORS];
};

struct sendrecv_transport {
    /* Both set `state` to TASK_ENDED once all work is enqueued. */
    shmccl_status (*begin)(void *self, struct batch_layout *batch, enum task_state *state);
    shmccl_status (*advance)(void *self, struct batch_layout *batch, enum task_state *state);
    /* Makes the batch's stream wait for the work on other streams; after a failure too. May be NULL. */
    shmccl_status (*end)(struct batch_layout *batch);
};

/* kernel.c, for the p2p and mapped routes. */
struct sendrecv_kernel {
    struct descriptor_page *long_list; /* in device memory */
    uint64_t peer_progress;            /* its sum over all peers, before the last launch */
};

extern const struct sendrecv_transport sendrecv_kernel_transport;

/* host_driven.c, for the memcpy and staged routes. */
struct sendrecv_on_host {
    struct endpoint_cursor cursors[MOST_ENDPOINTS];
    bool has_cursors;
    struct host_buffer frames; /* staged: one for each endpoint */
    uint64_t uploading; /* staged: a mask of the senders whose next chunk has been sent to their frames */
};

extern const struct sendrecv_transport sendrecv_copy_transport;
extern const struct sendrecv_transport sendrecv_staged_transport;
