/*
 * The streams on which copy engines work, which all of a process's communicators on one device share. A GPU
 * has few hardware queues, and a stream wait stalls all the streams of its queue.
 *
 * Calls of different communicators may come in any order, so none may queue behind another's waits unless the
 * program has ordered them anyway. A call that would is refused the streams, and runs on its own.
 */
#pragma once

#include "cuda/runtime/runtime.h"
#include "plan/walk.h"

struct copy_streams;

/* One communicator's use of them. It starts out zeroed. */
struct stream_user {
    struct copy_streams *shared;
    /* Whether its last call on them has ended. It is called from any thread, and must not call CUDA. */
    bool (*is_idle)(const struct stream_user *user);
};

/* With `device` current. Closing waits for this user's work there, and is safe without an open. */
shmccl_status copy_streams_open(int device, struct stream_user *user);
void copy_streams_close(struct stream_user *user);
/* For a user whose work may never end, so that it cannot close. Nobody gets the streams after that work. */
void copy_streams_abandon(struct stream_user *user);

/* COPY_CHANNEL_COUNT streams for a call on `stream`, or NULL. They are the user's until it gives them back.
 */
const cudaStream_t *copy_streams_borrow(struct stream_user *user, cudaStream_t stream);
/* Once the call is enqueued. It need not have borrowed them. */
void copy_streams_give_back(struct stream_user *user);
