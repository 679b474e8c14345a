/* What the subcommands that run as ranks have in common: they start their ranks unless a launcher has. */
#pragma once

#include "tools/common/loop/session.h"
#include "tools/common/options.h"

struct start {
    int ranks; /* 0 for one on each GPU, and at least two */
    bool wants_host;
    bool wants_gpu;
};

/* Their rows in a table of options. */
#define START_OPTIONS(start)                                                                               \
    {"ranks",                                                                                              \
     "N",                                                                                                  \
     "How many ranks to start, if no launcher has. Default: one for each GPU, and at least 2.",            \
     'g',                                                                                                  \
     .number = &(start).ranks,                                                                             \
     .least = 1,                                                                                           \
     .most = SHMCCL_MAX_RANKS},                                                                            \
        {"host", NULL, "Use host buffers, as is the default without a GPU.", .flag = &(start).wants_host}, \
    {                                                                                                      \
        "gpu", NULL, "Use GPU buffers, and fail if there is no GPU.", .flag = &(start).wants_gpu           \
    }

/* Decides the number of ranks and `wants_gpu`, and reads the session's launch. Exits on wrong usage. */
shmccl_status start_resolve(const struct usage *usage, struct start *start, struct session *session);

/*
 * Under a launcher, opens the session and does the work, which returns the exit status or else -1 with the
 * last error set. Without one, starts this command again as ranks. Returns the exit status.
 */
int start_work(const struct start *start, char **argv, struct session *session,
               int (*work)(struct session *session, void *data), void *data);
