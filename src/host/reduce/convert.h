/*
 * Converts one vector of 16-bit floats to two of float32 and back, rounding to nearest-even. Which element
 * goes to which lane is left open, as long as the way back undoes it. A file that has instructions for
 * float16 defines FLOAT16_WIDEN and FLOAT16_NARROW, which convert between half a vector and a whole one.
 */
#pragma once

#include "host/reduce/arithmetic.h"

/* One vector of elements as they are combined. Only the 16-bit floats need the second part. */
struct widened {
    vector first;
    vector second;
};

#define HIGH_HALF 0xffff0000U

FOLDED struct widened widen_bfloat16(vector stored)
{
    return (struct widened){(vector)((words)stored << 16), (vector)((words)stored & HIGH_HALF)};
}

/* The low half of each word of `low`, beside the high half of each word of `high`. */
FOLDED vector join_halves(words low, words high)
{
#ifdef JOIN_HALVES
    return (vector)JOIN_HALVES(low, high);
#else
    return (vector)((low & ~HIGH_HALF) | (high & HIGH_HALF));
#endif
}

/*
 * A NaN needs no care: it comes from a bfloat16 input or is the CPU's default one, so its low half is zero
 * and it is not rounded up.
 */
FOLDED vector narrow_bfloat16(struct widened values)
{
    words first = (words)values.first, second = (words)values.second;
    LANES(uint16_t) kept = (LANES(uint16_t))join_halves(first >> 16, second);
    LANES(uint16_t) dropped = (LANES(uint16_t))join_halves(first, second << 16);
#ifdef SUBTRACT_TO_ZERO
    /* The top bit is set above the midpoint, and on it if the kept half is odd. */
    return (vector)(kept + ((LANES(uint16_t))SUBTRACT_TO_ZERO(dropped, ~kept & 1) >> 15));
#else
    /* Positive above the midpoint, and on it if the kept half is odd. */
    LANES(int16_t) excess = (LANES(int16_t))((dropped ^ 0x8000) | (kept & 1));
    return (vector)(kept - (LANES(uint16_t))(excess > 0));
#endif
}

#ifdef FLOAT16_WIDEN

FOLDED struct widened widen_float16(vector stored)
{
    return (struct widened){(vector)FLOAT16_WIDEN(stored, 0), (vector)FLOAT16_WIDEN(stored, 1)};
}

FOLDED vector narrow_float16(struct widened values)
{
    return (vector)FLOAT16_NARROW(values.first, values.second);
}

#else

#define FLOAT32_SIGN 0x80000000U
#define FLOAT32_INFINITY 0x7f800000
#define FLOAT16_INFINITY 0x7c00
#define FLOAT16_QUIET 0x0200
#define MANTISSA_GAP 13                 /* bits that float32 has more */
#define EXPONENT_GAP ((127 - 15) << 23) /* between the two biases, in place */
#define POWER_OF_TWO(exponent) ((127 + (exponent)) << 23)

/* From the high half of each word. The product moves the exponent, and normalises a subnormal. */
FOLDED vector float16_to_float32(words high)
{
    signed_words magnitude = (signed_words)((high & HIGH_HALF & ~FLOAT32_SIGN) >> (16 - MANTISSA_GAP));
    signed_words special = (magnitude >= FLOAT16_INFINITY << MANTISSA_GAP) & FLOAT32_INFINITY;
    return (vector)((words)((floats)magnitude * 0x1p112F) | (words)special | (high & FLOAT32_SIGN));
}

/* To the low half of each word. */
FOLDED words float32_to_float16(vector value)
{
    words sign = (words)value & FLOAT32_SIGN;
    signed_words magnitude = (signed_words)((words)value ^ sign);
    words rebiased = (words)magnitude - EXPONENT_GAP;
    words normal = (rebiased + 0xfff + (rebiased >> MANTISSA_GAP & 1)) >> MANTISSA_GAP;
    /* The last place of 0.5 is that of a subnormal float16, so the adder does the rounding. */
    words subnormal = (words)((floats)magnitude + 0.5F) - POWER_OF_TWO(-1);
    signed_words special = ((magnitude > FLOAT32_INFINITY) & FLOAT16_QUIET) | FLOAT16_INFINITY;
    vector finite = choose((vector)(magnitude < POWER_OF_TWO(-14)), (vector)subnormal, (vector)normal);
    return (words)choose((vector)(magnitude < POWER_OF_TWO(16)), finite, (vector)special) | sign >> 16;
}

FOLDED struct widened widen_float16(vector stored)
{
    return (struct widened){float16_to_float32((words)stored << 16), float16_to_float32((words)stored)};
}

FOLDED vector narrow_float16(struct widened values)
{
    return (vector)(float32_to_float16(values.first) | float32_to_float16(values.second) << 16);
}

#endif
