#include "api/common/reports.h"

#include "base/clock.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

json_t *report_in_log(const struct outcome *outcome)
{
    cr_assert_eq(count_in(outcome->log, REPORT_OPENING), 1, "%s%s", outcome->report, outcome->log);
    json_t *report = json_loads(strstr(outcome->log, REPORT_OPENING), JSON_DISABLE_EOF_CHECK, NULL);
    cr_assert(report, "%s", outcome->log);
    return report;
}

struct report_row report_row(const json_t *report, const char *operation, const char *on, size_t bytes)
{
    size_t index;
    json_t *row;
    json_array_foreach(json_object_get(report, "rows"), index, row)
    {
        const json_t *most = json_object_get(row, "most_bytes");
        if (strcmp(json_string_value(json_object_get(row, "operation")), operation) == 0 &&
            strcmp(json_string_value(json_object_get(row, "on")), on) == 0 &&
            bytes >= (size_t)json_integer_value(json_object_get(row, "least_bytes")) &&
            (json_is_null(most) || bytes <= (size_t)json_integer_value(most)))
            return (struct report_row){true,
                                       json_integer_value(json_object_get(row, "calls")),
                                       json_integer_value(json_object_get(row, "bytes")),
                                       json_number_value(json_object_get(row, "waiting_seconds")),
                                       json_number_value(json_object_get(row, "moving_seconds")),
                                       json_number_value(json_object_get(row, "gb_per_second"))};
    }
    return (struct report_row){0};
}

void expect_calls(const json_t *report, const char *operation, const char *on, size_t bytes, int calls)
{
    struct report_row row = report_row(report, operation, on, bytes);
    cr_assert(row.calls == calls && (size_t)row.bytes == calls * bytes,
              "there should be %d calls of %s on the %s, of %zu bytes each: %s", calls, operation, on, bytes,
              json_dumps(report, 0));
}

int report_late_most(const json_t *report)
{
    const json_t *rank = json_object_get(json_object_get(report, "late_most"), "rank");
    return rank ? (int)json_integer_value(rank) : -1;
}

char *status_text(const char *options)
{
    char *text = NULL;
    size_t capacity = 0;
    FILE *output = popen(FORMAT("'%s/shmccl' status %s %d", program_folder(), options, getpid()), "re");
    CHECK(output && getdelim(&text, &capacity, '\0', output) > 0 && pclose(output) == 0,
          "shmccl status failed");
    return text;
}

static json_t *read_live_report(void)
{
    char *text = status_text("--json");
    json_t *communicators = json_loads(text, 0, NULL);
    json_t *last = json_array_get(communicators, json_array_size(communicators) - 1);
    json_t *report = json_incref(json_object_get(last, "report"));
    CHECK(json_is_object(report) && count_in(text, "shmccl_report") == 1, "not one report: %s", text);
    json_decref(communicators);
    free(text);
    return report;
}

/* The team's deadline ends this if the waiting never comes. */
json_t *await_waiting(const char *operation, const char *on, size_t bytes, double seconds)
{
    for (;; clock_sleep(0.1)) {
        json_t *report = read_live_report();
        if (report_row(report, operation, on, bytes).waiting >= seconds)
            return report;
        json_decref(report);
    }
}
