/* Reads SHMCCL_REPORT's JSON, from a finished job's stderr or from `shmccl status` inside a rank. */
#pragma once

#include "support/ranks.h"

#include <jansson.h>

#define REPORT_OPENING "{\"shmccl_report\":"

/* Fails the test unless the log has exactly one. */
json_t *report_in_log(const struct outcome *outcome);

struct report_row {
    bool exists;
    json_int_t calls;
    json_int_t bytes;
    double waiting;
    double moving;
    double bandwidth;
};

/* The row to which a call of `bytes` belongs. `on` is "host" or "gpu". */
struct report_row report_row(const json_t *report, const char *operation, const char *on, size_t bytes);
/* Fails the test unless that row has these calls, each of this size. */
void expect_calls(const json_t *report, const char *operation, const char *on, size_t bytes, int calls);
int report_late_most(const json_t *report); /* -1 if no rank was late */

/* Inside a rank: the output of `shmccl status` for its job, for free(). */
char *status_text(const char *options);
/* Inside a rank: returns the job's report once that row has at least this much waiting. */
json_t *await_waiting(const char *operation, const char *on, size_t bytes, double seconds);
