#include "support/buffer.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

#define GUARD_BYTES 256
#define GUARD ((char)0x5a)

static size_t whole_bytes(const struct buffer *buffer)
{
    return buffer->lead + buffer->bytes + GUARD_BYTES;
}

struct buffer buffer_make(const struct rank *rank, enum memory memory, size_t bytes, size_t shift)
{
    struct buffer buffer = {
        .bytes = bytes, .device = rank->device, .memory = memory, .lead = GUARD_BYTES + shift};
    size_t whole = whole_bytes(&buffer);
    char *copy = malloc(whole);
    char *base = rank->device ? device_allocate(rank->device, memory, whole)
                              : aligned_alloc(GUARD_BYTES, round_up(whole, GUARD_BYTES));
    CHECK(copy && base, "cannot allocate %zu bytes", whole);
    memset(copy, GUARD, whole);
    buffer.contents = copy + buffer.lead;
    buffer.start = base + buffer.lead;
    return buffer;
}

static void copy_whole(const struct buffer *buffer, char *to, const char *from)
{
    if (buffer->device)
        device_copy(buffer->device, to - buffer->lead, from - buffer->lead, whole_bytes(buffer));
    else
        memcpy(to - buffer->lead, from - buffer->lead, whole_bytes(buffer));
}

void buffer_upload(struct buffer *buffer)
{
    copy_whole(buffer, buffer->start, buffer->contents);
}

static bool is_guard(const char *start, size_t bytes)
{
    return start[0] == GUARD && memcmp(start, start + 1, bytes - 1) == 0;
}

void buffer_download(struct buffer *buffer)
{
    copy_whole(buffer, buffer->contents, buffer->start);
    CHECK(is_guard(buffer->contents - buffer->lead, buffer->lead),
          "bytes before a buffer of %zu bytes were written", buffer->bytes);
    CHECK(is_guard(buffer->contents + buffer->bytes, GUARD_BYTES),
          "bytes after a buffer of %zu bytes were written", buffer->bytes);
}

void buffer_free(struct buffer *buffer)
{
    if (buffer->device)
        device_free(buffer->device, buffer->memory, buffer->start - buffer->lead);
    else
        free(buffer->start - buffer->lead);
    free(buffer->contents - buffer->lead);
}
