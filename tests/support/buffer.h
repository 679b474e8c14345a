/* Memory for a rank's calls, on its GPU if it has one and else on the host, between guard bytes. */
#pragma once

#include "support/device.h"
#include "support/ranks.h"

struct buffer {
    char *start;    /* what the library is given */
    char *contents; /* a copy on the host, for the test to fill and to read */
    size_t bytes;

    struct device *device;
    enum memory memory;
    size_t lead; /* bytes of guard before the start */
};

/* It starts `shift` bytes past a 256-byte boundary. `memory` matters only on a GPU. */
struct buffer buffer_make(const struct rank *rank, enum memory memory, size_t bytes, size_t shift);
void buffer_upload(struct buffer *buffer);   /* from contents to start; also writes the guards */
void buffer_download(struct buffer *buffer); /* and back; fails the rank if a guard has changed */
void buffer_free(struct buffer *buffer);
