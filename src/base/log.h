/*
 * One line on stderr for each message, written whole so that ranks do not interleave.
 *
 * stderr may be a pipe that nobody reads, and a warning must not keep a failure from being found or returned.
 * So a thread of its own writes warnings. Other lines were asked for, and their caller writes them.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

enum log_level {
    LOG_OFF,
    LOG_WARN,
    LOG_INFO,
    LOG_DEBUG
};

struct logger {
    enum log_level level;
    int rank;
};

/* Includes log_flush(). */
void log_write(const struct logger *logger, enum log_level level, const char *format, ...) PRINTF_LIKE(3);
/* Queues a warning, and does not wait for it. */
void log_post(const struct logger *logger, const char *format, ...) PRINTF_LIKE(2);
/* Writes whole lines as they are, in the way of a warning. Includes log_flush(). */
void log_text(const char *text);
/* Waits until all warnings are written, unless stderr takes no more or this thread must not wait. */
void log_flush(void);
/* Says whether the calling thread may wait in log_flush, as each may at first. */
void log_allow_waiting(bool is_allowed);
