/*
 * Copies the ranks' stdout and stderr to ours in whole lines, each tagged with its rank. It has a thread of
 * its own, so that a reader that stalls holds up the ranks' output and nothing else.
 */
#pragma once

#include <shmccl/shmccl.h>

#include <pthread.h>

struct relay {
    int size;
    struct relay_pipe {
        int source;
        char *pending; /* what has come since the last newline */
        size_t length;
    } pipes[2 * SHMCCL_MAX_RANKS];
    int failure; /* the errno of a write that failed */
    pthread_t thread;
};

/* Makes the pipes of the next rank. The caller closes `output` once the rank has it. */
shmccl_status relay_add_rank(struct relay *relay, int output[2]);
shmccl_status relay_start(struct relay *relay);
/* Returns when every writer has gone and all is copied. Fails if output was lost. */
shmccl_status relay_finish(struct relay *relay);
