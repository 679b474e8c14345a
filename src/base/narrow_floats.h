/*
 * Converters between the narrow floats and float32, on their bits, for C and for kernels. Narrowing rounds to
 * nearest-even and keeps a NaN a NaN. It needs the default floating-point mode; widening is exact in any.
 */
#pragma once

#include "base/numbers.h"

#include <string.h>

#define FLOAT32_MANTISSA_BITS 23
#define FLOAT32_INFINITY 0x7f800000U
#define FLOAT32_POWER_OF_TWO(exponent) ((uint32_t)(127 + (exponent)) << FLOAT32_MANTISSA_BITS)

HOST_DEVICE uint32_t bfloat16_widen(uint16_t stored)
{
    return (uint32_t)stored << 16;
}

HOST_DEVICE uint16_t bfloat16_narrow(uint32_t bits)
{
    bool is_nan = (bits & INT32_MAX) > FLOAT32_INFINITY;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

HOST_DEVICE uint32_t float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HOST_DEVICE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For a format with a shorter exponent than float32's. Magnitudes from `first_special` up are not finite. */
HOST_DEVICE uint32_t minifloat_widen(uint32_t stored, int exponent_bits, int mantissa_bits,
                                     uint32_t first_special)
{
    int bias = (1 << (exponent_bits - 1)) - 1;
    uint32_t sign = stored >> (exponent_bits + mantissa_bits);
    uint32_t magnitude = stored - (sign << (exponent_bits + mantissa_bits));
    uint32_t normal = (magnitude << (FLOAT32_MANTISSA_BITS - mantissa_bits)) + FLOAT32_POWER_OF_TWO(-bias);
    float unit = float_from_bits(FLOAT32_POWER_OF_TWO(1 - bias - mantissa_bits));
    uint32_t subnormal_mask = 0U - (magnitude >> mantissa_bits == 0);
    uint32_t finite =
        (float_to_bits((float)(int32_t)magnitude * unit) & subnormal_mask) | (normal & ~subnormal_mask);
    return sign << 31 | finite | (magnitude >= first_special ? FLOAT32_INFINITY : 0);
}

/* A value that is too large, or infinite, gets the magnitude `overflow`. Masks let compilers vectorise it. */
HOST_DEVICE uint32_t minifloat_narrow(uint32_t bits, int exponent_bits, int mantissa_bits, int32_t overflow)
{
    int bias = (1 << (exponent_bits - 1)) - 1;
    int dropped = FLOAT32_MANTISSA_BITS - mantissa_bits;
    uint32_t magnitude = bits & INT32_MAX;
    uint32_t rebiased = magnitude - FLOAT32_POWER_OF_TWO(-bias);
    int32_t normal = (int32_t)((rebiased + (1U << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped);
    /* The last place of `anchor` is that of a subnormal result, so the addition does the rounding. */
    uint32_t anchor = FLOAT32_POWER_OF_TWO(1 - bias + dropped);
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + float_from_bits(anchor)) - anchor;
    uint32_t subnormal_mask = 0U - (magnitude < FLOAT32_POWER_OF_TWO(1 - bias));
    uint32_t number =
        (subnormal & subnormal_mask) | ((normal < overflow ? normal : overflow) & ~subnormal_mask);
    uint32_t nan = magnitude > FLOAT32_INFINITY ? (1U << (exponent_bits + mantissa_bits)) - 1 : 0;
    return bits >> 31 << (exponent_bits + mantissa_bits) | number | nan;
}

HOST_DEVICE uint32_t float16_widen(uint16_t stored)
{
    return minifloat_widen(stored, 5, 10, 0x7c00);
}

HOST_DEVICE uint16_t float16_narrow(uint32_t bits)
{
    return (uint16_t)minifloat_narrow(bits, 5, 10, 0x7c00);
}

HOST_DEVICE uint32_t float8_e4m3_widen(uint8_t stored)
{
    return minifloat_widen(stored, 4, 3, 0x7f);
}

/* The 8-bit floats saturate to their largest finite value, as in NCCL. */
HOST_DEVICE uint8_t float8_e4m3_narrow(uint32_t bits)
{
    return (uint8_t)minifloat_narrow(bits, 4, 3, 0x7e);
}

HOST_DEVICE uint32_t float8_e5m2_widen(uint8_t stored)
{
    return minifloat_widen(stored, 5, 2, 0x7c);
}

HOST_DEVICE uint8_t float8_e5m2_narrow(uint32_t bits)
{
    return (uint8_t)minifloat_narrow(bits, 5, 2, 0x7b);
}
