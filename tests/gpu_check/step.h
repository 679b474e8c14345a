/*
 * One entry of the report.
 *
 *     struct step step = step_begin("name");
 *     if (step_run(&step, &command) && !strstr(step.out, "right"))
 *         step_fail(&step, "it is wrong");
 *     step_end(&step);
 */
#pragma once

#include "gpu_check/check.h"
#include "gpu_check/command.h"

struct step {
    json_t *record;
    double start;
    const char *out, *err; /* of the last command; "" before */
    int status;
};

struct step step_begin(const char *name);
/* Returns whether the command ended with status 0. If not, the step has failed, or had no time. */
bool step_run(struct step *step, const struct command *command);
/* Passes the step if it has no verdict yet, and returns whether it has passed. */
bool step_end(struct step *step);

/* The report prints the reason after "because". A later verdict replaces an earlier one. */
void step_fail(struct step *step, const char *format, ...) PRINTF_LIKE(2);
void step_skip(struct step *step, const char *format, ...) PRINTF_LIKE(2);
/* A whole step that is not run. */
void step_leave_out(const char *name, const char *reason);

/* Takes over the reference to `value`. The unit may be "". */
void step_figure(struct step *step, const char *name, json_t *value, const char *unit);
/* Each line of the output that is a JSON object is a figure. */
void step_take_figures(struct step *step);
/* The value of one of the step's figures, or NULL. */
const json_t *step_value(const struct step *step, const char *name);
/* Puts the output into the report, as a failure does. */
void step_keep_output(struct step *step);
/* The JSON object in the output. Without one it returns NULL, and the step has failed. */
json_t *step_json(struct step *step);

/* Whether a plan of the library has the variant's route. If not, the step gets its verdict. */
bool step_expect_route(struct step *step, const struct variant *variant, const char *plan);
