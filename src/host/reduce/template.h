/*
 * One variant of the reductions. A file defines VECTOR_BYTES, includes this, and fills a struct reduce_table
 * from REDUCE_FUNCTIONS; the instructions are those that the file is compiled for.
 */
#pragma once

#include "base/numbers.h"
#include "host/reduce/convert.h"
#include "host/reduce/reduce.h"
#include "host/reduce/transcode.h"

#include <string.h>

/* The vectors in flight in the main loop, over which the cost of going through the sources is spread. */
#define BLOCK_VECTORS 4
#define UNROLLED _Pragma("GCC unroll 4")

/*
 * A CPU's prefetcher does not run far enough ahead of one stream to hide the latency of another core's cache.
 * So loops with few streams go through both halves of their bytes at once. Four quarters were slower.
 */
#define LEAST_HALVED_BYTES (4 * KIB)

#ifdef STORE_BYPASSING
#define FENCE_BYPASSING() __builtin_ia32_sfence()
#else
#define STORE_BYPASSING(to, value) memcpy(to, &(value), sizeof(value))
#define FENCE_BYPASSING() ((void)0)
#endif

/* The constants of one function. */
struct kind {
    shmccl_dtype dtype;
    shmccl_op op;
};

/* The stored bytes that fill a struct widened. */
FOLDED size_t full_bytes(struct kind kind)
{
    return dtype_is_narrow(kind.dtype) ? WIDENED_LANES * dtype_size(kind.dtype) : VECTOR_BYTES;
}

/* `bytes` is full_bytes, a word or an element. The lanes beyond hold zeros. */
FOLDED vector load(struct kind kind, const char *from, size_t bytes)
{
    if (bytes == full_bytes(kind)) {
        vector whole = {0};
        memcpy(&whole, from, full_bytes(kind));
        return whole;
    }
    uint64_t word = 0;
    if (bytes == sizeof word)
        memcpy(&word, from, sizeof word);
    else
        memcpy(&word, from, dtype_size(kind.dtype));
    return (vector){word};
}

FOLDED void store(struct kind kind, char *to, size_t bytes, vector value)
{
    uint64_t word = value[0];
    if (bytes == full_bytes(kind))
        memcpy(to, &value, full_bytes(kind));
    else if (bytes == sizeof word)
        memcpy(to, &word, sizeof word);
    else
        memcpy(to, &word, dtype_size(kind.dtype));
}

/* What one source adds to the result at this offset. */
FOLDED struct widened contribution(struct kind kind, const struct reduction *reduction, int source,
                                   const char *from, size_t bytes)
{
    shmccl_dtype accumulator = dtype_accumulator(kind.dtype);
    struct widened values = widen(kind.dtype, load(kind, from, bytes));
    if (kind.op != OP_SCALED_SUM)
        return values;
    union factor factor = reduction->factors[source];
    return (struct widened){scale(accumulator, values.first, factor),
                            scale(accumulator, values.second, factor)};
}

FOLDED vector finish(struct kind kind, struct widened values, struct divisor divisor)
{
    if (kind.op == SHMCCL_AVG)
        values.first = divide(dtype_accumulator(kind.dtype), values.first, divisor);
    if (kind.op == SHMCCL_AVG && dtype_is_narrow(kind.dtype))
        values.second = divide(SHMCCL_FLOAT32, values.second, divisor);
    return narrow(kind.dtype, values);
}

/* Reduces `parts` runs of `bytes` each. All sources are read before an output is written. */
FOLDED void reduce_block(struct kind kind, const struct reduction *reduction, struct divisor divisor,
                         size_t offset, size_t parts, size_t bytes)
{
    shmccl_dtype accumulator = dtype_accumulator(kind.dtype);
    struct widened totals[BLOCK_VECTORS];
    const char *from = (const char *)reduction->sources[0] + offset;
    UNROLLED
    for (size_t part = 0; part < parts; part++)
        totals[part] = contribution(kind, reduction, 0, from + part * bytes, bytes);
    for (int source = 1; source < reduction->source_count; source++) {
        from = (const char *)reduction->sources[source] + offset;
        UNROLLED
        for (size_t part = 0; part < parts; part++) {
            struct widened next = contribution(kind, reduction, source, from + part * bytes, bytes);
            totals[part].first = combine(accumulator, kind.op, totals[part].first, next.first);
            totals[part].second = combine(accumulator, kind.op, totals[part].second, next.second);
        }
    }
    UNROLLED
    for (size_t part = 0; part < parts; part++) {
        totals[part].first = finish(kind, totals[part], divisor);
        store(kind, (char *)reduction->output + offset + part * bytes, bytes, totals[part].first);
    }
    if (!reduction->second_output)
        return;
    UNROLLED
    for (size_t part = 0; part < parts; part++)
        store(kind, (char *)reduction->second_output + offset + part * bytes, bytes, totals[part].first);
}

/* `reduction` is passed by value, so no store to an output can alias it and its fields stay in registers. */
FOLDED void reduce_all(struct kind kind, const struct reduction reduction, bool goes_by_halves)
{
    const struct divisor divisor = divisor_of(kind.op == SHMCCL_AVG ? reduction.divisor : 1);
    const size_t full = full_bytes(kind);
    const size_t parts = dtype_is_narrow(kind.dtype) ? BLOCK_VECTORS / 2 : BLOCK_VECTORS;
    const size_t end = reduction.count * dtype_size(kind.dtype);
    const size_t half = goes_by_halves && end >= LEAST_HALVED_BYTES ? round_down(end / 2, parts * full) : 0;
    for (size_t offset = 0; offset < half; offset += parts * full) {
        reduce_block(kind, &reduction, divisor, offset, parts, full);
        reduce_block(kind, &reduction, divisor, half + offset, parts, full);
    }
    size_t offset = 2 * half;
    for (; end - offset >= parts * full; offset += parts * full)
        reduce_block(kind, &reduction, divisor, offset, parts, full);
    while (offset < end) {
        size_t left = end - offset;
        size_t bytes = left >= full               ? full
                       : left >= sizeof(uint64_t) ? sizeof(uint64_t)
                                                  : dtype_size(kind.dtype);
        reduce_block(kind, &reduction, divisor, offset, 1, bytes);
        offset += bytes;
    }
}

/* Sums and averages of two gradients are the most common by far, and get a loop with all else constant. */
FOLDED void reduce(struct kind kind, const struct reduction *given)
{
    struct reduction reduction = {given->sources, given->source_count, given->output, given->second_output,
                                  given->count,   given->divisor,      given->factors};
    bool is_gradient = dtype_accumulator(kind.dtype) == SHMCCL_FLOAT32;
    bool is_plain = kind.op == SHMCCL_SUM || (kind.op == SHMCCL_AVG && reduction.divisor == 2);
    if (!is_gradient || !is_plain || reduction.source_count != 2) {
        reduce_all(kind, reduction, false);
        return;
    }
    const void *const pair[] = {reduction.sources[0], reduction.sources[1]};
    reduce_all(
        kind,
        (struct reduction){pair, 2, reduction.output, reduction.second_output, reduction.count, 2, NULL},
        true);
}

FOLDED void copy_line(char *to, const char *from, bool bypasses)
{
    UNROLLED
    for (size_t offset = 0; offset < CPU_LINE_BYTES; offset += VECTOR_BYTES) {
        vector value;
        memcpy(&value, from + offset, sizeof value);
        if (bypasses)
            STORE_BYPASSING((void *)(to + offset), value);
        else
            memcpy(to + offset, &value, sizeof value);
    }
}

FOLDED void copy_by_halves(char *to, const char *from, size_t bytes, bool bypasses)
{
    const size_t half = round_down(bytes / 2, CPU_LINE_BYTES);
    for (size_t offset = 0; offset < half; offset += CPU_LINE_BYTES) {
        copy_line(to + offset, from + offset, bypasses);
        copy_line(to + half + offset, from + half + offset, bypasses);
    }
    memcpy(to + 2 * half, from + 2 * half, bytes - 2 * half);
}

static void copy(char *to, const char *from, size_t bytes)
{
    copy_by_halves(to, from, bytes, false);
}

static void copy_bypassing(char *to, const char *from, size_t bytes)
{
    copy_by_halves(to, from, bytes, true);
    /* A release does not order these stores. */
    FENCE_BYPASSING();
}

static void refill(char *output, char *slot, const char *input, size_t bytes)
{
    const size_t half = round_down(bytes / 2, CPU_LINE_BYTES);
    for (size_t offset = 0; offset < half; offset += CPU_LINE_BYTES) {
        copy_line(output + offset, slot + offset, false);
        copy_line(slot + offset, input + offset, false);
        copy_line(output + half + offset, slot + half + offset, false);
        copy_line(slot + half + offset, input + half + offset, false);
    }
    copy(output + 2 * half, slot + 2 * half, bytes - 2 * half);
    copy(slot + 2 * half, input + 2 * half, bytes - 2 * half);
}

/* A function is compiled only if the table names it. */
#define DEFINE_FUNCTION(name, suffix, op)                                                                  \
    static inline __attribute__((unused)) void reduce_##name##_##suffix(const struct reduction *reduction) \
    {                                                                                                      \
        reduce((struct kind){SHMCCL_##name, op}, reduction);                                               \
    }
#define DEFINE_FUNCTIONS(name, ...)          \
    DEFINE_FUNCTION(name, sum, SHMCCL_SUM)   \
    DEFINE_FUNCTION(name, prod, SHMCCL_PROD) \
    DEFINE_FUNCTION(name, min, SHMCCL_MIN)   \
    DEFINE_FUNCTION(name, max, SHMCCL_MAX)   \
    DEFINE_FUNCTION(name, avg, SHMCCL_AVG)   \
    DEFINE_FUNCTION(name, band, SHMCCL_BAND) \
    DEFINE_FUNCTION(name, bor, SHMCCL_BOR)   \
    DEFINE_FUNCTION(name, bxor, SHMCCL_BXOR) \
    DEFINE_FUNCTION(name, scaled, OP_SCALED_SUM)
EACH_TYPE(DEFINE_FUNCTIONS)

/* clang-format off */
#define ARITHMETIC_ENTRIES(name, twin)                                          \
    [SHMCCL_SUM] = reduce_##twin##_sum, [SHMCCL_PROD] = reduce_##twin##_prod,   \
    [SHMCCL_MIN] = reduce_##name##_min, [SHMCCL_MAX] = reduce_##name##_max,     \
    [SHMCCL_AVG] = reduce_##name##_avg, [OP_SCALED_SUM] = reduce_##twin##_scaled
#define BITWISE_ENTRIES(name) \
    [SHMCCL_BAND] = reduce_##name##_band, [SHMCCL_BOR] = reduce_##name##_bor, [SHMCCL_BXOR] = reduce_##name##_bxor
#define INTEGER_ROW(name, text, type, twin, ...) [SHMCCL_##name] = {ARITHMETIC_ENTRIES(name, twin), BITWISE_ENTRIES(twin)},
#define FLOAT_ROW(name, ...) [SHMCCL_##name] = {ARITHMETIC_ENTRIES(name, name)},

#define REDUCE_FUNCTIONS {                                                              \
    EACH_INTEGER_TYPE(INTEGER_ROW)                                                      \
    EACH_FLOAT_TYPE(FLOAT_ROW) EACH_NARROW_TYPE(FLOAT_ROW)                              \
    [SHMCCL_BOOL] = {[SHMCCL_SUM] = reduce_BOOL_bor, [SHMCCL_PROD] = reduce_BOOL_band,  \
                     [SHMCCL_MAX] = reduce_BOOL_bor, [SHMCCL_MIN] = reduce_BOOL_band,   \
                     BITWISE_ENTRIES(BOOL)}}, copy, copy_bypassing, refill, encode, decode, narrow_lanes
/* clang-format on */
