#include "gpu_check/report.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "gpu_check/check.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHOWN_POINTS 12

static const char *text_path, *json_path;
static json_t *report, *steps;

json_t *report_string(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *ascii = formatted("%s", text);
    for (char *each = ascii; *each; each++)
        *each = (char)(*each & 0x80 ? '?' : *each);
    return json_string(ascii);
}

static bool has(const json_t *step, const char *key, const char *text)
{
    return strcmp(text_of(step, key), text) == 0;
}

int report_count(const char *part, const char *verdict)
{
    int count = 0;
    for (size_t index = 0; index < json_array_size(steps); index++) {
        const json_t *step = json_array_get(steps, index);
        count += (!part || has(step, "part", part)) && has(step, "verdict", verdict);
    }
    return count;
}

/* Of a long curve it prints evenly spaced points. */
static void print_value(FILE *file, const json_t *value)
{
    if (json_is_string(value))
        fprintf(file, " %s", json_string_value(value));
    else if (json_is_integer(value))
        fprintf(file, " %" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        fprintf(file, " %.4g", json_real_value(value));
    else if (!json_is_array(value))
        fputs(" unknown", file);
    size_t count = json_array_size(value);
    size_t shown = smaller(count, SHOWN_POINTS);
    for (size_t point = 0; point < shown; point++)
        fprintf(file, " %.6f",
                json_number_value(json_array_get(value, point * (count - 1) / larger(shown - 1, 1))));
}

static void print_figure(FILE *file, const json_t *figure)
{
    fprintf(file, "    %s:", text_of(figure, "name"));
    print_value(file, json_object_get(figure, "value"));
    if (*text_of(figure, "unit"))
        fprintf(file, " %s", text_of(figure, "unit"));
    if (json_is_true(json_object_get(figure, "simulated")))
        fputs(" (simulated)", file);
    if (*text_of(figure, "assumed"))
        fprintf(file, "; %sthe simulator assumes: %s",
                json_is_true(json_object_get(figure, "differs")) ? "DIFFERS, " : "",
                text_of(figure, "assumed"));
    fputc('\n', file);
}

static void print_verdict(FILE *file, const json_t *step)
{
    fprintf(file, "%-8s %s: %s (%.1f s%s)\n",
            has(step, "verdict", FAILED) ? "FAILED" : text_of(step, "verdict"), text_of(step, "part"),
            text_of(step, "name"), json_number_value(json_object_get(step, "seconds")),
            check.is_simulated ? ", simulated" : "");
    if (*text_of(step, "reason"))
        fprintf(file, "    because %s\n", text_of(step, "reason"));
}

static void print_step(FILE *file, const json_t *step)
{
    if (has(step, "reason", NO_TIME_LEFT))
        return;
    print_verdict(file, step);
    const json_t *figures = json_object_get(step, "figures");
    for (size_t index = 0; index < json_array_size(figures); index++)
        print_figure(file, json_array_get(figures, index));
    if (has(step, "verdict", FAILED) || has(step, "verdict", RUNNING))
        fprintf(file, "    $ %s\n", text_of(step, "command"));
    for (const char *line = text_of(step, "output"); *line; line += *line != '\0') {
        int length = (int)strcspn(line, "\n");
        fprintf(file, "    | %.*s\n", length, line);
        line += length;
    }
}

static void print_summary(FILE *file)
{
    fputs("\n======== Summary\n", file);
    const char *part = "";
    for (size_t index = 0; index < json_array_size(steps); index++) {
        const json_t *step = json_array_get(steps, index);
        if (has(step, "part", part))
            continue;
        part = text_of(step, "part");
        fprintf(file, "%-10s %3d passed, %3d failed, %3d not run\n", part, report_count(part, PASSED),
                report_count(part, FAILED), report_count(part, NOT_RUN));
    }
    int not_started = 0;
    for (size_t index = 0; index < json_array_size(steps); index++) {
        const json_t *step = json_array_get(steps, index);
        not_started += has(step, "reason", NO_TIME_LEFT);
        if (has(step, "verdict", FAILED))
            print_verdict(file, step);
    }
    if (not_started)
        fprintf(file, "No time was left for %d steps, which the JSON names. --all runs them.\n", not_started);
    fprintf(file, "%s\n", text_of(report, "conclusion"));
}

static void print_heading(FILE *file)
{
    fprintf(file, "gpu-check of shmccl, begun %s%s\n\n", text_of(report, "begun"),
            check.is_simulated ? ". A rehearsal: all is SIMULATED, and no figure is a GPU's." : "");
}

static void print_text(FILE *file)
{
    print_heading(file);
    for (size_t index = 0; index < json_array_size(steps); index++)
        print_step(file, json_array_get(steps, index));
    print_summary(file);
}

static void print_json(FILE *file)
{
    json_dumpf(report, file, JSON_INDENT(1) | JSON_REAL_PRECISION(10));
    fputc('\n', file);
}

/* Replaces the file atomically and syncs it, since the next step may crash the machine. */
static bool replace(const char *path, void (*print)(FILE *))
{
    const char *draft = formatted("%s.draft", path);
    unlink(draft); /* if a killed check has left it */
    FILE *file = fopen(draft, "wxe");
    if (!file)
        return false;
    print(file);
    bool is_written = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
    if (fclose(file) == 0 && is_written && rename(draft, path) == 0)
        return true;
    unlink(draft);
    return false;
}

static bool write_both(void)
{
    json_object_set_new(report, "seconds", json_real(round(clock_now() - check.start)));
    return replace(json_path, print_json) && replace(text_path, print_text);
}

bool report_open(const char *stem)
{
    char begun[32];
    strftime(begun, sizeof begun, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
    text_path = formatted("%s.txt", stem);
    json_path = formatted("%s.json", stem);
    steps = json_array();
    report = json_pack("{ss sb sb ss sf so}", "begun", begun, "simulated", check.is_simulated, "finished",
                       false, "conclusion", "The check has not finished.", "seconds", 0.0, "steps", steps);
    if (!write_both())
        return false;
    print_heading(stdout);
    return true;
}

void report_add(json_t *step)
{
    json_array_append_new(steps, step);
}

void report_write(void)
{
    if (!write_both())
        warn("cannot write %s", text_path);
}

void report_show(const json_t *step)
{
    print_step(stdout, step);
    fflush(stdout);
}

void report_close(const char *conclusion)
{
    json_object_set_new(report, "finished", json_true());
    json_object_set_new(report, "conclusion", report_string(conclusion));
    report_write();
    print_summary(stdout);
    fflush(stdout);
    fprintf(stderr, "The report is %s, and %s\n", text_path, json_path);
}
