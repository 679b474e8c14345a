/* The promises of each wire, held against the host's codecs in every variant. */
#include "host/reduce/coded.h"
#include "support/random.h"
#include "support/reference.h"
#include "support/wire_reference.h"
#include "unit/host/reduce_wide.h"

#include <criterion/criterion.h>
#include <fenv.h>
#include <math.h>
#include <string.h>

#define COUNT 4096

static const struct coding lossy_codings[] = {{FORMAT_INT8, SHMCCL_FLOAT32},  {FORMAT_INT8, SHMCCL_FLOAT16},
                                              {FORMAT_INT8, SHMCCL_BFLOAT16}, {FORMAT_INT4, SHMCCL_FLOAT32},
                                              {FORMAT_INT4, SHMCCL_FLOAT16},  {FORMAT_INT4, SHMCCL_BFLOAT16}};
static const struct coding lossless = {FORMAT_LOSSLESS, SHMCCL_BFLOAT16};

static char input[COUNT * sizeof(float)], output[COUNT * sizeof(float)], slot[2 * COUNT * sizeof(float)];

/* The variants that this CPU has, one after another. */
static const struct reduce_table *variant(int turn)
{
    const struct reduce_table *table = turn % SIMD_COUNT ? reduce_table_find(turn % SIMD_COUNT) : NULL;
    return table ? table : &reducers_wide;
}

/* From `input` through `slot` to `output`, as between two ranks. */
static void send(int turn, struct coding coding, size_t count, uint64_t sequence)
{
    uint32_t bytes = count * shmccl_dtype_size(coding.dtype);
    memset(slot, 0x5a, sizeof slot);
    memset(output, 0x5a, sizeof output);
    coded_move_run(variant(turn),
                   &(struct coded_move){
                       coding, bytes, 1, {{input, false, noise_seed(coding, sequence, 0, 0)}}, .slot = slot});
    coded_move_run(variant(turn + 1),
                   &(struct coded_move){coding, bytes, 1, {{slot, .is_slot = true}}, .output = output});
    cr_assert(slot[slot_extent(coding, bytes)] == 0x5a && (bytes == sizeof output || output[bytes] == 0x5a));
}

static double number_at(struct coding coding, const char *array, size_t index)
{
    return element_to_number(coding.dtype, element_get(coding.dtype, array, index));
}

static void set_number(struct coding coding, size_t index, double number)
{
    element_set(coding.dtype, input, index, element_from_number(coding.dtype, number));
}

static void fill_normally(struct coding coding, struct random *random)
{
    for (size_t index = 0; index < COUNT; index++) {
        double radius = sqrt(-2 * log((double)(1 + random_below(random, 1 << 30)) / (1 << 30)));
        set_number(coding, index, radius * cos((double)random_below(random, 6283) / 1000));
    }
}

static int count_spills(void)
{
    int spills = 0;
    for (uint32_t block = 0; block < COUNT / 32; block++)
        spills += slot[slot_header_offset(FORMAT_LOSSLESS, COUNT / 32, block)] == 0;
    return spills;
}

Test(codec, lossless_keeps_every_bit_at_any_spread_of_exponents)
{
    struct random random = {1};
    for (int turn = 0; turn < 1024; turn++) {
        size_t count = 1 + random_below(&random, turn % 2 ? 100 : COUNT);
        for (size_t index = 0; index < count; index++) {
            uint64_t exponent =
                random_one_in(&random, 8) ? 0 : (turn - random_below(&random, 13 + turn / 256)) % 256;
            element_set(SHMCCL_BFLOAT16, input, index, (random_bits(&random) & 0x807f) | exponent << 7);
        }
        send(turn, lossless, count, 0);
        cr_assert_arr_eq(input, output, 2 * count, "turn %d", turn);
    }
}

Test(codec, lossless_spills_only_an_exponent_15_or_more_below_the_largest)
{
    for (size_t index = 0; index < COUNT; index++)
        set_number(lossless, index, index % 3 == 0 ? 0 : index % 3 == 1 ? -1.5 : 0x1p-14);
    send(0, lossless, COUNT, 0);
    cr_assert_eq(count_spills(), 0);
    set_number(lossless, 77, 0x1.fep-15);
    send(0, lossless, COUNT, 0);
    cr_assert_eq(count_spills(), 1);
}

Test(codec, a_lossless_slot_has_room_for_its_spill_and_its_frame_for_the_slot)
{
    for (uint32_t room = LEAST_LOSSLESS_ROOM; room < 9 * MIB; room += room < 300 * KIB ? 32 : 4000) {
        uint32_t chunk = slot_capacity(lossless, room);
        if (chunk == 0 || chunk % LINE_BYTES || slot_stride(lossless, chunk) > room ||
            slot_extent(lossless, chunk) > slot_stride(lossless, chunk))
            cr_assert_fail("a room of %u has a chunk of %u", room, chunk);
    }
}

Test(codec, lossy_blocks_have_the_bits_of_the_reference_for_any_input_in_any_float_mode)
{
    struct random random = {2};
    for (int turn = 0; turn < 240; turn++) {
        struct coding coding = lossy_codings[turn / SIMD_COUNT % LENGTH_OF(lossy_codings)];
        size_t count = 1 + random_below(&random, 500);
        fill_normally(coding, &random);
        /* Then any bits, only the lowest exponents, and only the highest. */
        uint64_t high = coding.dtype == SHMCCL_FLOAT32   ? 0x7e000000
                        : coding.dtype == SHMCCL_FLOAT16 ? 0x7000
                                                         : 0x7e00;
        for (size_t index = 0; index < count && turn >= 48; index++) {
            uint64_t bits = random_bits(&random);
            element_set(coding.dtype, input, index,
                        turn < 96    ? bits
                        : turn < 168 ? bits & ~high
                                     : bits | high);
        }
        fesetround(FE_UPWARD);
        send(turn, coding, count, turn);
        cr_assert_eq(fegetround(), FE_UPWARD);
        fesetround(FE_TONEAREST);
        for (size_t first = 0; first < count; first += WIRE_BLOCK) {
            double values[WIRE_BLOCK] = {0};
            for (size_t index = first; index < smaller(count, first + WIRE_BLOCK); index++)
                values[index - first] = number_at(coding, input, index);
            wire_round_trip((struct wire){coding.format == FORMAT_INT8 ? 127 : 7, .sequence = turn},
                            coding.dtype, 0, first, values);
            for (size_t index = first; index < smaller(count, first + WIRE_BLOCK); index++)
                if (!element_same(coding.dtype, element_get(coding.dtype, output, index),
                                  element_from_number(coding.dtype, values[index - first])))
                    cr_assert_fail("turn %d, element %zu: %a became %a, not %a", turn, index,
                                   number_at(coding, input, index), number_at(coding, output, index),
                                   values[index - first]);
        }
    }
}

Test(codec, zeros_stay_zero_and_what_is_not_finite_stays_so_and_a_huge_value_harms_only_its_block)
{
    static const double not_finite[] = {INFINITY, -INFINITY, NAN};
    struct random random = {3};
    for (int turn = 0; turn < 24; turn++) {
        struct coding coding = lossy_codings[turn % LENGTH_OF(lossy_codings)];
        size_t huge = random_below(&random, COUNT);
        fill_normally(coding, &random);
        for (size_t index = 0; index < COUNT; index += 1 + random_below(&random, 9))
            set_number(coding, index, random_one_in(&random, 9) ? not_finite[index % 3] : 0);
        set_number(coding, huge, 49152);
        send(turn, coding, COUNT, turn);
        /* No normal value here reaches 5, and bfloat16 rounds the largest by 1/64. */
        double most_error = (coding.format == FORMAT_INT8 ? 2.5 / 127 : 5.0 / 7) + 1.0 / 64;
        for (size_t index = 0; index < COUNT; index++) {
            double sent = number_at(coding, input, index), got = number_at(coding, output, index);
            bool is_right = !isfinite(sent)              ? !isfinite(got)
                            : sent == 0 || index == huge ? got == sent
                            : index / 32 == huge / 32    ? isfinite(got)
                                                         : fabs(got - sent) <= most_error;
            if (!is_right)
                cr_assert_fail("turn %d, element %zu: %g became %g", turn, index, sent, got);
        }
    }
}

Test(codec, a_nan_is_decoded_to_the_same_bits_in_every_variant)
{
    for (int turn = 0; turn < 24; turn++) {
        struct coding coding = lossy_codings[turn / SIMD_COUNT];
        set_number(coding, 0, -INFINITY);
        send(turn, coding, 1, 0);
        cr_assert_eq(element_get(coding.dtype, output, 0),
                     coding.dtype == SHMCCL_FLOAT32 ? INT32_MAX : INT16_MAX);
    }
}

static double relative_error(struct coding coding, const double *found)
{
    double error = 0, norm = 0;
    for (size_t index = 0; index < COUNT; index++) {
        error += pow(found[index] - number_at(coding, input, index), 2);
        norm += pow(number_at(coding, input, index), 2);
    }
    return sqrt(error / norm);
}

/* Without bias, the error of the mean of n calls falls as the root of n. */
Test(codec, the_error_of_int8_is_small_and_that_of_int4_averages_out)
{
    static double mean[COUNT];
    for (int turn = 0; turn < 2; turn++) {
        struct coding coding = {turn ? FORMAT_INT4 : FORMAT_INT8, SHMCCL_FLOAT32};
        const int calls = turn ? 2500 : 1;
        fill_normally(coding, &(struct random){4});
        memset(mean, 0, sizeof mean);
        for (int sequence = 1; sequence <= calls; sequence++) {
            send(SIMD_PORTABLE, coding, COUNT, sequence);
            for (size_t index = 0; index < COUNT; index++)
                mean[index] += number_at(coding, output, index) / calls;
        }
        cr_assert_leq(relative_error(coding, mean), turn ? 0.15 / sqrt(calls) : 0.006);
    }
}
