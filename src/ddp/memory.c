#include "ddp/memory.h"

#include "base/numbers.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

shmccl_status memory_allocate(const struct side_stream *side_stream, size_t bytes, void **memory)
{
    size_t whole = round_up(larger(bytes, 1), GRADIENT_ALIGNMENT);
    if (side_stream)
        return side_stream_allocate(side_stream, whole, memory);
    *memory = aligned_alloc(GRADIENT_ALIGNMENT, whole);
    return *memory ? SHMCCL_OK : error_system("allocating %s", phrase_bytes(whole).text);
}

void memory_free(const struct side_stream *side_stream, void *memory)
{
    if (side_stream)
        side_stream_free(side_stream, memory);
    else
        free(memory);
}

shmccl_status memory_zero(const struct side_stream *side_stream, void *memory, size_t bytes)
{
    if (side_stream)
        return side_stream_zero(side_stream, memory, bytes);
    memset(memory, 0, bytes);
    return SHMCCL_OK;
}
