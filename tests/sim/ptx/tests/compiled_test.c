/* Runs what nvcc makes of compiled.cu, and compares with plain C. */
#include <math.h>
#include <string.h>

#include "compiled.h"
#include "fixture.h"

enum {
    OUTPUT = FIXTURE_WORDS / 2
};

static ptx_module *module;
static kernel_job job = {(void *)DEVICE_ADDRESS, (void *)(DEVICE_ADDRESS + 4 * OUTPUT), 0, {0}};

static void load_module(void)
{
    char *text = NULL;
    cr_assert(g_file_get_contents(COMPILED_PTX, &text, NULL, NULL));
    module = fixture_load(text);
    g_free(text);
}

TestSuite(compiled, .init = load_module, .timeout = 60);

static ptx_fault_kind launch(const char *name, uint32_t blocks, uint32_t threads)
{
    return fixture_finish(fixture_start(ptx_module_find_kernel(module, name), blocks, threads, &job));
}

static void run(const char *name, uint32_t blocks, uint32_t threads)
{
    cr_assert_eq(launch(name, blocks, threads), PTX_FAULT_NONE, "%s", fixture.fault.message);
}

static void set_input(size_t index, float value)
{
    memcpy(&fixture.device[index], &value, sizeof value);
}

static float word_as_float(size_t index)
{
    float value;
    memcpy(&value, &fixture.device[index], sizeof value);
    return value;
}

Test(compiled, a_kernel_tells_its_parameters_and_bounds)
{
    const ptx_kernel_info *info =
        ptx_kernel_prepare(ptx_module_find_kernel(module, "spreads"), &fixture.fault);
    cr_assert_not_null(info, "%s", fixture.fault.message);
    cr_assert(info->parameter_count == 1 && info->parameters[0].size == sizeof job);
    cr_assert(info->max_threads == 256 && info->target == 75 && info->local_bytes >= 8 * sizeof(int));

    ptx_module *mixed =
        fixture_load(".entry k(.param .u8 a, .param .align 16 .b8 b[20], .param .u64 .ptr .align 1 c)"
                     "{ .shared .b8 s[3]; .shared .b32 t; }");
    info = ptx_kernel_prepare(ptx_module_find_kernel(mixed, "k"), &fixture.fault);
    cr_assert_arr_eq(info->parameters, ((ptx_parameter[]){{0, 1}, {16, 20}, {40, 8}}),
                     3 * sizeof(ptx_parameter));
    cr_assert(info->parameter_bytes == 48 && info->shared_bytes == 8 && info->max_threads == 1024);
}

static int spread(int first)
{
    int least = INT32_MAX;
    int greatest = INT32_MIN;
    for (int i = first; i <= first + first % 8; i++) {
        least = MIN(least, job.table[i]);
        greatest = MAX(greatest, job.table[i]);
    }
    return greatest - least;
}

Test(compiled, functions_read_a_large_parameter_by_reference_and_use_local_arrays)
{
    for (int i = 0; i < TABLE_SIZE; i++)
        job.table[i] = i * 7919 % 1009 - 500;
    run("spreads", 1, 200);
    for (int thread = 0; thread < 200; thread++)
        cr_assert_eq((int)fixture.device[OUTPUT + thread], spread(thread) + spread(thread + 100));
}

Test(compiled, variables_start_with_their_initial_values)
{
    size_t offset = 0;
    size_t size = 0;
    cr_assert(ptx_module_find_variable(module, "counter", &offset, &size) && size == 4);
    cr_assert_not(ptx_module_find_variable(module, "partial", &offset, &size));
    run("use_variables", 1, 6);
    cr_assert_eq(fixture.image[offset / 4], 40 + 2 + 3 + 5 + 7 + 11);
}

Test(compiled, dynamic_shared_memory_has_the_size_of_the_launch)
{
    for (uint32_t i = 0; i < 40 * 256; i++)
        fixture.device[i] = i;
    fixture.launch.dynamic_shared_bytes = 8 * 4;
    run("sum_blocks", 40, 256);
    cr_assert_eq(fixture.device[OUTPUT], 40 * 256 * (40 * 256 - 1) / 2);
    fixture.launch.dynamic_shared_bytes = 7 * 4;
    cr_assert_eq(launch("sum_blocks", 1, 256), PTX_FAULT_ILLEGAL_ADDRESS);
}

/* The nearest multiple of the format's step at that size, ties to even. */
static float nearest(float value, int digits, int least_exponent, int greatest_exponent)
{
    double step = ldexp(1, MAX(ilogbf(value), least_exponent) - digits + 1);
    double rounded = value - remainder(value, step);
    return fabs(rounded) >= ldexp(2, greatest_exponent) ? copysignf(INFINITY, value) : (float)rounded;
}

Test(compiled, conversions_to_16_bits_round_to_even_around_every_tie)
{
    enum {
        COUNT = 0x7f800
    };
    for (int nudge = -1; nudge <= 1; nudge++) {
        for (uint32_t i = 0; i < COUNT; i++)
            fixture.device[i] = (((i + 1) << 12) + nudge) ^ (i % 3 == 0 ? 0x80000000 : 0);
        fixture.device[COUNT - 1] = 1;
        run("convert_halves", COUNT / 256, 256);
        uint32_t wrong = 0;
        for (uint32_t i = 0; i < COUNT; i++)
            wrong += word_as_float(OUTPUT + 2 * i) != nearest(word_as_float(i), 11, -14, 15) ||
                     word_as_float(OUTPUT + 2 * i + 1) != nearest(word_as_float(i), 8, -126, 127);
        cr_assert_eq(wrong, 0);
    }
}

Test(compiled, the_mathematical_functions_agree_with_the_c_library)
{
    for (int i = 0; i < 1024; i++)
        set_input(i, 0.01F + (float)i / 16);
    run("mathematics", 4, 256);
    for (int i = 0; i < 1024; i++) {
        float x = word_as_float(i);
        const double expected[] = {exp((double)x), log((double)x), sin((double)(1e6F * x)), pow(x, 1.5)};
        for (int j = 0; j < 4; j++)
            cr_assert_leq(fabs(word_as_float(OUTPUT + 4 * i + j) - expected[j]), 0x1p-22 * fabs(expected[j]),
                          "function %d of %g", j, x);
    }
}

Test(compiled, printf_formats_and_a_failed_assertion_is_quoted)
{
    char printed[200] = "";
    fixture.launch.output = fmemopen(printed, sizeof printed, "w");
    job.count = 65536 + 7;
    run("talk", 1, 2);
    cr_assert_str_eq(printed, "thread 0  | 2.50 10000000000 x 7%\nthread 1  | 2.50 10000000000 x 7%\n");
    job.count = 13;
    cr_assert_eq(launch("talk", 1, 1), PTX_FAULT_ASSERT);
    cr_assert_not_null(strstr(fixture.fault.message, "`job.count != 13` at "), "%s", fixture.fault.message);
    fclose(fixture.launch.output);
}
