/* Conversions of bfloat16, which is the upper half of a float32. They give the same bits in C and in kernels.
 */
#pragma once

#include "base/numbers.h"

/* Takes the bits of a float32, and rounds to nearest-even. A NaN stays one. */
HOST_DEVICE uint16_t bfloat16_narrow(uint32_t bits)
{
    bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

HOST_DEVICE uint32_t bfloat16_widen(uint16_t bits)
{
    return (uint32_t)bits << 16;
}
