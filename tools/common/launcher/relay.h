/*
 * Copies the ranks' stdout and stderr to ours in whole lines, each tagged with its rank. It has a thread of
 * its own, so that a reader that stalls holds up the ranks' output and nothing else.
 *
 * A line with a \r in it is a progress bar, and is shown as it comes, with the tag again after each \r.
 */
#pragma once

#include <shmccl/shmccl.h>

#include <pthread.h>
#include <stdbool.h>

struct relay {
    int size;
    struct relay_pipe {
        int source;
        char *pending; /* what has come since the last \n, or the last \r that text has followed */
        size_t length;
        size_t shown;    /* how much of that is written, while it is the open line */
        bool is_redrawn; /* its line has had a \r */
    } pipes[2 * SHMCCL_MAX_RANKS];
    struct relay_pipe *open_lines[2]; /* for stdout and stderr: whose unfinished line was written last */
    bool has_one_target;              /* both go to one terminal or file, and share the first entry */
    int failure;                      /* the errno of a write that failed */
    pthread_t thread;
};

/* Makes the pipes of the next rank. The caller closes `output` once the rank has it. */
shmccl_status relay_add_rank(struct relay *relay, int output[2]);
shmccl_status relay_start(struct relay *relay);
/* Returns when every writer has gone and all is copied. Fails if output was lost. */
shmccl_status relay_finish(struct relay *relay);
