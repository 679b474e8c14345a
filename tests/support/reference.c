#include "support/reference.h"

#include <math.h>
#include <string.h>

bool reference_is_float(shmccl_dtype dtype)
{
    return dtype >= SHMCCL_FLOAT16 && dtype != SHMCCL_BOOL;
}

static bool is_signed(shmccl_dtype dtype)
{
    return dtype == SHMCCL_INT8 || dtype == SHMCCL_INT16 || dtype == SHMCCL_INT32 || dtype == SHMCCL_INT64;
}

bool reference_applies(shmccl_op op, shmccl_dtype dtype)
{
    if (reference_is_float(dtype))
        return op <= SHMCCL_AVG || op == REFERENCE_SCALED_SUM;
    return dtype != SHMCCL_BOOL || (op != SHMCCL_AVG && op != REFERENCE_SCALED_SUM);
}

const char *reference_op_name(shmccl_op op)
{
    return op == REFERENCE_SCALED_SUM ? "scaled sum" : shmccl_op_name(op);
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is copied to the low end of a word");

uint64_t element_get(shmccl_dtype dtype, const void *array, size_t index)
{
    size_t size = shmccl_dtype_size(dtype);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + index * size, size);
    return bits;
}

void element_set(shmccl_dtype dtype, void *array, size_t index, uint64_t bits)
{
    size_t size = shmccl_dtype_size(dtype);
    memcpy((char *)array + index * size, &bits, size);
}

/* A 16-bit float: a sign, an exponent and this many bits of fraction. */
struct format {
    int fraction_bits;
    int bias;
};

static struct format format_of(shmccl_dtype dtype)
{
    return dtype == SHMCCL_FLOAT16 ? (struct format){10, 15} : (struct format){7, 127};
}

static double half_to_number(struct format format, uint64_t bits)
{
    int one = 1 << format.fraction_bits;
    int exponent = (int)(bits % 0x8000) / one;
    int fraction = (int)(bits % one);
    double magnitude = ldexp(one + fraction, exponent - format.bias - format.fraction_bits);
    if (exponent == 0)
        magnitude = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    if (exponent == 2 * format.bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    return bits >= 0x8000 ? -magnitude : magnitude;
}

static uint64_t half_from_number(struct format format, double number)
{
    int one = 1 << format.fraction_bits;
    double infinity = (2 * format.bias + 1) * one;
    if (isnan(number))
        return (uint64_t)infinity + one / 2;
    int least = 1 - format.bias;
    int exponent = (int)fmin(fmax(logb(number), least), format.bias + 1);
    double steps = nearbyint(ldexp(fabs(number), format.fraction_bits - exponent));
    return (uint64_t)fmin((exponent - least) * one + steps, infinity) + (signbit(number) ? 0x8000 : 0);
}

/* An 8-bit float is worked out from its definition, and a number is rounded by a bisection of all values.
 */
static double float8_to_number(shmccl_dtype dtype, uint64_t bits)
{
    if (dtype == SHMCCL_FLOAT8_E5M2)
        return half_to_number(format_of(SHMCCL_FLOAT16), bits << 8);
    int exponent = (int)(bits % 0x80) / 8;
    double magnitude =
        exponent ? ldexp(8 + (double)(bits % 8), exponent - 10) : ldexp((double)(bits % 8), -9);
    return bits % 0x80 == 0x7f ? NAN : bits >= 0x80 ? -magnitude : magnitude;
}

static uint64_t float8_from_number(shmccl_dtype dtype, double number)
{
    if (isnan(number))
        return 0x7f;
    uint64_t bits = 0;
    for (uint64_t step = 0x40; step > 0; step /= 2)
        bits += float8_to_number(dtype, bits + step) <= fmin(fabs(number), 1e9) ? step : 0;
    double midpoint = (float8_to_number(dtype, bits) + float8_to_number(dtype, bits + 1)) / 2;
    bits += isfinite(midpoint) && (fabs(number) > midpoint || (fabs(number) == midpoint && bits % 2));
    return bits + (signbit(number) ? 0x80 : 0);
}

union float_bits {
    uint64_t bits;
    float float32;
    double float64;
};

static uint64_t wrap(shmccl_dtype dtype, uint64_t value)
{
    return value & UINT64_MAX >> (64 - 8 * shmccl_dtype_size(dtype));
}

static int64_t signed_value(shmccl_dtype dtype, uint64_t bits)
{
    uint64_t sign = (uint64_t)1 << (8 * shmccl_dtype_size(dtype) - 1);
    return (int64_t)((bits ^ sign) - sign);
}

uint64_t element_from_number(shmccl_dtype dtype, double number)
{
    if (!reference_is_float(dtype))
        return wrap(dtype, (uint64_t)(int64_t)number);
    if (dtype == SHMCCL_FLOAT64)
        return (union float_bits){.float64 = number}.bits;
    if (dtype == SHMCCL_FLOAT32)
        return element_get(dtype, &(float){(float)number}, 0);
    return dtype > SHMCCL_BOOL ? float8_from_number(dtype, number)
                               : half_from_number(format_of(dtype), number);
}

double element_to_number(shmccl_dtype dtype, uint64_t bits)
{
    if (!reference_is_float(dtype))
        return is_signed(dtype) ? (double)signed_value(dtype, bits) : (double)bits;
    if (dtype == SHMCCL_FLOAT64)
        return (union float_bits){bits}.float64;
    if (dtype == SHMCCL_FLOAT32)
        return (union float_bits){bits}.float32;
    return dtype > SHMCCL_BOOL ? float8_to_number(dtype, bits) : half_to_number(format_of(dtype), bits);
}

bool element_same(shmccl_dtype dtype, uint64_t a, uint64_t b)
{
    return a == b || (isnan(element_to_number(dtype, a)) && isnan(element_to_number(dtype, b)));
}

/* A double is more than twice as precise as a float, so rounding its result again gives the float's. */
static double held(shmccl_dtype dtype, double number)
{
    return dtype == SHMCCL_FLOAT64 ? number : (float)number;
}

static uint64_t reduce_floats(const struct operation *operation, const uint64_t *inputs, int input_count)
{
    shmccl_dtype dtype = operation->dtype;
    shmccl_op op = operation->op;
    double total = 0;
    for (int input = 0; input < input_count; input++) {
        double next = element_to_number(dtype, inputs[input]);
        if (op == REFERENCE_SCALED_SUM)
            next = held(dtype, next * held(dtype, operation->factors[input]));
        if (input == 0)
            total = next;
        else if (op == SHMCCL_MIN)
            total = next < total || isnan(next) ? next : total;
        else if (op == SHMCCL_MAX)
            total = next > total || isnan(next) ? next : total;
        else
            total = held(dtype, op == SHMCCL_PROD ? total * next : total + next);
    }
    return element_from_number(dtype, op == SHMCCL_AVG ? held(dtype, total / operation->divisor) : total);
}

static uint64_t reduce_two_integers(shmccl_dtype dtype, shmccl_op op, uint64_t a, uint64_t b)
{
    bool a_is_less = is_signed(dtype) ? signed_value(dtype, a) < signed_value(dtype, b) : a < b;
    switch (op) {
    case SHMCCL_PROD:
        return a * b;
    case SHMCCL_MIN:
        return a_is_less ? a : b;
    case SHMCCL_MAX:
        return a_is_less ? b : a;
    case SHMCCL_BAND:
        return a & b;
    case SHMCCL_BOR:
        return a | b;
    case SHMCCL_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static uint64_t reduce_integers(const struct operation *operation, const uint64_t *inputs, int input_count)
{
    shmccl_dtype dtype = operation->dtype;
    uint64_t total = 0;
    for (int input = 0; input < input_count; input++) {
        uint64_t next = inputs[input];
        if (operation->op == REFERENCE_SCALED_SUM)
            next *= (uint64_t)(int64_t)operation->factors[input];
        total = wrap(dtype, input == 0 ? next : reduce_two_integers(dtype, operation->op, total, next));
    }
    if (operation->op != SHMCCL_AVG)
        return total;
    if (is_signed(dtype))
        return wrap(dtype, (uint64_t)(signed_value(dtype, total) / operation->divisor));
    return total / (uint64_t)operation->divisor;
}

static uint64_t reduce_bools(shmccl_op op, const uint64_t *inputs, int input_count)
{
    int true_count = 0;
    for (int input = 0; input < input_count; input++)
        true_count += inputs[input] != 0;
    if (op == SHMCCL_BXOR)
        return true_count % 2;
    if (op == SHMCCL_PROD || op == SHMCCL_MIN || op == SHMCCL_BAND)
        return true_count == input_count;
    return true_count > 0;
}

uint64_t reference_reduce(const struct operation *operation, const uint64_t *inputs, int input_count)
{
    if (operation->dtype == SHMCCL_BOOL)
        return reduce_bools(operation->op, inputs, input_count);
    if (reference_is_float(operation->dtype))
        return reduce_floats(operation, inputs, input_count);
    return reduce_integers(operation, inputs, input_count);
}
