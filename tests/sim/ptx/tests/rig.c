#include "rig.h"

#include <stdarg.h>
#include <string.h>

enum {
    MAX_SLICES = 100000
};

test_rig rig;
static GPtrArray *modules;

__attribute__((constructor)) static void set_up_rig(void)
{
    rig.host_flags = PTX_MEMORY_HOST;
    rig.host_bytes = sizeof rig.host;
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
        {DEVICE_ADDRESS, sizeof rig.device, rig.device, 0},
        {HOST_ADDRESS, rig.host_bytes, rig.host, rig.host_flags},
        {IMAGE_ADDRESS, sizeof rig.image, rig.image, 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        *range = ranges[i];
        if (address - range->base < range->size)
            return true;
    }
    return false;
}

ptx_module *rig_load(const char *text)
{
    ptx_module *module = ptx_module_load(text, strlen(text), &rig.fault);
    cr_assert_not_null(module, "%s", rig.fault.message);
    cr_assert_leq(ptx_module_image_size(module), sizeof rig.image);
    ptx_module_image_fill(module, rig.image, IMAGE_ADDRESS);
    g_ptr_array_add(modules, module);
    return module;
}

ptx_kernel *rig_kernel(const char *format, ...)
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
    ptx_kernel *kernel = ptx_module_find_kernel(rig_load(text->str), "piece");
    g_string_free(text, TRUE);
    return kernel;
}

ptx_grid *rig_start(ptx_kernel *kernel, uint32_t blocks, uint32_t threads, const void *parameters)
{
    static const uint64_t memories[] = {DEVICE_ADDRESS, HOST_ADDRESS};
    cr_assert_not_null(kernel);
    cr_assert_not_null(ptx_kernel_prepare(kernel, &rig.fault), "%s", rig.fault.message);
    ptx_launch launch = rig.launch;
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

ptx_run_result rig_advance(ptx_grid *grid)
{
    ptx_run_result result = PTX_RUN_PROGRESSED;
    for (int slice = 0; slice < MAX_SLICES && result == PTX_RUN_PROGRESSED; slice++)
        result = ptx_grid_run(grid, PTX_DEFAULT_BUDGET, &rig.fault);
    return result;
}

ptx_fault_kind rig_finish(ptx_grid *grid)
{
    ptx_run_result result = PTX_RUN_POLLING;
    for (int slice = 0; slice < MAX_SLICES && result == PTX_RUN_POLLING; slice++)
        result = rig_advance(grid);
    ptx_grid_free(grid);
    cr_assert(result == PTX_RUN_DONE || result == PTX_RUN_FAULT, "the grid did not end");
    return result == PTX_RUN_DONE ? PTX_FAULT_NONE : rig.fault.kind;
}

void rig_run(uint32_t blocks, uint32_t threads, const char *body)
{
    ptx_grid *grid = rig_start(rig_kernel("%s", body), blocks, threads, NULL);
    cr_assert_eq(rig_finish(grid), PTX_FAULT_NONE, "%s", rig.fault.message);
}
