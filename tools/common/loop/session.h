/*
 * One rank of a measurement. The library that is measured is a table of calls, so that shmccl and its peers
 * run under the very same loop. Ranks synchronise and aggregate their times through a separate communicator,
 * `control`.
 */
#pragma once

#include "base/launch.h"
#include "tools/common/loop/memory.h"
#include "tools/common/loop/operation.h"

struct session {
    struct launch launch;
    struct memory_space memory;
    shmccl_comm *control;
    const struct library *library;
    struct phrase version; /* the library's name and version, from its open */
};

/* A process has one library open at a time, which keeps its own state. All but `run` may be NULL. */
struct library {
    shmccl_status (*open)(struct session *session, const shmccl_config *config);
    shmccl_status (*run)(const struct operation *operation);
    /* Waits for the calls so far. The default waits for the place's stream, if it has one. */
    shmccl_status (*finish)(void);
    /* Delivers what the library still holds back for peers, before this rank waits elsewhere. Not timed. */
    void (*drain)(void);
    /* How it will run the operation. */
    struct phrase (*explain)(const struct operation *operation);
    /* The format in which its data will travel. The default is exact. */
    enum slot_format (*format_of)(const struct operation *operation);
    void (*close)(void);
};

extern const struct library shmccl_library;
/* Its communicator, while it is open. */
shmccl_comm *shmccl_library_comm(void);

/* How the ranks' figures become one, in the order of nccl-tests' -a. */
enum aggregation {
    AGGREGATE_RANK_0,
    AGGREGATE_MEAN,
    AGGREGATE_MIN,
    AGGREGATE_MAX,
};

/* Connects to the other ranks of `session->launch`, which the caller has read. Does not open the library. */
shmccl_status session_open(struct session *session, bool uses_gpu);
void session_close(struct session *session);

/* Both are collective. The seconds are those of the slowest rank. */
shmccl_status session_open_library(struct session *session, const shmccl_config *config, double *seconds);
shmccl_status session_close_library(struct session *session, double *seconds);

/* Collective. Every rank gets the aggregate. */
shmccl_status session_aggregate(const struct session *session, enum aggregation aggregation, double *value);
