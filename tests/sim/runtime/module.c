#include "runtime/module.h"

#include "gpusim.h"
#include "runtime/fat_binary.h"
#include "runtime/memory.h"
#include "runtime/nvcc_calls.h"
#include "runtime/properties.h"
#include "runtime/stream.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* A kernel or a variable. */
typedef struct {
    const void *host_address;
    const char *name;
    gpu_set loaded_on;
    uint32_t max_dynamic_shared_bytes[BOX_MAX_GPUS];
} symbol;

/* Modules are never freed, since kernels may still be running when the program exits. */
typedef struct module {
    LIST_ENTRY(module) link;
    const void *wrapper; /* NULL once unregistered */
    ptx_module *code;
    uint64_t variables[BOX_MAX_GPUS];
    symbol *symbols;
    size_t symbol_count;
} module;

static LIST_HEAD(, module) modules;

static symbol *find(const void *host_address, module **owner)
{
    LIST_FOREACH (*owner, &modules, link)
        for (size_t i = 0; (*owner)->wrapper && i < (*owner)->symbol_count; i++)
            if ((*owner)->symbols[i].host_address == host_address)
                return &(*owner)->symbols[i];
    return NULL;
}

/* The text of a file, for the caller to free, or NULL. */
static char *read_text(const char *path)
{
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    bool is_read = getdelim(&text, &capacity, '\0', file) > 0;
    fclose(file);
    if (is_read)
        return text;
    free(text);
    return NULL;
}

/* The module's PTX. The file that GPUSIM_PTX names replaces the embedded text if it contains
 * the wanted symbol. */
static char *find_text(const module *self, const symbol *wanted, const box *cards, const char **problem)
{
    const char *path = getenv(PTX_VARIABLE);
    char *text = path ? read_text(path) : NULL;
    *problem = "the file that " PTX_VARIABLE " names cannot be read";
    if (path && (!text || strstr(text, wanted->name)))
        return text;
    free(text);
    return fat_binary_extract_ptx(fat_binary_unwrap(self->wrapper), cards->compute_capability, problem);
}

static cudaError_t read_code(module *self, const symbol *wanted)
{
    const char *problem;
    char *text = find_text(self, wanted, &process.box, &problem);
    if (!text)
        return violation(cudaErrorNoKernelImageForDevice, "cannot load %s: %s", wanted->name, problem);
    ptx_fault fault;
    self->code = ptx_module_load(text, strlen(text), &fault);
    free(text);
    return self->code ? cudaSuccess : violation(cudaErrorInvalidPtx, "%s", fault.message);
}

static cudaError_t load(module *self, const symbol *wanted)
{
    if (!process.box.kernel_images)
        return cudaErrorNoKernelImageForDevice;
    cudaError_t error = self->code ? cudaSuccess : read_code(self, wanted);
    if (error || self->variables[current_gpu()] || ptx_module_image_size(self->code) == 0)
        return error;
    region *image;
    error = memory_allocate_on_device(REGION_VARIABLES, ptx_module_image_size(self->code), &image);
    if (error)
        return error;
    ptx_module_image_fill(self->code, region_bytes(image, image->base, image->size), image->base);
    self->variables[current_gpu()] = image->base;
    return cudaSuccess;
}

cudaError_t module_load_kernel(const void *stub, loaded_kernel *kernel)
{
    module *owner;
    symbol *entry = find(stub, &owner);
    cudaError_t error = entry ? load(owner, entry) : cudaErrorInvalidDeviceFunction;
    if (error)
        return error;
    ptx_kernel *code = ptx_module_find_kernel(owner->code, entry->name);
    if (!code)
        return cudaErrorInvalidDeviceFunction;
    ptx_fault fault;
    const ptx_kernel_info *info = ptx_kernel_prepare(code, &fault);
    if (!info)
        return violation(cudaErrorInvalidPtx, "%s", fault.message);

    const int gpu = current_gpu();
    *kernel = (loaded_kernel){code, info, owner->variables[gpu], &entry->max_dynamic_shared_bytes[gpu]};
    if (gpu_set_has(entry->loaded_on, gpu))
        return cudaSuccess;
    entry->max_dynamic_shared_bytes[gpu] = SHARED_BYTES_PER_BLOCK - info->shared_bytes;
    error = process.box.blocking_first_launch ? streams_wait(only_current_gpu()) : cudaSuccess;
    entry->loaded_on |= only_current_gpu();
    return error;
}

cudaError_t module_find_variable(const void *shadow, char **address, size_t *size)
{
    module *owner;
    const symbol *entry = find(shadow, &owner);
    cudaError_t error = entry ? load(owner, entry) : cudaErrorInvalidSymbol;
    if (error)
        return error;
    size_t offset;
    if (!ptx_module_find_variable(owner->code, entry->name, &offset, size))
        return cudaErrorInvalidSymbol;
    *address = (char *)(owner->variables[current_gpu()] + offset);
    return cudaSuccess;
}

/* What fails here is tried again, and reported, at its first use. */
static void decode_ahead(module *self, const box *cards)
{
    const char *problem;
    ptx_fault fault;
    char *text = self->code ? NULL : find_text(self, self->symbols, cards, &problem);
    if (text)
        self->code = ptx_module_load(text, strlen(text), &fault);
    free(text);
    for (size_t i = 0; self->code && i < self->symbol_count; i++) {
        ptx_kernel *code = ptx_module_find_kernel(self->code, self->symbols[i].name);
        if (code)
            ptx_kernel_prepare(code, &fault);
    }
}

void gpusim_decode(void)
{
    run_state *run = process_map_run();
    if (!run)
        return;
    pthread_mutex_lock(&process.lock);
    module *each;
    LIST_FOREACH (each, &modules, link)
        if (each->wrapper && each->symbol_count > 0)
            decode_ahead(each, &run->box);
    pthread_mutex_unlock(&process.lock);
    munmap(run, sizeof *run);
}

static void add_symbol(void **handle, const void *host_address, const char *name)
{
    module *self = (module *)handle;
    pthread_mutex_lock(&process.lock);
    self->symbols = reserve_one_more(self->symbols, self->symbol_count, sizeof *self->symbols);
    self->symbols[self->symbol_count++] = (symbol){.host_address = host_address, .name = name};
    pthread_mutex_unlock(&process.lock);
}

void **__cudaRegisterFatBinary(void *wrapper)
{
    module *self = allocate_zeroed(sizeof *self);
    self->wrapper = wrapper;
    pthread_mutex_lock(&process.lock);
    LIST_INSERT_HEAD(&modules, self, link);
    pthread_mutex_unlock(&process.lock);
    return (void **)self;
}

void __cudaUnregisterFatBinary(void **handle)
{
    pthread_mutex_lock(&process.lock);
    ((module *)handle)->wrapper = NULL;
    pthread_mutex_unlock(&process.lock);
}

#define UNUSED __attribute__((unused))

void __cudaRegisterFatBinaryEnd(UNUSED void **handle)
{
}

char __cudaInitModule(UNUSED void **handle)
{
    return 1;
}

void __cudaRegisterFunction(void **handle, const char *stub, UNUSED char *device_function, const char *name,
                            UNUSED int thread_limit, UNUSED uint3 *thread, UNUSED uint3 *block,
                            UNUSED dim3 *block_size, UNUSED dim3 *grid_size, UNUSED int *warp_size)
{
    add_symbol(handle, stub, name);
}

void __cudaRegisterVar(void **handle, char *shadow, UNUSED char *device_address, const char *name,
                       UNUSED int is_external, UNUSED size_t size, UNUSED int is_constant,
                       UNUSED int is_global)
{
    add_symbol(handle, shadow, name);
}
