#include "types.h"

#include <fenv.h>
#include <math.h>

ptx_type ptx_type_named(const char *name, size_t length)
{
    static const struct {
        char name[6];
        ptx_type type;
    } types[] = {
        {"u32", TYPE_U32}, {"s32", TYPE_S32},   {"b32", TYPE_U32},     {"u64", TYPE_U64}, {"s64", TYPE_S64},
        {"b64", TYPE_U64}, {"f32", TYPE_F32},   {"f64", TYPE_F64},     {"u16", TYPE_U16}, {"s16", TYPE_S16},
        {"b16", TYPE_U16}, {"u8", TYPE_U8},     {"s8", TYPE_S8},       {"b8", TYPE_U8},   {"pred", TYPE_PRED},
        {"f16", TYPE_F16}, {"bf16", TYPE_BF16}, {"f16x2", TYPE_F16X2},
    };
    for (size_t i = 0; i < sizeof types / sizeof *types && length < sizeof types->name; i++)
        if (types[i].name[length] == '\0' && strncmp(types[i].name, name, length) == 0)
            return types[i].type;
    return TYPE_NONE;
}

unsigned ptx_type_bytes(ptx_type type)
{
    if (type == TYPE_U8 || type == TYPE_S8)
        return 1;
    if (type == TYPE_U16 || type == TYPE_S16 || type == TYPE_F16 || type == TYPE_BF16)
        return 2;
    return ptx_is_wide(type) ? 8 : 4;
}

uint32_t ptx_round_to_16_bits(double value, int fraction_bits)
{
    uint32_t infinity = 0x7fffU >> fraction_bits << fraction_bits;
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value))
        return 0x7fff;
    if (isinf(value))
        return sign | infinity;

    int least_exponent = 2 - (1 << (14 - fraction_bits));
    int exponent = fabs(value) < ldexp(1, least_exponent) ? least_exponent : ilogb(value);
    /* The significand's leading bit, and any carry out of it, add to the exponent field. */
    uint32_t significand = (uint32_t)fabs(nearbyint(ldexp(value, fraction_bits - exponent)));
    uint32_t magnitude = ((uint32_t)(exponent - least_exponent) << fraction_bits) + significand;
    if (magnitude < infinity)
        return sign | magnitude;

    int mode = fegetround();
    bool rounds_outward = mode == FE_TONEAREST || mode == (sign ? FE_DOWNWARD : FE_UPWARD);
    return sign | (rounds_outward ? infinity : infinity - 1);
}
