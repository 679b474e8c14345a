/* One variant of the host's codecs: the loops of base/codec.h, in the instructions of the including file. */
#pragma once

#include "base/codec.h"
#include "host/reduce/reduce.h"

/* As a whole register, since a load stalls on parts that were stored apart. */
typedef group __attribute__((aligned(1), may_alias)) stored_group;

#if GROUP_LANES == 8

/* A word's two halves are an even and an odd element. */
CODEC void widen_halves(group words, group *even, group *odd)
{
    __m256i packed = _mm256_permute4x64_epi64(
        _mm256_packus_epi32((__m256i)(words & 0xffff), (__m256i)(words >> 16)), 0xd8);
    *even = (group)_mm256_cvtph_ps(_mm256_castsi256_si128(packed));
    *odd = (group)_mm256_cvtph_ps(_mm256_extracti128_si256(packed, 1));
}

CODEC group narrow_to_half(group bits)
{
    return (group)_mm256_cvtepu16_epi32(_mm256_cvtps_ph((__m256)bits, _MM_FROUND_TO_NEAREST_INT));
}

CODEC void plane_load(const char *from, int plane, struct block *block)
{
    __m128i words = _mm_loadu_si128((const __m128i *)from);
    __m256i pair = (__m256i)block->words[plane / 2];
    block->words[plane / 2] = (group)(plane % 2 ? _mm256_inserti128_si256(pair, words, 1)
                                                : _mm256_inserti128_si256(pair, words, 0));
}

CODEC void plane_store(const struct block *block, int plane, char *to)
{
    __m256i pair = (__m256i)block->words[plane / 2];
    _mm_storeu_si128((__m128i *)to,
                     plane % 2 ? _mm256_extracti128_si256(pair, 1) : _mm256_castsi256_si128(pair));
}

#else

CODEC void widen_halves(group words, group *even, group *odd)
{
    group low = words, high = words;
    for (int lane = 0; lane < GROUP_LANES; lane++) {
        low[lane] = float16_widen((uint16_t)words[lane]);
        high[lane] = float16_widen((uint16_t)(words[lane] >> 16));
    }
    *even = low;
    *odd = high;
}

CODEC group narrow_to_half(group bits)
{
    for (int lane = 0; lane < GROUP_LANES; lane++)
        bits[lane] = float16_narrow(bits[lane]);
    return bits;
}

CODEC void plane_load(const char *from, int plane, struct block *block)
{
    block->words[plane] = *(const stored_group *)from;
}

CODEC void plane_store(const struct block *block, int plane, char *to)
{
    *(stored_group *)to = block->words[plane];
}

#endif

/* `dtype` is float32, float16 or bfloat16. */
CODEC void lanes_load(shmccl_dtype dtype, const char *from, struct lanes *lanes)
{
    EACH_GROUP (index, BLOCK_ELEMENTS / 2) {
        group words = ((const stored_group *)from)[index];
        group *second = &lanes->of[index + GROUPS(16)];
        lanes->of[index] = words << (dtype == SHMCCL_BFLOAT16 ? 16 : 0);
        if (dtype == SHMCCL_FLOAT32)
            *second = ((const stored_group *)from)[index + GROUPS(16)];
        else if (dtype == SHMCCL_BFLOAT16)
            *second = words & 0xffff0000U;
        else
            widen_halves(words, &lanes->of[index], second);
    }
}

/* A lossless block is not rounded, since that would change a signalling NaN. */
CODEC void lanes_store(enum slot_format format, shmccl_dtype dtype, const struct lanes *lanes, char *to)
{
    struct lanes stored = *lanes;
    if (format == FORMAT_LOSSLESS)
        pack_halves(lanes, stored.of);
    else if (dtype == SHMCCL_BFLOAT16)
        round_and_pack_halves(lanes, stored.of);
    EACH_GROUP (index, BLOCK_ELEMENTS / 2) {
        if (dtype == SHMCCL_FLOAT16)
            stored.of[index] =
                narrow_to_half(lanes->of[index]) | narrow_to_half(lanes->of[index + GROUPS(16)]) << 16;
        ((stored_group *)to)[index] = stored.of[index];
        if (dtype == SHMCCL_FLOAT32)
            ((stored_group *)to)[index + GROUPS(16)] = stored.of[index + GROUPS(16)];
    }
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `plane` is declared */
#define EACH_PLANE(plane) _Pragma("GCC unroll 4") for (int plane = 0; plane < MOST_PLANES; plane++)

CODEC void block_load(enum slot_format format, struct slot_run run, uint32_t index, struct block *block)
{
    uint16_t header = 0;
    memcpy(&header, run.slot + slot_header_offset(format, run.slot_blocks, index),
           format_header_bytes(format));
    block->header = header;
    EACH_PLANE (plane)
        if (plane < format_planes(format) || block_spills(format, header))
            plane_load(run.slot + slot_plane_offset(format, run.slot_blocks, index, plane), plane, block);
}

CODEC void block_store(enum slot_format format, struct slot_run run, uint32_t index,
                       const struct block *block)
{
    uint16_t header = (uint16_t)block->header;
    memcpy(run.slot + slot_header_offset(format, run.slot_blocks, index), &header,
           format_header_bytes(format));
    EACH_PLANE (plane)
        if (plane < format_planes(format) || block_spills(format, header))
            plane_store(block, plane, run.slot + slot_plane_offset(format, run.slot_blocks, index, plane));
}

CODEC void transcode_as(enum slot_format format, shmccl_dtype dtype, bool encodes, struct slot_run run,
                        char *elements, uint32_t seed)
{
    for (uint32_t index = 0; index < run.count; index++, elements += BLOCK_ELEMENTS * dtype_size(dtype)) {
        struct lanes lanes;
        struct block block = {0};
        if (encodes) {
            lanes_load(dtype, elements, &lanes);
            block_encode(format, &lanes, seed + index * BLOCK_ELEMENTS, &block);
            block_store(format, run, run.first + index, &block);
        } else {
            block_load(format, run, run.first + index, &block);
            block_decode(format, &block, &lanes);
            lanes_store(format, dtype, &lanes, elements);
        }
    }
}

/* Each pair of a format and a type gets a loop in which they are constants. */
CODEC void transcode(struct coding coding, bool encodes, struct slot_run run, char *elements, uint32_t seed)
{
#define TRANSCODE(FORMAT, DTYPE)                                            \
    if (coding.format == FORMAT_##FORMAT && coding.dtype == SHMCCL_##DTYPE) \
        transcode_as(FORMAT_##FORMAT, SHMCCL_##DTYPE, encodes, run, elements, seed);
    EACH_CODING(TRANSCODE)
}

static void encode(struct coding coding, const char *from, uint32_t seed, struct slot_run to)
{
    transcode(coding, true, to, (char *)from, seed);
}

static void decode(struct coding coding, struct slot_run from, char *to)
{
    transcode(coding, false, from, to, 0);
}

static void narrow_lanes(shmccl_dtype dtype, const char *from, uint32_t count, char *to)
{
    for (uint32_t index = 0; index < count; index++, to += BLOCK_ELEMENTS * sizeof(uint16_t)) {
        struct lanes lanes;
        lanes_load(SHMCCL_FLOAT32, from + index * sizeof lanes, &lanes);
        if (dtype == SHMCCL_FLOAT16)
            lanes_store(FORMAT_EXACT, SHMCCL_FLOAT16, &lanes, to);
        else
            lanes_store(FORMAT_EXACT, SHMCCL_BFLOAT16, &lanes, to);
    }
}
