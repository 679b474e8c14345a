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

static shmccl_status copy(const struct place *place, void *target, const void *source, size_t bytes)
{
    (void)place;
    memcpy(target, source, bytes);
    return SHMCCL_OK;
}

void place_open_host(struct place *place)
{
    *place = (struct place){.device = -1,
                            .stream = SHMCCL_HOST,
                            .name = {"host memory"},
                            .allocate = allocate,
                            .release = free,
                            .copy = copy};
}
