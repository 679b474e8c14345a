#include "base/numbers.h"
#include "tools/common/loop/memory.h"

#include <stdlib.h>
#include <string.h>

#define PAGE_BYTES (4 * KIB)

static shmccl_status allocate(size_t bytes, void **buffer)
{
    *buffer = aligned_alloc(PAGE_BYTES, round_up(bytes + 1, PAGE_BYTES));
    return *buffer ? SHMCCL_OK : error_system("cannot allocate a buffer of %s", phrase_bytes(bytes).text);
}

static shmccl_status copy(const struct memory_space *memory, void *target, const void *source, size_t bytes)
{
    (void)memory;
    memcpy(target, source, bytes);
    return SHMCCL_OK;
}

void memory_space_open_host(struct memory_space *memory)
{
    *memory = (struct memory_space){.device = -1,
                                    .stream = SHMCCL_HOST,
                                    .name = {"host memory"},
                                    .allocate = allocate,
                                    .release = free,
                                    .copy = copy};
}
