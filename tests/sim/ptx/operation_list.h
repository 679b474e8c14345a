/* Every operation that works on each lane alone, as a list for operations.c to expand:
 *
 *     X(identifier, name, type suffix, result type, four source types, expression of a, b, c and d)
 *
 * Integers narrower than 32 bits come extended to 32. The approximate instructions are computed as exactly as
 * the C library can, which is within their bounds. */
#pragma once

/* clang-format off */
#define UNARY(X, id, name, T, value) X(id, name, T, T, T, NONE, NONE, NONE, value)
#define BINARY(X, id, name, T, value) X(id, name, T, T, T, T, NONE, NONE, value)
#define TERNARY(X, id, name, T, value) X(id, name, T, T, T, T, T, NONE, value)
#define CONVERSION(X, id, name, T, R, value) X(id, name, T, R, T, NONE, NONE, NONE, value)
#define COMPARISON(X, id, T, value) X(setp_##id, "setp." #id, T, PRED, T, T, NONE, NONE, -(uint32_t)(value))
#define TEST(X, id, T, value) CONVERSION(X, testp_##id, "testp." #id, T, PRED, -(uint32_t)(value))
#define AS_BITS(T, value) ((cell_##T)(value))

#define FOR_NUMBERS(X, T) \
    X(selp, "selp", T, T, T, T, PRED, NONE, c ? a : b) \
    COMPARISON(X, eq, T, a == b) \
    COMPARISON(X, ne, T, (a < b) | (a > b)) \
    COMPARISON(X, lt, T, a < b) \
    COMPARISON(X, le, T, a <= b) \
    COMPARISON(X, gt, T, a > b) \
    COMPARISON(X, ge, T, a >= b)

/* W is a C type that holds the whole product. A division by zero gives all ones. */
#define FOR_INTEGERS(X, T, N, W) \
    FOR_NUMBERS(X, T) \
    BINARY(X, add, "add", T, AS_BITS(T, a) + AS_BITS(T, b)) \
    BINARY(X, sub, "sub", T, AS_BITS(T, a) - AS_BITS(T, b)) \
    BINARY(X, mul_lo, "mul.lo", T, AS_BITS(T, a) * AS_BITS(T, b)) \
    BINARY(X, mul_hi, "mul.hi", T, (W)a * b >> (N)) \
    TERNARY(X, mad_lo, "mad.lo", T, AS_BITS(T, a) * AS_BITS(T, b) + AS_BITS(T, c)) \
    TERNARY(X, mad_hi, "mad.hi", T, AS_BITS(T, (W)a * b >> (N)) + AS_BITS(T, c)) \
    TERNARY(X, sad, "sad", T, AS_BITS(T, c) + AS_BITS(T, MAX(a, b)) - AS_BITS(T, MIN(a, b))) \
    BINARY(X, min, "min", T, MIN(a, b)) \
    BINARY(X, max, "max", T, MAX(a, b)) \
    CONVERSION(X, to_f32, "to f32", T, F32, (float)a) \
    CONVERSION(X, to_f64, "to f64", T, F64, (double)a)

#define FOR_BITS(X, T) \
    BINARY(X, and, "and", T, (a & b)) \
    BINARY(X, or, "or", T, a | b) \
    BINARY(X, xor, "xor", T, a ^ b) \
    UNARY(X, not, "not", T, ~a)

#define FOR_UNSIGNED(X, T, N, W) \
    FOR_INTEGERS(X, T, N, W) \
    FOR_BITS(X, T) \
    UNARY(X, cnot, "cnot", T, a == 0) \
    BINARY(X, div, "div", T, b ? a / b : ~AS_BITS(T, 0)) \
    BINARY(X, rem, "rem", T, b ? a % b : ~AS_BITS(T, 0)) \
    X(shl, "shl", T, T, T, U32, NONE, NONE, (a << b % (N)) & -AS_BITS(T, b < (N))) \
    X(shr, "shr", T, T, T, U32, NONE, NONE, (a >> b % (N)) & -AS_BITS(T, b < (N))) \
    COMPARISON(X, lo, T, a < b) \
    COMPARISON(X, ls, T, a <= b) \
    COMPARISON(X, hi, T, a > b) \
    COMPARISON(X, hs, T, a >= b)

#define FOR_SIGNED(X, T, N, W) \
    FOR_INTEGERS(X, T, N, W) \
    UNARY(X, neg, "neg", T, -AS_BITS(T, a)) \
    UNARY(X, abs, "abs", T, a < 0 ? -AS_BITS(T, a) : AS_BITS(T, a)) \
    BINARY(X, div, "div", T, b == -1 ? -AS_BITS(T, a) : AS_BITS(T, b ? a / b : -1)) \
    BINARY(X, rem, "rem", T, b == -1 ? 0 : b ? a % b : -1) \
    X(shr, "shr", T, T, T, U32, NONE, NONE, a >> MIN(b, (N) - 1))

/* R has twice the bits of T. */
#define FOR_WIDENING(X, T, R) \
    X(mul_wide, "mul.wide", T, R, T, T, NONE, NONE, (value_##R)a * b) \
    X(mad_wide, "mad.wide", T, R, T, T, R, NONE, AS_BITS(R, (value_##R)a * b) + AS_BITS(R, c))

#define FOR_SHORT_INTEGERS(X, T) \
    CONVERSION(X, to_32, "to 32 bits", T, U32, a) \
    CONVERSION(X, to_64, "to 64 bits", T, U64, a)

#define FOR_BYTES(X, T) \
    FOR_SHORT_INTEGERS(X, T) \
    CONVERSION(X, to_f32, "to f32", T, F32, (float)a) \
    CONVERSION(X, to_f64, "to f64", T, F64, (double)a)

/* H has half the bits of T. */
#define FOR_PAIRS(X, T, N, H) \
    CONVERSION(X, low, "low half", T, H, a) \
    CONVERSION(X, high, "high half", T, H, a >> (N) / 2) \
    X(join, "join halves", T, T, H, H, NONE, NONE, a | AS_BITS(T, b) << (N) / 2)

/* S is the signed type of the same size. */
#define FOR_WORDS(X, T, S, N, W) \
    UNARY(X, copy, "a copy", T, a) \
    UNARY(X, brev, "brev", T, reverse_bits(a, N)) \
    CONVERSION(X, popc, "popc", T, U32, __builtin_popcountll(a)) \
    CONVERSION(X, clz, "clz", T, U32, (N) - 1 - highest_bit(a)) \
    CONVERSION(X, bfind, "bfind", T, U32, highest_bit(a)) \
    CONVERSION(X, bfind, "bfind", S, U32, highest_bit(a < 0 ? ~a : a)) \
    CONVERSION(X, bfind_shift, "bfind.shiftamt", T, U32, shift_to_top(a, N)) \
    CONVERSION(X, bfind_shift, "bfind.shiftamt", S, U32, shift_to_top(a < 0 ? ~a : a, N)) \
    X(bfe, "bfe", T, T, T, U32, U32, NONE, extract_unsigned(a, b & 0xff, c & 0xff)) \
    X(bfe, "bfe", S, S, S, U32, U32, NONE, extract_signed(a, b & 0xff, c & 0xff)) \
    X(bfi, "bfi", T, T, T, T, U32, U32, insert_field(a, b, c & 0xff, d & 0xff)) \
    X(addc, "add with carry", T, T, T, T, U32, NONE, a + b + c) \
    X(subc, "sub with borrow", T, T, T, T, U32, NONE, a - b - c) \
    X(carry, "carry out", T, U32, T, T, U32, NONE, ((W)a + b + c) >> (N)) \
    X(borrow, "borrow out", T, U32, T, T, U32, NONE, a < (W)b + c)

/* F is the suffix of the C library's functions for the type. */
#define FOR_FLOATS(X, T, F, least_normal) \
    FOR_NUMBERS(X, T) \
    BINARY(X, add, "add", T, canonical_##T(a + b)) \
    BINARY(X, sub, "sub", T, canonical_##T(a - b)) \
    BINARY(X, mul, "mul", T, canonical_##T((a * b))) \
    BINARY(X, div, "div", T, canonical_##T(a / b)) \
    TERNARY(X, fma, "fma", T, canonical_##T(fma##F(a, b, c))) \
    TERNARY(X, mad, "mad", T, canonical_##T(fma##F(a, b, c))) \
    UNARY(X, rcp, "rcp", T, canonical_##T(1 / a)) \
    UNARY(X, rcp_approx, "rcp.approx", T, canonical_##T(1 / a)) \
    UNARY(X, sqrt, "sqrt", T, canonical_##T(sqrt##F(a))) \
    UNARY(X, rsqrt, "rsqrt.approx", T, canonical_##T(1 / sqrt(a))) \
    UNARY(X, neg, "neg", T, -a) \
    UNARY(X, abs, "abs", T, fabs##F(a)) \
    BINARY(X, copysign, "copysign", T, copysign##F(b, a)) \
    BINARY(X, min, "min", T, canonical_##T(is_less_##T(a, b) | isnan(b) ? a : b)) \
    BINARY(X, max, "max", T, canonical_##T(is_less_##T(b, a) | isnan(b) ? a : b)) \
    UNARY(X, unit, "to unit range", T, a > 0 ? MIN(a, 1) : 0) \
    COMPARISON(X, equ, T, !islessgreater(a, b)) \
    COMPARISON(X, neu, T, a != b) \
    COMPARISON(X, ltu, T, !(a >= b)) \
    COMPARISON(X, leu, T, !(a > b)) \
    COMPARISON(X, gtu, T, !(a <= b)) \
    COMPARISON(X, geu, T, !(a < b)) \
    COMPARISON(X, num, T, !isunordered(a, b)) \
    COMPARISON(X, nan, T, isunordered(a, b)) \
    TEST(X, finite, T, isfinite(a) != 0) \
    TEST(X, infinite, T, isinf(a) != 0) \
    TEST(X, number, T, !isnan(a)) \
    TEST(X, notanumber, T, isnan(a) != 0) \
    TEST(X, normal, T, isnormal(a) || a == 0) \
    TEST(X, subnormal, T, a != 0 && fabs##F(a) < (least_normal))

#define FOR_32_BITS_ALONE(X) \
    CONVERSION(X, to_64, "to 64 bits", U32, U64, a) \
    CONVERSION(X, to_64, "to 64 bits", S32, U64, a) \
    X(address, "short address", U32, U64, U32, U32, NONE, NONE, a + b) \
    BINARY(X, add_sat, "add.sat", S32, CLAMP((int64_t)a + b, INT32_MIN, INT32_MAX)) \
    BINARY(X, sub_sat, "sub.sat", S32, CLAMP((int64_t)a - b, INT32_MIN, INT32_MAX)) \
    BINARY(X, mul24, "mul24.lo", U32, (a & 0xffffff) * (b & 0xffffff)) \
    BINARY(X, mul24, "mul24.lo", S32, extract_signed(a, 0, 24) * extract_signed(b, 0, 24)) \
    TERNARY(X, prmt, "prmt", U32, permute(a, b, c)) \
    TERNARY(X, shf_l_wrap, "shf.l.wrap", U32, ((uint64_t)b << 32 | a) << c % 32 >> 32) \
    TERNARY(X, shf_r_wrap, "shf.r.wrap", U32, ((uint64_t)b << 32 | a) >> c % 32) \
    TERNARY(X, shf_l_clamp, "shf.l.clamp", U32, ((uint64_t)b << 32 | a) << MIN(c, 32) >> 32) \
    TERNARY(X, shf_r_clamp, "shf.r.clamp", U32, ((uint64_t)b << 32 | a) >> MIN(c, 32)) \
    X(lop3, "lop3", U32, U32, U32, U32, U32, U32, look_up_bits(a, b, c, d)) \
    BINARY(X, div_full, "div.full", F32, canonical_F32(a / b)) \
    BINARY(X, div_approx, "div.approx", F32, canonical_F32(fabsf(b) > 0x1p126F ? a * copysignf(0, b) : a / b)) \
    UNARY(X, sqrt_approx, "sqrt.approx", F32, canonical_F32(sqrtf(a))) \
    UNARY(X, ex2, "ex2.approx", F32, canonical_F32(exp2f(a))) \
    UNARY(X, lg2, "lg2.approx", F32, canonical_F32(log2f(a))) \
    UNARY(X, sin, "sin.approx", F32, canonical_F32(sinf(a))) \
    UNARY(X, cos, "cos.approx", F32, canonical_F32(cosf(a))) \
    UNARY(X, tanh, "tanh.approx", F32, canonical_F32(tanhf(a)))

#define FLOAT_CONVERSIONS(X) \
    UNARY(X, flush, "flush subnormal", F16, a & 0x7c00 ? a : a & 0x8000) \
    UNARY(X, flush, "flush subnormal", F32, ptx_flush(a)) \
    UNARY(X, flush, "flush subnormal", F64, fabs(a) < DBL_MIN ? copysign(0, a) : a) \
    UNARY(X, unit, "to unit range", F16, a > 0x7c00 ? 0 : MIN(a, 0x3c00)) \
    CONVERSION(X, to_f32, "to f32", F16, F32, canonical_F32(ptx_half_to_float(a))) \
    CONVERSION(X, to_f32, "to f32", BF16, F32, ptx_float(a << 16)) \
    CONVERSION(X, to_f32, "to f32", F64, F32, (float)a) \
    CONVERSION(X, to_f64, "to f64", F32, F64, a) \
    CONVERSION(X, to_f16, "to nearest f16", F32, F16, ptx_float_to_half(a)) \
    CONVERSION(X, to_f16, "to f16", F64, F16, ptx_round_to_16_bits(a, 10)) \
    CONVERSION(X, to_bf16, "to bf16", F64, BF16, ptx_round_to_16_bits(a, 7)) \
    CONVERSION(X, to_s64, "to s64", F64, S64, a >= 0x1p63 ? INT64_MAX : a > -0x1p63 ? (int64_t)a : INT64_MIN) \
    CONVERSION(X, to_u64, "to u64", F64, U64, a >= 0x1p64 ? UINT64_MAX : a > 0 ? (uint64_t)a : 0) \
    UNARY(X, rni, "round to even", F64, nearbyint(a)) \
    UNARY(X, rzi, "round to zero", F64, trunc(a)) \
    UNARY(X, rmi, "round down", F64, floor(a)) \
    UNARY(X, rpi, "round up", F64, ceil(a))

#define ALL_OPERATIONS(X) \
    FOR_BITS(X, PRED) \
    FOR_BYTES(X, U8) \
    FOR_BYTES(X, S8) \
    FOR_SHORT_INTEGERS(X, U16) \
    FOR_SHORT_INTEGERS(X, S16) \
    FOR_UNSIGNED(X, U16, 16, uint32_t) \
    FOR_UNSIGNED(X, U32, 32, uint64_t) \
    FOR_UNSIGNED(X, U64, 64, unsigned __int128) \
    FOR_SIGNED(X, S16, 16, int32_t) \
    FOR_SIGNED(X, S32, 32, int64_t) \
    FOR_SIGNED(X, S64, 64, __int128) \
    FOR_WIDENING(X, U16, U32) \
    FOR_WIDENING(X, S16, S32) \
    FOR_WIDENING(X, U32, U64) \
    FOR_WIDENING(X, S32, S64) \
    FOR_PAIRS(X, U16, 16, U8) \
    FOR_PAIRS(X, U32, 32, U16) \
    FOR_PAIRS(X, U64, 64, U32) \
    FOR_WORDS(X, U32, S32, 32, uint64_t) \
    FOR_WORDS(X, U64, S64, 64, unsigned __int128) \
    FOR_FLOATS(X, F32, f, FLT_MIN) \
    FOR_FLOATS(X, F64, , DBL_MIN) \
    FOR_32_BITS_ALONE(X) \
    FLOAT_CONVERSIONS(X) \
    X(lies_in, "lies in", U64, PRED, U64, U32, NONE, NONE, -(uint32_t)(ptx_space_of(a) == b))
/* clang-format on */
