/* The measuring loop: checks an operation's results, and times it. */
#pragma once

#include "tools/common/loop/session.h"

struct method {
    int checks; /* calls on fresh data, whose results are compared */
    int warmups;
    int iterations;
    double seconds;      /* if above 0, the iterations grow until they take this long */
    bool is_blocking;    /* each call is waited for before the next */
    bool times_barriers; /* also times barriers, which show when a hypervisor moves the cores */
    int graph_launches;  /* if above 0, the iterations are captured, and the graph is launched this often */
    int offset;          /* elements by which the buffers are misaligned */
    enum aggregation aggregation;
};

/* Buffers for the largest message. In-place operations use only `recv`. */
struct buffers {
    void *send;
    void *recv;
};

struct timing {
    double seconds; /* of one call */
    uint64_t iterations;
    uint64_t wrong; /* elements, over all ranks and checks */
    double error;   /* relative, in the L2 norm, over the same; 0 unless the format is lossy */
    enum slot_format format;
    double barrier_seconds[2]; /* of a barrier, before and after, if the method asks */
};

/* Whatever it returns, the buffers must be released. */
shmccl_status buffers_allocate(const struct memory_space *memory, uint64_t bytes, bool is_in_place_only,
                               struct buffers *buffers);
void buffers_release(const struct memory_space *memory, struct buffers *buffers);

/* Collective, and every rank gets the same timing. The operation's own pointers are ignored. */
shmccl_status trial_run(struct session *session, const struct method *method, const struct buffers *buffers,
                        struct operation operation, struct timing *timing);
