#include "base/numbers.h"
#include "host/reduce/reduce.h"
#include "support/random.h"
#include "support/reference.h"
#include "unit/host/reduce_wide.h"

#include <criterion/criterion.h>
#include <fenv.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#define HALF_VALUES 65536
#define GUARD_BYTES 256
#define GUARD 0xa5

TestSuite(reduce, .timeout = 120);

/* An array that ends `slack` bytes before a page that cannot be read, with guard bytes on both sides. */
struct array {
    unsigned char *mapping;
    size_t usable;
    unsigned char *start;
    size_t bytes;
};

static struct array array_make(size_t bytes, size_t slack)
{
    size_t page = (size_t)getpagesize();
    struct array array = {.usable = round_up(GUARD_BYTES + bytes + slack, page), .bytes = bytes};
    array.mapping =
        mmap(NULL, array.usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (array.mapping == MAP_FAILED || mprotect(array.mapping + array.usable, page, PROT_NONE) != 0)
        cr_assert_fail("cannot map %zu bytes", bytes);
    memset(array.mapping, GUARD, array.usable);
    array.start = array.mapping + array.usable - slack - bytes;
    return array;
}

static void array_check_and_free(struct array *array)
{
    memset(array->start, GUARD, array->bytes);
    if (array->mapping[0] != GUARD || memcmp(array->mapping, array->mapping + 1, array->usable - 1) != 0)
        cr_assert_fail("bytes beside an array of %zu bytes were written", array->bytes);
    munmap(array->mapping, array->usable + (size_t)getpagesize());
}

struct sample;
typedef uint64_t input_function(const struct sample *sample, int source, size_t index);

struct sample {
    shmccl_dtype dtype;
    shmccl_op op;
    int source_count;
    size_t count;
    input_function *input;
    int divisor;   /* 0 for the number of sources */
    size_t shift;  /* elements between each array and its unreadable page */
    bool in_place; /* the outputs are the first and the last source */
    bool has_second_output;
    bool in_odd_float_mode;
    const double *factors; /* NULL for some ordinary ones */
};

/* Any bits at all, with the values at the edges of the type mixed in. */
static uint64_t any_input(const struct sample *sample, int source, size_t index)
{
    static const double floats[] = {0,       -0.0,      1,         -1,       INFINITY,   -INFINITY, NAN,
                                    65504,   65520,     0x1p-24,   0x1p-14,  0x1p-133,   0x1p-149,  FLT_MIN,
                                    FLT_MAX, 0x1p-1074, -0x1p-149, -FLT_MIN, 0x1.fep127, DBL_MAX,   0x1p-8};
    struct random random = {hash_word(hash_word(sample->count, (uint64_t)source), index)};
    uint64_t bits = random_bits(&random);
    uint64_t sign = (uint64_t)1 << (8 * shmccl_dtype_size(sample->dtype) - 1);
    if (sample->dtype == SHMCCL_BOOL) /* all true, all false and mixed are as likely, however many sources */
        return index % 3 == 0 || (index % 3 == 1 && random_one_in(&random, 2)) ? bits % 255 + 1 : 0;
    if (!reference_is_float(sample->dtype))
        return random_one_in(&random, 4) ? (bits % 2 ? sign : 0) + random_below(&random, 3) - 1 : bits;
    if (index % 3 == 0)
        return random_one_in(&random, 2)
                   ? bits
                   : element_from_number(sample->dtype, floats[bits % LENGTH_OF(floats)]);
    return element_from_number(sample->dtype, (double)(int64_t)bits * 0x1p-62);
}

/* Flush-to-zero where the CPU has it, rounding upward, and traps. */
static void set_float_mode(bool is_odd)
{
    fesetenv(FE_DFL_ENV);
    if (is_odd) {
        fesetround(FE_UPWARD);
        feenableexcept(FE_INVALID | FE_OVERFLOW);
    }
#if defined(__x86_64__)
    const unsigned denormals_are_zero = 0x40;
    _mm_setcsr(_mm_getcsr() | (is_odd ? _MM_FLUSH_ZERO_ON | denormals_are_zero : 0));
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | (uint64_t)is_odd << 24));
#endif
}

static bool flushes_to_zero(void)
{
    /* Both are volatile, so that the division stays on its side of a change of mode. */
    volatile float tiny = FLT_MIN;
    volatile float half = tiny / 2;
    return element_get(SHMCCL_FLOAT32, &(float){half}, 0) == 0;
}

static void run_in_odd_float_mode(const struct reduce_table *reduce_table, const struct sample *sample,
                                  const struct reduction *reduction)
{
    set_float_mode(true);
    bool flushed = flushes_to_zero();
    reduce_run(reduce_table, sample->dtype, sample->op, reduction);
    bool is_kept = fegetround() == FE_UPWARD && flushes_to_zero() == flushed;
    set_float_mode(false);
    if (!is_kept)
        cr_assert_fail("the caller's floating-point mode was changed");
}

static union factor factor_for(shmccl_dtype dtype, double factor)
{
    if (dtype == SHMCCL_FLOAT64)
        return (union factor){.float64 = factor};
    if (dtype_is_float(dtype))
        return (union factor){.float32 = (float)factor};
    return (union factor){.bits = (uint64_t)(int64_t)factor};
}

/* The sample's output from one variant, or from the scalar reference if that is NULL. The caller frees it. */
static void *result_of(const struct reduce_table *reduce_table, const struct sample *sample)
{
    size_t size = shmccl_dtype_size(sample->dtype), bytes = sample->count * size;
    int source_count = sample->source_count;
    struct array arrays[SHMCCL_MAX_RANKS + 2];
    const void *sources[SHMCCL_MAX_RANKS];
    double numbers[SHMCCL_MAX_RANKS];
    union factor factors[SHMCCL_MAX_RANKS];
    for (int source = 0; source < source_count + 2; source++)
        arrays[source] = array_make(bytes, sample->shift * (size_t)(source % 3 + 1) * size);
    for (int source = 0; source < source_count; source++) {
        for (size_t index = 0; index < sample->count; index++)
            element_set(sample->dtype, arrays[source].start, index, sample->input(sample, source, index));
        sources[source] = arrays[source].start;
        numbers[source] = sample->factors ? sample->factors[source] : 3.3 - 2.1 * source;
        factors[source] = factor_for(sample->dtype, numbers[source]);
    }
    void *output = arrays[sample->in_place ? 0 : source_count].start;
    void *second = arrays[sample->in_place ? source_count - 1 : source_count + 1].start;
    int divisor = sample->divisor ? sample->divisor : source_count;
    struct reduction reduction = {
        sources,       source_count, output, sample->has_second_output ? second : NULL,
        sample->count, divisor,      factors};
    for (size_t index = 0; !reduce_table && index < sample->count; index++) {
        uint64_t inputs[SHMCCL_MAX_RANKS];
        for (int source = 0; source < source_count; source++)
            inputs[source] = element_get(sample->dtype, sources[source], index);
        struct operation operation = {sample->dtype, sample->op, divisor, numbers};
        element_set(sample->dtype, output, index, reference_reduce(&operation, inputs, source_count));
    }
    if (reduce_table && sample->in_odd_float_mode)
        run_in_odd_float_mode(reduce_table, sample, &reduction);
    else if (reduce_table)
        reduce_run(reduce_table, sample->dtype, sample->op, &reduction);
    if (reduce_table && sample->has_second_output && memcmp(output, second, bytes) != 0)
        cr_assert_fail("the two outputs of %s %s differ", shmccl_dtype_name(sample->dtype),
                       op_name(sample->op));
    void *result = memcpy(malloc(bytes + 1), output, bytes);
    for (int source = 0; source < source_count + 2; source++)
        array_check_and_free(&arrays[source]);
    return result;
}

/* The portable variant is held against the scalar reference, and every other against the portable one. */
static void check(const struct reduce_table *reduce_table, struct sample sample)
{
    const struct reduce_table *portable = reduce_table_find(SIMD_PORTABLE);
    void *actual = result_of(reduce_table, &sample);
    void *expected = result_of(reduce_table == portable ? NULL : portable, &sample);
    for (size_t index = 0; index < sample.count; index++) {
        uint64_t got = element_get(sample.dtype, actual, index);
        uint64_t wanted = element_get(sample.dtype, expected, index);
        if (!element_same(sample.dtype, got, wanted))
            cr_assert_fail("%s %s of %d sources: element %zu of %zu is %#" PRIx64 ", not %#" PRIx64,
                           shmccl_dtype_name(sample.dtype), op_name(sample.op), sample.source_count, index,
                           sample.count, got, wanted);
    }
    free(actual);
    free(expected);
}

static void check_every_function(const struct reduce_table *reduce_table, struct sample sample)
{
    for (sample.dtype = 0; sample.dtype < DTYPE_COUNT; sample.dtype++)
        for (sample.op = 0; sample.op < OP_COUNT; sample.op++)
            if (reference_applies(sample.op, sample.dtype))
                check(reduce_table, sample);
}

static void any_number_of_sources(const struct reduce_table *reduce_table)
{
    static const int source_counts[] = {1, 2, 3, 4, 7, SHMCCL_MAX_RANKS};
    for (size_t index = 0; index < LENGTH_OF(source_counts); index++)
        check_every_function(reduce_table, (struct sample){.source_count = source_counts[index],
                                                           .count = source_counts[index] < 8 ? 1021 : 101,
                                                           .input = any_input});
}

static void every_tail_and_alignment(const struct reduce_table *reduce_table)
{
    static const size_t counts[] = {0, 1, 2, 3, 7, 8, 9, 15, 17, 32, 33, 63, 64, 127, 256, 383};
    for (size_t index = 0; index < LENGTH_OF(counts); index++)
        check_every_function(reduce_table, (struct sample){.source_count = 2 + (int)(index % 2),
                                                           .count = counts[index],
                                                           .input = any_input,
                                                           .shift = index % 3 == 2 ? index : 0,
                                                           .has_second_output = index % 4 < 2});
}

static void outputs_may_be_sources(const struct reduce_table *reduce_table)
{
    struct sample sample = {.count = 333, .input = any_input, .in_place = true, .has_second_output = true};
    for (sample.source_count = 1; sample.source_count <= 3; sample.source_count++)
        check_every_function(reduce_table, sample);
}

static void long_pairs_are_right_in_both_halves_and_the_tail(const struct reduce_table *reduce_table)
{
    struct sample sample = {.source_count = 2, .input = any_input, .has_second_output = true};
    for (sample.count = 2048; sample.count < 2400; sample.count += 85) {
        sample.in_place = sample.count % 2;
        check_every_function(reduce_table, sample);
    }
}

static void averages_take_any_divisor(const struct reduce_table *reduce_table)
{
    struct sample sample = {.op = SHMCCL_AVG, .source_count = 2, .count = 301, .input = any_input};
    for (sample.dtype = 0; sample.dtype < SHMCCL_BOOL; sample.dtype++)
        for (sample.divisor = 1; sample.divisor <= SHMCCL_MAX_RANKS; sample.divisor++)
            check(reduce_table, sample);
}

/* Every value, and then its neighbour: so an average is a tie, and a third source falls on either side. */
static uint64_t neighbours(const struct sample *sample, int source, size_t index)
{
    (void)sample;
    return source == 2 ? index + index / 2 % 2 : index + (size_t)source;
}

static uint64_t strangers(const struct sample *sample, int source, size_t index)
{
    return source == sample->source_count - 1 ? index : hash_word((uint64_t)source, index);
}

static void every_16_bit_float(const struct reduce_table *reduce_table)
{
    struct sample sample = {.count = HALF_VALUES};
    for (sample.dtype = SHMCCL_FLOAT16; sample.dtype <= SHMCCL_BFLOAT16; sample.dtype++)
        for (sample.op = 0; sample.op < OP_COUNT; sample.op++)
            for (int round = 0; round < 4 && op_applies(sample.op, sample.dtype); round++) {
                sample.source_count = round < 3 ? round + 1 : 2;
                sample.input = round < 3 ? neighbours : strangers;
                check(reduce_table, sample);
            }
}

static uint64_t all_pairs(const struct sample *sample, int source, size_t index)
{
    (void)sample;
    return index >> 8 * source;
}

static void every_pair_of_8_bit_floats(const struct reduce_table *reduce_table)
{
    struct sample sample = {.source_count = 2, .count = 256 * 256, .input = all_pairs};
    for (sample.dtype = SHMCCL_FLOAT8_E4M3; sample.dtype <= SHMCCL_FLOAT8_E5M2; sample.dtype++)
        for (sample.op = 0; sample.op <= SHMCCL_AVG; sample.op++)
            check(reduce_table, sample);
}

static uint64_t zeros_of_both_signs(const struct sample *sample, int source, size_t index)
{
    return element_from_number(sample->dtype, index >> source & 1 ? -0.0 : 0.0);
}

static void zeros_keep_their_sign(const struct reduce_table *reduce_table)
{
    struct sample sample = {.count = 77, .input = zeros_of_both_signs};
    for (sample.source_count = 1; sample.source_count <= 3; sample.source_count++)
        check_every_function(reduce_table, sample);
}

static void factors_may_be_any_float(const struct reduce_table *reduce_table)
{
    const double full_nan = element_to_number(SHMCCL_FLOAT64, UINT64_MAX);
    const double factors[][2] = {{full_nan, 1}, {INFINITY, 0}, {0x1p-140, -0x1p-20}, {0x1p100, -0.0}};
    struct sample sample = {.op = OP_SCALED_SUM, .source_count = 2, .count = 301, .input = any_input};
    for (sample.dtype = SHMCCL_FLOAT16; sample.dtype <= SHMCCL_FLOAT64; sample.dtype++)
        for (size_t index = 0; index < LENGTH_OF(factors); index++) {
            sample.factors = factors[index];
            check(reduce_table, sample);
        }
}

static uint64_t subnormals_among_others(const struct sample *sample, int source, size_t index)
{
    return index % 2 ? hash_word((uint64_t)source, index) % 128 : any_input(sample, source, index);
}

static void the_callers_float_mode_does_not_matter(const struct reduce_table *reduce_table)
{
    struct sample sample = {.count = 301, .input = subnormals_among_others, .in_odd_float_mode = true};
    for (sample.source_count = 2; sample.source_count <= 3; sample.source_count++)
        check_every_function(reduce_table, sample);
}

static void a_refill_passes_bytes_on_at_every_length(const struct reduce_table *reduce_table)
{
    for (size_t bytes = 0; bytes < 400; bytes++) {
        struct array arrays[3];
        for (size_t which = 0; which < LENGTH_OF(arrays); which++) {
            arrays[which] = array_make(bytes, bytes * which % 7);
            for (size_t index = 0; index < bytes; index++)
                arrays[which].start[index] = index + 85 * which;
        }
        reduce_table->refill((char *)arrays[0].start, (char *)arrays[1].start, (char *)arrays[2].start,
                             bytes);
        for (size_t which = 0; which < LENGTH_OF(arrays); which++) {
            for (size_t index = 0; index < bytes; index++)
                if (arrays[which].start[index] != (uint8_t)(index + 85 * smaller(which + 1, 2)))
                    cr_assert_fail("byte %zu of %zu in array %zu", index, bytes, which);
            array_check_and_free(&arrays[which]);
        }
    }
}

static void a_copy_is_whole_at_every_length(const struct reduce_table *reduce_table)
{
    for (size_t bytes = 0; bytes < 400; bytes++) {
        struct array from = array_make(bytes, 0), to = array_make(bytes, bytes % 7);
        for (size_t index = 0; index < bytes; index++)
            from.start[index] = index % 163;
        reduce_table->copy((char *)to.start, (char *)from.start, bytes);
        cr_assert_arr_eq(to.start, from.start, bytes);
        array_check_and_free(&from);
        array_check_and_free(&to);
    }
}

static void a_bypassing_copy_is_whole_and_no_longer(const struct reduce_table *reduce_table)
{
    _Alignas(CPU_LINE_BYTES) char to[512];
    for (size_t bytes = 0; bytes < sizeof to; bytes++) {
        struct array from = array_make(bytes, bytes % 7);
        for (size_t index = 0; index < bytes; index++)
            from.start[index] = 1 + index % 163;
        memset(to, 0, sizeof to);
        reduce_table->copy_bypassing(to, (char *)from.start, bytes);
        cr_assert_arr_eq(to, from.start, bytes);
        cr_assert_eq(to[bytes], 0);
        array_check_and_free(&from);
    }
}

static void has_a_function_wherever_the_operation_applies(const struct reduce_table *reduce_table)
{
    for (shmccl_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (shmccl_op op = 0; op < OP_COUNT; op++)
            cr_assert_eq(reduce_table->functions[dtype][op] != NULL, op_applies(op, dtype), "%s %s",
                         shmccl_dtype_name(dtype), op_name(op));
}

static const struct reduce_table *variant(enum simd simd)
{
    const struct reduce_table *reduce_table = reduce_table_find(simd);
    if (!reduce_table)
        cr_skip_test("this CPU has no %s", simd_names[simd]);
    return reduce_table;
}

#define IN_VARIANT(behaviour, name, reduce_table) \
    Test(reduce, behaviour##_##name)              \
    {                                             \
        behaviour(reduce_table);                  \
    }
#define IN_EVERY_VARIANT(behaviour)                         \
    IN_VARIANT(behaviour, portable, variant(SIMD_PORTABLE)) \
    IN_VARIANT(behaviour, avx2, variant(SIMD_AVX2))         \
    IN_VARIANT(behaviour, avx512, variant(SIMD_AVX512))     \
    IN_VARIANT(behaviour, wide, &reducers_wide)

IN_EVERY_VARIANT(any_number_of_sources)
IN_EVERY_VARIANT(every_tail_and_alignment)
IN_EVERY_VARIANT(outputs_may_be_sources)
IN_EVERY_VARIANT(long_pairs_are_right_in_both_halves_and_the_tail)
IN_EVERY_VARIANT(averages_take_any_divisor)
IN_EVERY_VARIANT(every_16_bit_float)
IN_EVERY_VARIANT(every_pair_of_8_bit_floats)
IN_EVERY_VARIANT(zeros_keep_their_sign)
IN_EVERY_VARIANT(factors_may_be_any_float)
IN_EVERY_VARIANT(the_callers_float_mode_does_not_matter)
IN_EVERY_VARIANT(a_copy_is_whole_at_every_length)
IN_EVERY_VARIANT(a_bypassing_copy_is_whole_and_no_longer)
IN_EVERY_VARIANT(a_refill_passes_bytes_on_at_every_length)
IN_EVERY_VARIANT(has_a_function_wherever_the_operation_applies)

Test(reduce, auto_is_the_widest_variant_that_runs_or_avx2)
{
    enum simd widest = SIMD_PORTABLE;
    for (enum simd simd = SIMD_PORTABLE; simd < SIMD_COUNT; simd++)
        if (reduce_table_find(simd)) {
            cr_assert_eq(reduce_table_find(simd)->simd, simd);
            widest = simd;
        }
    enum simd chosen = reduce_table_find(SIMD_AUTO)->simd;
    cr_assert(chosen == widest || (chosen == SIMD_AVX2 && widest == SIMD_AVX512));
    cr_assert_eq(reduce_table_find(SIMD_AUTO)->simd, chosen);
}

static double made_up_seconds;

static double made_up_now(void)
{
    return made_up_seconds;
}

static void sum_slowly(const struct reduction *reduction)
{
    made_up_seconds += 3 * (double)reduction->count;
}

static void sum_quickly_but_be_interrupted(const struct reduction *reduction)
{
    static int calls;
    made_up_seconds += (calls++ % 5 == 0 ? 1000 : 2) * (double)reduction->count;
}

Test(reduce, the_faster_of_two_variants_wins_despite_interrupts)
{
    static struct reduce_table slow, quick;
    for (shmccl_dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        slow.functions[dtype][SHMCCL_SUM] = sum_slowly;
        quick.functions[dtype][SHMCCL_SUM] = sum_quickly_but_be_interrupted;
    }
    cr_assert_eq(reduce_table_faster(&slow, &quick, made_up_now), &quick);
    cr_assert_eq(reduce_table_faster(&quick, &slow, made_up_now), &quick);
    const struct reduce_table *widest = reduce_table_find(SIMD_AUTO);
    cr_assert_eq(reduce_table_faster(&slow, widest, made_up_now), widest);
}

Test(reduce, the_reference_rounds_narrow_floats_as_their_standards_say)
{
    static const struct {
        shmccl_dtype dtype;
        double number;
        uint64_t bits;
    } known[] = {
        {SHMCCL_FLOAT16, 1, 0x3c00},          {SHMCCL_FLOAT16, -2, 0xc000},
        {SHMCCL_FLOAT16, 65519, 0x7bff},      {SHMCCL_FLOAT16, 65520, 0x7c00},
        {SHMCCL_FLOAT16, 0x1p-25, 0},         {SHMCCL_FLOAT16, 0x1.8p-24, 2},
        {SHMCCL_FLOAT16, 2049, 0x6800},       {SHMCCL_FLOAT16, 2051, 0x6802},
        {SHMCCL_BFLOAT16, 1, 0x3f80},         {SHMCCL_BFLOAT16, 257, 0x4380},
        {SHMCCL_BFLOAT16, 259, 0x4382},       {SHMCCL_BFLOAT16, FLT_MAX, 0x7f80},
        {SHMCCL_BFLOAT16, -0x1p-133, 0x8001}, {SHMCCL_BFLOAT16, -INFINITY, 0xff80},
        {SHMCCL_FLOAT8_E4M3, 1, 0x38},        {SHMCCL_FLOAT8_E4M3, 17, 0x58},
        {SHMCCL_FLOAT8_E4M3, -0x1p-9, 0x81},  {SHMCCL_FLOAT8_E4M3, 465, 0x7e},
        {SHMCCL_FLOAT8_E5M2, 1, 0x3c},        {SHMCCL_FLOAT8_E5M2, 11, 0x4a},
        {SHMCCL_FLOAT8_E5M2, 0x1p-16, 0x01},  {SHMCCL_FLOAT8_E5M2, -INFINITY, 0xfb},
    };
    for (size_t index = 0; index < LENGTH_OF(known); index++)
        cr_assert_eq(element_from_number(known[index].dtype, known[index].number), known[index].bits, "%a",
                     known[index].number);
}
