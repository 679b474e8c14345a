/* One line on stderr for each message, written whole so that ranks do not interleave. */
#pragma once

#include "base/error.h"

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

void log_write(const struct logger *logger, enum log_level level, const char *format, ...) PRINTF_LIKE(3);
