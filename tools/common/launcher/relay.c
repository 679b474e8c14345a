#include "tools/common/launcher/relay.h"

#include "base/error.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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

/* What is written of a pipe's text, from the last \n or \r on. */
enum piece {
    PIECE_LINE,     /* all of a line, which gets its newline */
    PIECE_REPLACED, /* up to a \r that more text follows */
    PIECE_SO_FAR,   /* what has come of a line that has had a \r */
};

static bool write_piece(struct relay *relay, int index, enum piece piece, char *text, size_t length)
{
    struct relay_pipe *from = &relay->pipes[index];
    struct relay_pipe **open = &relay->open_lines[relay->has_one_target ? 0 : index % 2];
    /* One rank's progress bar takes the place of another's, which is drawn again when it changes or ends. */
    const char *gap = !*open ? "" : piece == PIECE_LINE ? "\n" : "\r";
    char tag[16];
    int tag_length = *open == from ? 0 : snprintf(tag, sizeof tag, "%s[%d] ", gap, index / 2);
    size_t shown = *open == from ? from->shown : 0;
    struct iovec parts[] = {{tag, tag_length}, {text + shown, length - shown}, {"\n", piece == PIECE_LINE}};
    *open = piece == PIECE_SO_FAR ? from : NULL;
    from->shown = length;
    from->is_redrawn = piece != PIECE_LINE;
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
    for (char *at = line + from->length; at < end; at++) {
        bool ends_line = *at == '\n';
        if (!ends_line && (at == line || at[-1] != '\r'))
            continue;
        if (!write_piece(relay, index, ends_line ? PIECE_LINE : PIECE_REPLACED, line, at - line))
            return false;
        line = at + ends_line;
    }

    size_t length = end - line;
    memmove(from->pending, line, length);
    bool is_cut = length == LONGEST_LINE || got <= 0;
    from->length = is_cut ? 0 : length;
    if (length > 0 && (is_cut || from->is_redrawn || from->pending[length - 1] == '\r'))
        return write_piece(relay, index, is_cut ? PIECE_LINE : PIECE_SO_FAR, from->pending, length) &&
               got > 0;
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
    struct stat out;
    struct stat err;
    relay->has_one_target = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
                            out.st_dev == err.st_dev && out.st_ino == err.st_ino;
    errno = pthread_create(&relay->thread, NULL, copy_all, relay);
    return errno == 0 ? SHMCCL_OK : error_system("cannot start the thread that tags the output");
}

shmccl_status relay_finish(struct relay *relay)
{
    pthread_join(relay->thread, NULL);
    errno = relay->failure;
    return errno == 0 || errno == EPIPE ? SHMCCL_OK : error_system("cannot write the ranks' output");
}
