#include "fixture.h"

#include <stdarg.h>
#include <string.h>

enum {
    MAX_SLICES = 100000
};

test_fixture fixture;
static GPtrArray *modules;

__attribute__((constructor)) static void set_up_fixture(void)
{
    fixture.host_flags = PTX_MEMORY_HOST;
    fixture.host_bytes = sizeof fixture.host;
    modules = g_ptr_array_new_with_free_func((GDestroyNotify)ptx_module_free);
}

__attribute__((destructor)) static void free_modules(void)
{
    g_ptr_array_unref(modules);
}

static bool resolve(void *context, uint64_t address, ptx_range *range)
{
    (void)context;
    const ptx_range ranges[] = {
        {DEVICE_ADDRESS, sizeof fixture.device, fixture.device, 0},
        {HOST_ADDRESS, fixture.host_bytes, fixture.host, fixture.host_flags},
        {IMAGE_ADDRESS, sizeof fixture.image, fixture.image, 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        *range = ranges[i];
        if (address - range->base < range->size)
            return true;
    }
    return false;
}

ptx_module *fixture_load(const char *text)
{
    ptx_module *module = ptx_module_load(text, strlen(text), &fixture.fault);
    cr_assert_not_null(module, "%s", fixture.fault.message);
    cr_assert_leq(ptx_module_image_size(module), sizeof fixture.image);
    ptx_module_image_fill(module, fixture.image, IMAGE_ADDRESS);
    g_ptr_array_add(modules, module);
    return module;
}

ptx_kernel *fixture_kernel(const char *format, ...)
{
    GString *text = g_string_new(
        ".version 9.0\n.target sm_75\n.address_size 64\n"
        ".visible .entry piece(.param .u64 device, .param .u64 host) {"
        ".reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>, %thread, %block;"
        ".reg .b64 %rd<8>, %device, %host, %mine;"
        "ld.param.u64 %device, [device]; ld.param.u64 %host, [host];"
        "mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mad.wide.u32 %mine, %thread, 4, %device;\n");
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(text, format, arguments);
    va_end(arguments);
    g_string_append(text, "\n}\n");
    ptx_kernel *kernel = ptx_module_find_kernel(fixture_load(text->str), "piece");
    g_string_free(text, TRUE);
    return kernel;
}

ptx_grid *fixture_start(ptx_kernel *kernel, uint32_t blocks, uint32_t threads, const void *parameters)
{
    static const uint64_t memories[] = {DEVICE_ADDRESS, HOST_ADDRESS};
    cr_assert_not_null(kernel);
    cr_assert_not_null(ptx_kernel_prepare(kernel, &fixture.fault), "%s", fixture.fault.message);
    ptx_launch launch = fixture.launch;
    launch.grid[0] = blocks;
    launch.block[0] = threads;
    for (int axis = 1; axis < 3; axis++) {
        launch.grid[axis] = MAX(launch.grid[axis], 1);
        launch.block[axis] = MAX(launch.block[axis], 1);
    }
    launch.parameters = parameters ? parameters : memories;
    launch.image_address = IMAGE_ADDRESS;
    launch.resolve = resolve;
    return ptx_grid_create(kernel, &launch);
}

ptx_run_result fixture_advance(ptx_grid *grid)
{
    ptx_run_result result = PTX_RUN_PROGRESSED;
    for (int slice = 0; slice < MAX_SLICES && result == PTX_RUN_PROGRESSED; slice++)
        result = ptx_grid_run(grid, PTX_DEFAULT_BUDGET, &fixture.fault);
    return result;
}

ptx_fault_kind fixture_finish(ptx_grid *grid)
{
    ptx_run_result result = PTX_RUN_POLLING;
    for (int slice = 0; slice < MAX_SLICES && result == PTX_RUN_POLLING; slice++)
        result = fixture_advance(grid);
    ptx_grid_free(grid);
    cr_assert(result == PTX_RUN_DONE || result == PTX_RUN_FAULT, "the grid did not end");
    return result == PTX_RUN_DONE ? PTX_FAULT_NONE : fixture.fault.kind;
}

void fixture_run(uint32_t blocks, uint32_t threads, const char *body)
{
    ptx_grid *grid = fixture_start(fixture_kernel("%s", body), blocks, threads, NULL);
    cr_assert_eq(fixture_finish(grid), PTX_FAULT_NONE, "%s", fixture.fault.message);
}
