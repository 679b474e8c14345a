/* The output of `shmccl bench`: nccl-tests' table, row by row, or one JSON document at the end. */
#pragma once

#include "tools/bench/request.h"
#include "tools/common/output.h"

struct row {
    struct operation operation;
    struct timing timings[PLACEMENT_COUNT]; /* 0 iterations where it was not measured */
};

/* Figures of the whole run, each the maximum over the ranks. */
struct costs {
    double init_seconds;
    double destroy_seconds;
    double buffer_bytes;
    double peak_resident_bytes;
};

struct report {
    const struct session *session;
    const struct request *request;
    json_t *ranks;
    json_t *rows;
    int last_collective;
    uint64_t wrong;
    double bandwidth_sum;
    int bandwidth_count;
};

/* All ranks make these calls, and rank 0 prints. The first is collective. */
shmccl_status report_begin(const struct session *session, const struct request *request,
                           struct report *report);
void report_row(struct report *report, const struct row *row);
/* Returns the exit status, which is a failure if any element was wrong. */
int report_end(struct report *report, const struct costs *costs);
