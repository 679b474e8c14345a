#include "tools/common/loop/pattern.h"

#include "base/hash.h"
#include "base/types.h"

#include <math.h>
#include <string.h>

/*
 * The data repeats, so that gigabytes are checked at the speed of memcmp. The period is a prime, so that a
 * misplaced shard or chunk does not match.
 */
#define PERIOD 65521
#define LARGEST_VALUE INT8_MAX
#define LARGEST_FLOAT8_VALUE 8 /* every whole number up to it is exact in both formats */
#define JUNK_BYTE 0xa5

static int input_value(const struct pattern *pattern, int rank, uint64_t position)
{
    uint64_t common = hash_word(pattern->seed, position);
    bool is_float8 = dtype_is_narrow(pattern->dtype) && dtype_size(pattern->dtype) == 1;
    int largest = is_float8 ? LARGEST_FLOAT8_VALUE : LARGEST_VALUE;
    int most = pattern->dtype == SHMCCL_BOOL ? 1 : larger(1, largest / pattern->size);
    if (pattern->op == SHMCCL_PROD)
        return common % pattern->size == (uint64_t)rank ? (common >> 32) % (most + 1) : 1;
    if (pattern->op != SHMCCL_AVG)
        return hash_word(common, rank) % (most + 1);

    /* Pairs of ranks lie equally far above and below the mean, so the division leaves no remainder. */
    int mean = 1 + common % smaller(most, largest / 2);
    int distance = (rank | 1) < pattern->size ? hash_word(common, rank / 2) % (mean + 1) : 0;
    return rank % 2 ? mean - distance : mean + distance;
}

static int apply_op(shmccl_op op, int a, int b)
{
    switch (op) {
    case SHMCCL_PROD:
        return a * b;
    case SHMCCL_MIN:
        return smaller(a, b);
    case SHMCCL_MAX:
        return larger(a, b);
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

static int value_at(const struct pattern *pattern, uint64_t position)
{
    if (pattern->rank != PATTERN_REDUCED)
        return input_value(pattern, pattern->rank, position);
    int value = input_value(pattern, 0, position);
    for (int rank = 1; rank < pattern->size; rank++)
        value = apply_op(pattern->op, value, input_value(pattern, rank, position));
    return pattern->op == SHMCCL_AVG ? value / pattern->size : value;
}

static void encode(shmccl_dtype dtype, int value, char *element)
{
    union {
        uint8_t bits8;
        uint16_t bits16;
        uint32_t bits32;
        uint64_t bits64;
        float float32;
        double float64;
    } as = {.float32 = (float)value};
    size_t bytes = shmccl_dtype_size(dtype);
#define ENCODE_NARROW(NAME, name, type, widen, narrow) \
    if (dtype == SHMCCL_##NAME)                        \
        as.bits32 = narrow(as.bits32);
    EACH_NARROW_TYPE(ENCODE_NARROW)
    if (dtype_is_narrow(dtype) && bytes == 1)
        as.bits8 = as.bits32;
    else if (dtype_is_narrow(dtype))
        as.bits16 = as.bits32;
    else if (dtype == SHMCCL_FLOAT64)
        as.float64 = value;
    else if (bytes == 1)
        as.bits8 = dtype == SHMCCL_BOOL ? value != 0 : value;
    else if (bytes == 2)
        as.bits16 = value;
    else if (bytes == 8)
        as.bits64 = value;
    else if (dtype != SHMCCL_FLOAT32)
        as.bits32 = value;
    memcpy(element, &as, bytes);
}

/* Valid until the next call. */
static const char *first_period(const struct pattern *pattern, size_t count)
{
    static char period[PERIOD * sizeof(uint64_t)];
    size_t bytes = shmccl_dtype_size(pattern->dtype);
    count = smaller(count, PERIOD);
    if (pattern->rank == PATTERN_JUNK)
        return memset(period, JUNK_BYTE, count * bytes);
    for (size_t index = 0; index < count; index++)
        encode(pattern->dtype, value_at(pattern, (pattern->first + index) % PERIOD), period + index * bytes);
    return period;
}

shmccl_status pattern_fill(const struct pattern *pattern, const struct memory_space *memory, void *buffer,
                           size_t count)
{
    const char *period = first_period(pattern, count);
    size_t bytes = shmccl_dtype_size(pattern->dtype);
    for (size_t done = 0; done < count; done += PERIOD)
        TRY(memory->copy(memory, (char *)buffer + done * bytes, period,
                         smaller(count - done, PERIOD) * bytes));
    return SHMCCL_OK;
}

static double number_at(shmccl_dtype dtype, const char *element)
{
    uint64_t bits = 0;
    memcpy(&bits, element, dtype_size(dtype));
    return factor_widen(bits, dtype).float32;
}

/*
 * The ranks' scales add up to LARGEST_VALUE at most. Each of two codings is off by half a step of 1 with
 * int8, and by a whole one of about 20 with int4. The type's own rounding adds up to a half.
 */
static void check_lossy(const struct pattern *pattern, const char *found, const char *expected, size_t length,
                        struct deviation *deviation)
{
    double tolerance = pattern->format == FORMAT_INT4 ? 41 : 2;
    for (size_t offset = 0; offset < length; offset += dtype_size(pattern->dtype)) {
        double exact = number_at(pattern->dtype, expected + offset);
        double error = number_at(pattern->dtype, found + offset) - exact;
        deviation->wrong += !islessequal(fabs(error), tolerance);
        deviation->squared_error += error * error;
        deviation->squared_norm += exact * exact;
    }
}

shmccl_status pattern_check(const struct pattern *pattern, const struct memory_space *memory,
                            const void *buffer, size_t count, struct deviation *deviation)
{
    static char found[PERIOD * sizeof(uint64_t)];
    const char *period = first_period(pattern, count);
    size_t bytes = shmccl_dtype_size(pattern->dtype);
    for (size_t done = 0; done < count; done += PERIOD) {
        size_t length = smaller(count - done, PERIOD) * bytes;
        TRY(memory->copy(memory, found, (const char *)buffer + done * bytes, length));
        if (format_is_lossy(pattern->format))
            check_lossy(pattern, found, period, length, deviation);
        else if (memcmp(found, period, length) != 0)
            for (size_t offset = 0; offset < length; offset += bytes)
                deviation->wrong += memcmp(found + offset, period + offset, bytes) != 0;
    }
    return SHMCCL_OK;
}
