#include "base/log.h"

#include "base/clock.h"
#include "base/self.h"
#include "base/text.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

/* How long one line is waited for if stderr says that it is full, and whatever it says. */
#define FULL_SECONDS 0.1
#define LONGEST_SECONDS 2.0
#define POLL_SECONDS 100e-6

struct line {
    STAILQ_ENTRY(line) link;
    char text[];
};

/* The writer's thread runs only while there are lines. The first stays in the queue until it is written. */
static struct queue {
    pthread_mutex_t lock;
    STAILQ_HEAD(, line) lines;
    double first_since;
    pthread_t writer;
    atomic_bool must_join;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .lines = STAILQ_HEAD_INITIALIZER(queue.lines)};

static _Thread_local bool must_not_wait;

static void reset(void)
{
    queue = (struct queue){.lock = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&queue.lines);
}

static void set_up(void)
{
    pthread_atfork(NULL, NULL, reset);
}

static bool poll_stderr(int milliseconds)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, milliseconds) != 0;
}

/* stdio is avoided, since exit() waits for the lock of a stream that another thread is writing. */
static void write_text(const char *text)
{
    while (*text) {
        ssize_t bytes = write(STDERR_FILENO, text, strlen(text));
        if (bytes > 0)
            text += bytes;
        else if (errno == EAGAIN)
            poll_stderr(-1);
        else if (errno != EINTR)
            return;
    }
}

static void *write_lines(void *first)
{
    self_count_asleep(1);
    for (struct line *line = first, *next; line; line = next) {
        write_text(line->text);
        pthread_mutex_lock(&queue.lock);
        STAILQ_REMOVE_HEAD(&queue.lines, link);
        next = STAILQ_FIRST(&queue.lines);
        queue.first_since = clock_now();
        pthread_mutex_unlock(&queue.lock);
        free(line);
    }
    self_count_asleep(-1);
    return NULL;
}

/* Under the lock, with an empty queue. */
static void join_writer(void)
{
    if (queue.must_join)
        pthread_join(queue.writer, NULL);
    queue.must_join = false;
}

/* False if there is no memory or no thread for it. */
static bool enqueue(const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    struct line *line = malloc(sizeof *line + strlen(text) + 1);
    if (!line)
        return false;
    memcpy(line->text, text, strlen(text) + 1);
    pthread_mutex_lock(&queue.lock);
    if (STAILQ_EMPTY(&queue.lines)) {
        join_writer();
        queue.first_since = clock_now();
        queue.must_join = self_try_thread("shmccl-log", write_lines, line, &queue.writer) == 0;
    }
    bool has_writer = queue.must_join;
    if (has_writer)
        STAILQ_INSERT_TAIL(&queue.lines, line, link);
    else
        free(line);
    pthread_mutex_unlock(&queue.lock);
    return has_writer;
}

void log_flush(void)
{
    while (queue.must_join && !must_not_wait) {
        pthread_mutex_lock(&queue.lock);
        bool is_empty = STAILQ_EMPTY(&queue.lines);
        double waited = clock_now() - queue.first_since;
        if (is_empty)
            join_writer();
        pthread_mutex_unlock(&queue.lock);
        if (is_empty || waited > LONGEST_SECONDS || (waited > FULL_SECONDS && !poll_stderr(0)))
            return;
        clock_sleep(POLL_SECONDS);
    }
}

void log_allow_waiting(bool is_allowed)
{
    must_not_wait = !is_allowed;
}

static void post(const char *text)
{
    if (!enqueue(text) && poll_stderr(0))
        write_text(text);
}

void log_text(const char *text)
{
    post(text);
    log_flush();
}

static void log_line(const struct logger *logger, enum log_level level, const char *format, va_list arguments)
{
    char buffer[ERROR_TEXT_BYTES + sizeof(struct phrase)];
    struct text line = text_over(buffer, sizeof buffer - 1);
    text_add(&line, "shmccl[%d]: %s", logger->rank, level == LOG_WARN ? "warning: " : "");
    text_add_list(&line, format, arguments);
    memcpy(buffer + line.length, "\n", 2);
    if (level == LOG_WARN)
        post(buffer);
    else
        write_text(buffer);
}

void log_write(const struct logger *logger, enum log_level level, const char *format, ...)
{
    if (level > logger->level)
        return;
    va_list arguments;
    va_start(arguments, format);
    log_line(logger, level, format, arguments);
    va_end(arguments);
    log_flush();
}

void log_post(const struct logger *logger, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (logger->level >= LOG_WARN)
        log_line(logger, LOG_WARN, format, arguments);
    va_end(arguments);
}
