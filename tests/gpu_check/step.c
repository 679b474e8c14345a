#include "gpu_check/step.h"

#include "base/clock.h"
#include "gpu_check/report.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

/* Reserved out of the time limit, for killing the last command and writing the report. */
#define CLOSING_SECONDS 8
#define LEAST_USEFUL_SECONDS 3
#define SIMULATED_TIME_FACTOR 5
#define KEPT_OUTPUT_BYTES 6000

static void set_text(struct step *step, const char *key, const char *text)
{
    json_object_set_new(step->record, key, report_string(text));
}

static bool has_verdict(const struct step *step, const char *verdict)
{
    return strcmp(text_of(step->record, "verdict"), verdict) == 0;
}

struct step step_begin(const char *name)
{
    struct step step = {.record = json_pack("{ss so ss sb sf s[]}", "part", check.part, "name",
                                            report_string(name), "verdict", RUNNING, "simulated",
                                            check.is_simulated, "seconds", 0.0, "figures"),
                        .start = clock_now(),
                        .out = "",
                        .err = ""};
    report_add(step.record);
    return step;
}

static void judge(struct step *step, const char *verdict, const char *format, va_list arguments)
{
    char reason[1024];
    vsnprintf(reason, sizeof reason, format, arguments);
    set_text(step, "verdict", verdict);
    set_text(step, "reason", reason);
}

void step_fail(struct step *step, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    judge(step, FAILED, format, arguments);
    va_end(arguments);
}

void step_skip(struct step *step, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    judge(step, NOT_RUN, format, arguments);
    va_end(arguments);
}

void step_leave_out(const char *name, const char *reason)
{
    struct step step = step_begin(name);
    step_skip(&step, "%s", reason);
    step_end(&step);
}

bool step_run(struct step *step, const struct command *command)
{
    double left = check.start + check.seconds - CLOSING_SECONDS - clock_now();
    if (left < LEAST_USEFUL_SECONDS || commands_are_interrupted()) {
        step_skip(step, NO_TIME_LEFT);
        return false;
    }
    set_text(step, "command", command_text(command));
    report_write();

    double deadline = command->seconds * (check.is_simulated ? SIMULATED_TIME_FACTOR : 1);
    struct command_result result = command_run(command, fmin(deadline, left));
    step->out = result.out;
    step->err = result.err;
    step->status = result.status;
    if (result.was_killed && commands_are_interrupted())
        step_skip(step, "the check was interrupted");
    else if (result.was_killed && left < deadline)
        step_skip(step, "the check's time ran out while it was running");
    else if (result.was_killed && command->may_need_longer)
        step_skip(step, "it needs more than %.0f s, which --all allows", deadline);
    else if (result.was_killed)
        step_fail(step, "it did not end within %.0f s", deadline);
    else if (result.status != 0)
        step_fail(step, "it ended with status %d", result.status);
    return has_verdict(step, RUNNING);
}

static const char *end_of(const char *text)
{
    size_t length = strlen(text);
    return length > KEPT_OUTPUT_BYTES ? formatted("...%s", text + length - KEPT_OUTPUT_BYTES) : text;
}

void step_keep_output(struct step *step)
{
    set_text(step, "output", formatted("%s%s", end_of(step->out), end_of(step->err)));
}

bool step_end(struct step *step)
{
    if (has_verdict(step, RUNNING))
        set_text(step, "verdict", PASSED);
    if (has_verdict(step, FAILED))
        step_keep_output(step);
    json_object_set_new(step->record, "seconds", json_real(round(10 * (clock_now() - step->start)) / 10));
    if (strcmp(text_of(step->record, "reason"), NO_TIME_LEFT) != 0)
        report_write();
    report_show(step->record);
    return has_verdict(step, PASSED);
}

static void add_figure(struct step *step, json_t *figure)
{
    json_object_set_new(figure, "simulated", json_boolean(check.is_simulated));
    json_array_append_new(json_object_get(step->record, "figures"), figure);
}

void step_figure(struct step *step, const char *name, json_t *value, const char *unit)
{
    add_figure(step, json_pack("{so so? ss}", "name", report_string(name), "value", value, "unit", unit));
}

void step_take_figures(struct step *step)
{
    for (const char *line = step->out; *line; line += strcspn(line, "\n"), line += *line != '\0') {
        json_t *figure = *line == '{' ? json_loadb(line, strcspn(line, "\n"), 0, NULL) : NULL;
        if (figure)
            add_figure(step, figure);
    }
    step->out = "";
}

const json_t *step_value(const struct step *step, const char *name)
{
    const json_t *figures = json_object_get(step->record, "figures");
    for (size_t index = 0; index < json_array_size(figures); index++)
        if (strcmp(text_of(json_array_get(figures, index), "name"), name) == 0)
            return json_object_get(json_array_get(figures, index), "value");
    return NULL;
}

/* NCCL and compute-sanitizer print their own lines around the JSON. */
json_t *step_json(struct step *step)
{
    const char *start = *step->out == '{' ? step->out : strstr(step->out, "\n{");
    json_t *document = start ? json_loads(start, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    if (!document)
        step_fail(step, "it printed no JSON");
    return document;
}

bool step_expect_route(struct step *step, const struct variant *variant, const char *plan)
{
    const char *gated = strstr(step->err, "gated, because");
    const char *over = strstr(plan, formatted(" over %s", variant->route));
    bool is_taken = over && over < plan + strcspn(plan, ",");
    /* Most machines have no P2P, and doctor reports one that claims it wrongly. */
    if (!is_taken && strcmp(variant->route, "p2p") == 0)
        step_skip(step, "P2P is not proven here, and the plan was: %s", plan);
    else if (!is_taken)
        step_fail(step, "the library did not take that route, and the plan was: %s", plan);
    else if (gated && variant->spins_on_one_gpu)
        step_skip(step, "the ranks were %s", rest_of_line(gated));
    return has_verdict(step, RUNNING);
}
