#include "tools/common/launcher/relay.h"

#include "base/error.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* A longer line is broken. */
#define LONGEST_LINE MIB

shmccl_status relay_add_rank(struct relay *relay, int output[2])
{
    for (int stream = 0; stream < 2; stream++) {
        struct relay_pipe *added = &relay->pipes[2 * relay->size + stream];
        int ends[2];
        added->pending = malloc(LONGEST_LINE);
        if (!added->pending || pipe2(ends, O_CLOEXEC) != 0)
            return error_system("cannot make a pipe for the output of rank %d", relay->size);
        added->source = ends[0];
        output[stream] = ends[1];
    }
    relay->size++;
    return SHMCCL_OK;
}

static bool write_all(int target, struct iovec *parts, int count)
{
    while (count > 0) {
        ssize_t written = writev(target, parts, count);
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        if (written < 0) {
            poll(&(struct pollfd){.fd = target, .events = POLLOUT}, 1, -1);
            continue;
        }
        for (; count > 0 && (size_t)written >= parts->iov_len; count--)
            written -= (ssize_t)parts++->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - written};
    }
    return true;
}

static bool write_line(struct relay *relay, int index, char *line, size_t length)
{
    char tag[16];
    int tag_length = snprintf(tag, sizeof tag, "[%d] ", index / 2);
    struct iovec parts[] = {{tag, tag_length}, {line, length}, {"\n", 1}};
    if (write_all(STDOUT_FILENO + index % 2, parts, LENGTH_OF(parts)))
        return true;
    relay->failure = errno;
    return false;
}

/* Returns false when there is no more to read, or nowhere to write it. */
static bool copy_lines(struct relay *relay, int index)
{
    struct relay_pipe *from = &relay->pipes[index];
    ssize_t got = read(from->source, from->pending + from->length, LONGEST_LINE - from->length);
    char *line = from->pending;
    char *end = line + from->length + (got > 0 ? got : 0);
    for (char *newline = line + from->length; (newline = memchr(newline, '\n', end - newline));
         line = ++newline)
        if (!write_line(relay, index, line, newline - line))
            return false;

    from->length = end - line;
    if (from->length == LONGEST_LINE || (got <= 0 && from->length > 0)) {
        from->length = 0;
        return write_line(relay, index, line, end - line) && got > 0;
    }
    memmove(from->pending, line, from->length);
    return got > 0;
}

static void *copy_all(void *argument)
{
    struct relay *relay = argument;
    struct pollfd watched[LENGTH_OF(relay->pipes)];
    int count = 2 * relay->size;
    for (int index = 0; index < count; index++)
        watched[index] = (struct pollfd){.fd = relay->pipes[index].source, .events = POLLIN};

    for (int open_pipes = count; open_pipes > 0;) {
        if (poll(watched, count, -1) < 0)
            continue;
        for (int index = 0; index < count; index++) {
            if (!watched[index].revents || copy_lines(relay, index))
                continue;
            /* A rank that goes on writing gets SIGPIPE, as it would without us. */
            close(watched[index].fd);
            free(relay->pipes[index].pending);
            watched[index].fd = -1;
            open_pipes--;
        }
    }
    return NULL;
}

shmccl_status relay_start(struct relay *relay)
{
    errno = pthread_create(&relay->thread, NULL, copy_all, relay);
    return errno == 0 ? SHMCCL_OK : error_system("cannot start the thread that tags the output");
}

shmccl_status relay_finish(struct relay *relay)
{
    pthread_join(relay->thread, NULL);
    errno = relay->failure;
    return errno == 0 || errno == EPIPE ? SHMCCL_OK : error_system("cannot write the ranks' output");
}
