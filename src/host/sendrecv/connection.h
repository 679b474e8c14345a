/*
 * The host messages between this rank and one peer, which may be itself, over a pipe each way. Any thread may
 * call these functions, and none of them waits for the peer.
 *
 * A small message is written whole, while the sender has credit: what it has sent ahead of the receives is
 * bounded. Any other is offered, and its data follows once the matching receive has accepted it. So a reader
 * can always empty its pipe: each record is for a receive that has been made, or is small enough to be set
 * aside. That is why no tag holds up another. Messages are announced in the order of the calls and matched in
 * the order of arrival, which keeps the order within a tag.
 */
#pragma once

#include "host/sendrecv/pipe.h"
#include "monitor/message.h"
#include "monitor/stall.h"

#include <sys/queue.h>

enum transfer_state {
    TRANSFER_SEND_POSTED, /* a send that waits for room to be announced */
    TRANSFER_RTS_SENT,    /* and then for its receive */
    TRANSFER_RECV_POSTED, /* a receive that waits for its send */
    TRANSFER_RTS_MATCHED, /* and then for room to accept the offer. From here on both ends have been called */
    TRANSFER_SENDING,
    TRANSFER_RECEIVING,
    TRANSFER_STATE_COUNT
};

/* A message on its way. It belongs to the pair from connection_post until it has ended. */
struct transfer {
    struct message message;
    bool is_request; /* its call did not wait for it */
    bool is_posted;
    atomic_bool has_ended;
    shmccl_status status;
    char *error_text;      /* of a failure, if there was memory for it; the owner frees it */
    struct transfer *next; /* the owner's */

    /* How many transfers the thread that waits for this one still waits for. NULL while no thread does. */
    _Atomic size_t *remaining;
    enum transfer_state state;
    uint64_t serial;
    uint64_t rts_serial; /* a receive's: the serial of the send */
    uint64_t done;       /* bytes */
    TAILQ_ENTRY(transfer) link;
};

/* Ends a transfer that no pair holds. A failure takes its account from this thread's last error. */
void transfer_end(struct transfer *transfer, shmccl_status status);
/* The status of a transfer that has ended, with the account of a failure in this thread's last error. */
shmccl_status transfer_outcome(const struct transfer *transfer);

struct connection {
    struct team *team;
    int peer;
    struct pipe out;
    struct pipe in;
    _Atomic uint64_t
        *background_peers; /* has this peer's bit while there are transfers that nobody waits for */

    pthread_mutex_t turnstile;
    pthread_mutex_t lock;
    TAILQ_HEAD(, transfer) queues[TRANSFER_STATE_COUNT];
    TAILQ_HEAD(, unexpected_message)
    unexpected_queue; /* messages and offers that came before their receives */
    size_t background_count;
    uint64_t serial;
    uint64_t credit_spent;
    uint64_t credit_seen;
    uint64_t data_bytes; /* of accepted messages, either way */

    uint64_t last_digest; /* the monitor's, as is the stall */
    struct stall stall;
};

/* The fields above the locks are filled in, and the others zeroed. */
void connection_open(struct connection *connection);
/* What is still under way ends with an error. */
void connection_close(struct connection *connection);

/* Takes the transfer, and does what can be done for it now. */
void connection_post(struct connection *connection, struct transfer *transfer);
/* The same for a receive, but only if its send has arrived. */
void connection_post_if_arrived(struct connection *connection, struct transfer *receive);
/* A thread begins to wait for a request. Sets `remaining` to 1, unless it has ended. */
void connection_begin_wait(struct connection *connection, struct transfer *transfer,
                           _Atomic size_t *remaining);

/*
 * Does all that the peer's knocks so far allow, and tells whether that was anything. Once the communicator
 * has failed, it ends every transfer.
 */
bool connection_progress(struct connection *connection);

/* For a rank and itself: refuses those of one thread's blocking calls that nothing is going to meet. */
void connection_refuse_unmatched(struct connection *connection, const _Atomic size_t *remaining);

/* For the monitor, once a tick. `is_gone` was found out before this call. */
void connection_inspect(struct connection *connection, bool is_gone);
