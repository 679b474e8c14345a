#include "ddp/memory.h"

#include "base/narrow_floats.h"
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

static void narrow(const float *restrict from, uint16_t *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &from[i], sizeof bits);
        to[i] = bfloat16_narrow(bits);
    }
}

static void widen(const uint16_t *restrict from, float *restrict to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = bfloat16_widen(from[i]);
        memcpy(&to[i], &bits, sizeof bits);
    }
}

shmccl_status memory_convert(const struct side_stream *side_stream, const void *from, void *to, size_t count,
                             shmccl_dtype to_dtype)
{
    if (side_stream)
        return side_stream_convert(side_stream, from, to, count, to_dtype);
    if (to_dtype == SHMCCL_BFLOAT16)
        narrow(from, to, count);
    else
        widen(from, to, count);
    return SHMCCL_OK;
}
