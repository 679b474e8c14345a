/* The types that instructions name, and the bits of floating-point values. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The untyped .bN are read as .uN. */
typedef enum {
    TYPE_NONE,
    TYPE_PRED,
    TYPE_U8,
    TYPE_S8,
    TYPE_U16,
    TYPE_S16,
    TYPE_U32,
    TYPE_S32,
    TYPE_U64,
    TYPE_S64,
    TYPE_F16,
    TYPE_BF16,
    TYPE_F16X2,
    TYPE_F32,
    TYPE_F64,
} ptx_type;

/* Takes a name such as "u32". Returns TYPE_NONE if it is no type. */
ptx_type ptx_type_named(const char *name, size_t length);
unsigned ptx_type_bytes(ptx_type type);

static inline bool ptx_is_integer(ptx_type type)
{
    return type >= TYPE_U8 && type <= TYPE_S64;
}

static inline bool ptx_is_signed(ptx_type type)
{
    return type == TYPE_S8 || type == TYPE_S16 || type == TYPE_S32 || type == TYPE_S64;
}

static inline bool ptx_is_float(ptx_type type)
{
    return type >= TYPE_F16;
}

static inline bool ptx_is_wide(ptx_type type)
{
    return type == TYPE_U64 || type == TYPE_S64 || type == TYPE_F64;
}

static inline float ptx_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline double ptx_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t ptx_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint64_t ptx_double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A subnormal becomes a zero of its sign. */
static inline float ptx_flush(float value)
{
    uint32_t bits = ptx_float_bits(value);
    return ptx_float(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

static inline float ptx_half_to_float(uint32_t half)
{
    uint32_t shifted = (half & 0x7fff) << 13;
    uint32_t magnitude = ptx_float_bits(ptx_float(shifted) * 0x1p112F);
    uint32_t not_finite = shifted >= 0x0f800000 ? 0x7f800000 : 0;
    return ptx_float((half & 0x8000) << 16 | magnitude | not_finite);
}

/* Rounds to nearest even. Adding 0.5 lines a subnormal half's last bit up with the float's. */
static inline uint32_t ptx_float_to_half(float value)
{
    uint32_t bits = ptx_float_bits(value);
    uint32_t magnitude = bits & 0x7fffffff;
    uint32_t subnormal = ptx_float_bits(ptx_float(magnitude) + 0.5F) - ptx_float_bits(0.5F);
    uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
    uint32_t half = (bits >> 16 & 0x8000) | (finite < 0x7c00 ? finite : 0x7c00);
    return magnitude > 0x7f800000 ? 0x7fff : half;
}

/* Rounds, in the thread's rounding mode, to a 16-bit format with that many fraction bits. */
uint32_t ptx_round_to_16_bits(double value, int fraction_bits);
