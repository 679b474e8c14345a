#include "base/log.h"

#include "base/text.h"

#include <stdio.h>

void log_write(const struct logger *logger, enum log_level level, const char *format, ...)
{
    if (level > logger->level)
        return;
    char buffer[ERROR_TEXT_BYTES + sizeof(struct phrase)];
    struct text line = text_over(buffer, sizeof buffer);
    text_add(&line, "shmccl[%d]: %s", logger->rank, level == LOG_WARN ? "warning: " : "");
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&line, format, arguments);
    va_end(arguments);
    buffer[line.length] = '\n';
    fwrite(buffer, 1, line.length + 1, stderr);
}
