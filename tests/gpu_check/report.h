/* The report: one JSON document, and the same as text. Both files are replaced whole after each change. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define RUNNING "running"
#define PASSED "passed"
#define FAILED "failed"
#define NOT_RUN "not run"

/* The reason of a step that was not begun. The text counts such steps, and the JSON names them. */
#define NO_TIME_LEFT "no time was left"

/* The files are STEM.txt and STEM.json. Returns false if they cannot be written. */
bool report_open(const char *stem);
/* Adds a step's record. The caller may go on changing it. */
void report_add(json_t *step);
void report_write(void);
/* Prints a step that has ended on stdout. */
void report_show(const json_t *step);
/* Counts the steps with that verdict in one part, or in all if `part` is NULL. */
int report_count(const char *part, const char *verdict);
void report_close(const char *conclusion);

/* A JSON string of a text that need not be UTF-8. */
json_t *report_string(const char *text);
