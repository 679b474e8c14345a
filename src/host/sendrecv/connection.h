/*
 * The host messages between this rank and one peer, which may be itself, over a pipe each way. Any thread may
 * call these functions, and none of them waits for the peer.
 *
 * A small message is sent eagerly, with its data, while the sender has credit: the eager bytes that no
 * receive has matched yet are bounded. For any other the sender writes an RTS (request to send), the matching
 * receive answers with a CTS (clear to send), and the data follows. So a reader can always empty its pipe:
 * each record is for a posted receive, or is small enough to keep as an unexpected message. That is why no
 * tag blocks another. Eager and RTS records are written in the order of the calls and matched in the order of
 * arrival, which keeps the order within a tag.
 */
#pragma once

#include "base/table.h"
#include "host/sendrecv/pipe.h"
#include "monitor/message.h"
#include "monitor/sample.h"
#include "monitor/stall.h"

#include <sys/queue.h>

enum transfer_state {
    TRANSFER_SEND_POSTED, /* a send that waits for room to write its eager or RTS record */
    TRANSFER_RTS_SENT,    /* a send that waits for the CTS */
    TRANSFER_RECV_POSTED, /* a receive that waits for an eager or RTS record */
    TRANSFER_RTS_MATCHED, /* a receive that waits for room to write the CTS. Later states are matched too */
    TRANSFER_SENDING,
    TRANSFER_RECEIVING,
    TRANSFER_STATE_COUNT
};

/* A send or receive in progress. It belongs to the connection from connection_post until it has ended. */
struct transfer {
    struct message message;
    bool is_request; /* it comes from isend or irecv */
    bool is_posted;
    atomic_bool has_ended;
    shmccl_status status;
    char *error_text;      /* of a failure, if there was memory for it; the owner frees it */
    struct transfer *next; /* for the owner's list */

    /* The waiting thread's count of unfinished transfers. NULL in the background, where no thread waits. */
    _Atomic size_t *remaining;
    enum transfer_state state;
    uint64_t serial;
    uint64_t rts_serial;             /* of a receive: the serial of the send that it has matched */
    uint64_t done;                   /* bytes */
    _Atomic uint32_t *gauge;         /* the one of the connection's `under_way` that counts it, or NULL */
    TAILQ_ENTRY(transfer) link;      /* in the queue of its state */
    TAILQ_ENTRY(transfer) wait_link; /* in `waited` or in `background` */
    struct table_entry entry;        /* in receives_by_tag or in sends_by_serial */
};

/* Ends a transfer that is on no connection. A failure takes its text from this thread's last error. */
void transfer_end(struct transfer *transfer, shmccl_status status);
/* The status of a transfer that has ended. The text of a failure becomes this thread's last error. */
shmccl_status transfer_outcome(const struct transfer *transfer);

struct connection {
    struct team *team;
    int peer;
    struct pipe out;
    struct pipe in;
    _Atomic uint64_t *background_peers; /* has this peer's bit while `background` is not empty */
    bool is_profiled;

    pthread_mutex_t turnstile;
    pthread_mutex_t lock;
    TAILQ_HEAD(, transfer) queues[TRANSFER_STATE_COUNT];
    TAILQ_HEAD(, transfer) waited;                     /* transfers with a waiter, the longest wait first */
    TAILQ_HEAD(, transfer) background;                 /* the others, the oldest first */
    struct table receives_by_tag;                      /* those in TRANSFER_RECV_POSTED */
    struct table sends_by_serial;                      /* those in TRANSFER_RTS_SENT */
    TAILQ_HEAD(, unexpected_message) unexpected_queue; /* eager and RTS records without a receive */
    struct table unexpected_by_tag;
    struct table unexpected_by_serial; /* only from this rank itself, whose sends can be withdrawn */
    uint64_t serial;
    uint64_t credit_spent;
    uint64_t credit_seen;
    uint64_t data_bytes; /* moved after a CTS, in either direction */

    /*
     * How many transfers there are, by is_send, range of sizes and whether they move data. The profiler reads
     * this without the lock, which a thread holds for as long as it moves data.
     */
    _Atomic uint32_t under_way[2][SIZE_RANGES][2];

    uint64_t last_digest; /* of the wait's progress. Only the monitor uses it and the stall */
    struct stall stall;
};

/* The caller has filled in the fields above the locks, and zeroed the others. */
void connection_open(struct connection *connection);
/* Unfinished transfers end with an error. */
void connection_close(struct connection *connection);

/* Queues the transfer, and makes progress once. */
void connection_post(struct connection *connection, struct transfer *transfer);
/* The same for a receive, but only if an unexpected message matches it. */
void connection_post_if_arrived(struct connection *connection, struct transfer *receive);
/* Makes progress. Returns the serial of the first unexpected message with this tag, or UINT64_MAX. */
uint64_t connection_find_arrival(struct connection *connection, int tag);
/* A thread begins to wait for a request. Sets `remaining` to 1, unless it has ended. */
void connection_begin_wait(struct connection *connection, struct transfer *transfer,
                           _Atomic size_t *remaining);

/*
 * Reads and writes as many records as it can without waiting, and tells whether there were any. Once the
 * communicator has failed, it ends every transfer.
 */
bool connection_progress(struct connection *connection);

/* For a rank's connection to itself: fails the waiting thread's blocking calls that nothing can match. */
void connection_refuse_unmatched(struct connection *connection, const _Atomic size_t *remaining);

/* For a watcher; false if it is idle. Read `is_gone` first, so that the peer's last records are seen. */
bool connection_inspect(struct connection *connection, bool is_gone);
/* For the profiler. */
void connection_sample(const struct connection *connection, struct sample *sample);
