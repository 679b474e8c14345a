/*
 * Codes and decodes one block, for C and for kernels, which so give the same bits. It needs the default
 * floating-point mode. Any bytes are a valid block.
 *
 * A block's 32 lanes are the bits of float32 values. Those of a 16-bit type are its even elements and then
 * its odd ones. Lanes that share a coded word lie 4, 8 or 16 apart, so that a CPU hardly needs a shuffle.
 */
#pragma once

#include "base/coding.h"
#include "base/lane_groups.h"

struct lanes {
    group of[GROUPS(BLOCK_ELEMENTS)];
};

/* Words 4p to 4p + 3 lie in plane p of the slot. */
struct block {
    group words[GROUPS(4 * MOST_PLANES)];
    uint32_t header;
};

/* ---- Packing ---- */

/* The byte at bit `first` of each lane, into 8 words. */
CODEC void pack_bytes(const struct lanes *lanes, int first, group *words)
{
    EACH_GROUP (index, 8)
        words[index] = (lanes->of[index] >> first & 0xff) |
                       (lanes->of[index + GROUPS(8)] >> first & 0xff) << 8 |
                       (lanes->of[index + GROUPS(16)] >> first & 0xff) << 16 |
                       lanes->of[index + GROUPS(24)] >> first << 24;
}

/* For group `index` of the lanes. */
CODEC group unpack_byte(const group *words, int index)
{
    return words[index % GROUPS(8)] >> index / GROUPS(8) * 8 & 0xff;
}

/* The high half of each lane, into 16 words. For bfloat16 that is the caller's own order. */
CODEC void pack_halves(const struct lanes *lanes, group *words)
{
    EACH_GROUP (index, 16)
        words[index] = lanes->of[index] >> 16 | (lanes->of[index + GROUPS(16)] & 0xffff0000U);
}

CODEC void unpack_halves(const group *words, struct lanes *lanes)
{
    EACH_GROUP (index, 16) {
        lanes->of[index] = words[index] << 16;
        lanes->of[index + GROUPS(16)] = words[index] & 0xffff0000U;
    }
}

/* As bfloat16_narrow does. */
CODEC void round_and_pack_halves(const struct lanes *lanes, group *words)
{
    struct lanes rounded;
    EACH_GROUP (index, BLOCK_ELEMENTS) {
        group bits = lanes->of[index];
        rounded.of[index] = group_choose(group_less(group_of(FLOAT32_INFINITY), bits & INT32_MAX),
                                         bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1));
    }
    pack_halves(&rounded, words);
}

/*
 * ---- lossless ----
 *
 * Two planes have each element's sign and mantissa, and the third a nibble for its exponent: how far that
 * lies below the header, or 15 for the exponent of zeros and denormals. If some exponent lies further below,
 * the header is 0 instead, the nibbles are the exponents' low halves, and the spill has their high halves.
 */

#define ZERO_NIBBLE 15
#define SPILLED_HEADER 0

CODEC bool block_spills(enum slot_format format, uint32_t header)
{
    return format == FORMAT_LOSSLESS && header == SPILLED_HEADER;
}

CODEC void encode_lossless(const struct lanes *lanes, struct block *block)
{
    group largest = group_of(ZERO_NIBBLE);
    /* The largest of (256 - exponent) mod 256 gives the least exponent that is not 0. */
    group depth = group_of(0);
    EACH_GROUP (index, BLOCK_ELEMENTS) {
        group exponent = lanes->of[index] << 1 >> 24;
        largest = group_max(largest, exponent);
        depth = group_max(depth, -exponent & 0xff);
    }
    uint32_t header = group_largest(largest);
    bool spills = 256 - group_largest(depth) + ZERO_NIBBLE <= header;
    block->header = spills ? SPILLED_HEADER : header;
    struct lanes fields;
    EACH_GROUP (index, BLOCK_ELEMENTS) {
        group bits = lanes->of[index];
        group exponent = bits << 1 >> 24;
        group code = group_choose(group_of(0U - spills), exponent,
                                  group_min(header - exponent, group_of(ZERO_NIBBLE)));
        fields.of[index] = code << 8 | (bits >> 24 & 0x80) | (bits >> 16 & 0x7f);
    }
    pack_bytes(&fields, 0, block->words);
    pack_bytes(&fields, 8, block->words + GROUPS(8));
    transpose_nibbles(block->words + GROUPS(8));
}

CODEC void decode_lossless(const struct block *block, struct lanes *lanes)
{
    group codes[GROUPS(8)];
    EACH_GROUP (index, 8)
        codes[index] = block->words[index + GROUPS(8)];
    transpose_nibbles(codes);
    group spills = group_of(0U - (block->header == SPILLED_HEADER));
    EACH_GROUP (index, BLOCK_ELEMENTS) {
        group code = unpack_byte(codes, index), rest = unpack_byte(block->words, index);
        group below = (block->header - code) & 0xff & ~group_equal(code, group_of(ZERO_NIBBLE));
        lanes->of[index] = (rest & 0x80) << 24 | group_choose(spills, code, below) << FLOAT32_MANTISSA_BITS |
                           (rest & 0x7f) << 16;
    }
}

/*
 * ---- int8 and int4 ----
 *
 * The header is the scale: the block's largest finite magnitude, rounded up to a normal bfloat16. An element
 * is a whole number of steps, of which the scale has 127 or 7. It is stored with one more than that added,
 * which leaves the code 0 for an infinity or a NaN. int8 takes the nearest step. int4 takes one of the two
 * neighbours at random, so that the mean is the element itself.
 */

#define LEAST_SCALE FLOAT32_POWER_OF_TWO(-126)
#define LARGEST_SCALE 0x7f7f0000U
/* Every converter, in software or hardware, narrows this NaN to the same bits. */
#define DECODED_NAN 0x7fffffffU
/* The last place of this float is 1, so adding it rounds to a whole number, which the low bits then hold. */
#define ROUNDING_ANCHOR 0x1.8p23F

CODEC uint32_t format_steps(enum slot_format format)
{
    return format == FORMAT_INT8 ? 127 : 7;
}

/* Evenly spread, and strictly between -1/2 and 1/2, so that a zero stays one. */
CODEC float_group noise_of(group seeds)
{
    NOISE_MIX(seeds);
    return group_to_floats(seeds >> 16) * 0x1p-16F - (0.5F - 0x1p-17F);
}

CODEC group is_finite(group bits)
{
    return group_less(bits & INT32_MAX, group_of(FLOAT32_INFINITY));
}

CODEC uint32_t scale_of(const struct lanes *lanes)
{
    group largest = group_of(LEAST_SCALE);
    EACH_GROUP (index, BLOCK_ELEMENTS)
        largest = group_max(largest, lanes->of[index] & INT32_MAX & is_finite(lanes->of[index]));
    uint32_t scale = (group_largest(largest) + 0xffff) & 0xffff0000U;
    return scale < LARGEST_SCALE ? scale : LARGEST_SCALE;
}

CODEC void encode_steps(enum slot_format format, const struct lanes *lanes, uint32_t seed,
                        struct block *block)
{
    const uint32_t steps = format_steps(format);
    uint32_t scale = scale_of(lanes);
    float inverse = 1 / float_from_bits(scale);
    struct lanes codes;
    EACH_GROUP (index, BLOCK_ELEMENTS) {
        float_group exact = group_as_floats(lanes->of[index]) * inverse * (float)steps;
        if (format == FORMAT_INT4)
            exact += noise_of(seed + group_numbers(index));
        group code = group_as_bits(exact + ROUNDING_ANCHOR) - (float_to_bits(ROUNDING_ANCHOR) - steps - 1);
        codes.of[index] =
            group_max(group_of(1), group_min(code, group_of(2 * steps + 1))) & is_finite(lanes->of[index]);
    }
    block->header = scale >> 16;
    pack_bytes(&codes, 0, block->words);
    if (format == FORMAT_INT4)
        transpose_nibbles(block->words);
}

/* In float32 the number of steps times its inverse is 1, so an element that is the scale comes back exactly.
 */
CODEC void decode_steps(enum slot_format format, const struct block *block, struct lanes *lanes)
{
    const uint32_t steps = format_steps(format);
    float scale = float_from_bits(block->header << 16);
    group codes[GROUPS(8)];
    EACH_GROUP (index, 8)
        codes[index] = block->words[index];
    if (format == FORMAT_INT4)
        transpose_nibbles(codes);
    EACH_GROUP (index, BLOCK_ELEMENTS) {
        group code = unpack_byte(codes, index);
        float_group value = group_to_floats(code - (steps + 1)) * (1 / (float)steps) * scale;
        lanes->of[index] =
            group_choose(group_equal(code, group_of(0)), group_of(DECODED_NAN), group_as_bits(value));
    }
}

/* ---- Any format. A block has zeros in the planes that are not stored ---- */

/* The lanes of a lossless block must be bfloat16 values. */
CODEC void block_encode(enum slot_format format, const struct lanes *lanes, uint32_t seed,
                        struct block *block)
{
    if (format == FORMAT_LOSSLESS)
        encode_lossless(lanes, block);
    else if (format == FORMAT_BFLOAT16)
        round_and_pack_halves(lanes, block->words);
    else
        encode_steps(format, lanes, seed, block);
}

CODEC void block_decode(enum slot_format format, const struct block *block, struct lanes *lanes)
{
    if (format == FORMAT_LOSSLESS)
        decode_lossless(block, lanes);
    else if (format == FORMAT_BFLOAT16)
        unpack_halves(block->words, lanes);
    else
        decode_steps(format, block, lanes);
}
