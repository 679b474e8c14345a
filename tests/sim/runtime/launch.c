/* Launching kernels, and asking about them. A kernel's handle is the address of its host stub. */
#include "runtime/call.h"
#include "runtime/kernel.h"
#include "runtime/nvcc_calls.h"
#include "runtime/properties.h"
#include "runtime/submit.h"

#include <limits.h>

typedef struct {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t handle;
} configuration;

enum {
    MAX_NESTED_LAUNCHES = 8 /* a launch's arguments may launch kernels themselves */
};

static _Thread_local configuration pushed[MAX_NESTED_LAUNCHES];
static _Thread_local int pushed_count;

static bool is_within(dim3 size, unsigned width, unsigned height, unsigned depth)
{
    return size.x && size.y && size.z && size.x <= width && size.y <= height && size.z <= depth;
}

static cudaError_t check(const loaded_kernel *kernel, configuration wanted, void **arguments)
{
    if (!is_within(wanted.grid, INT_MAX, MAX_GRID_HEIGHT, MAX_GRID_HEIGHT) ||
        !is_within(wanted.block, MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK, MAX_BLOCK_DEPTH))
        return cudaErrorInvalidConfiguration;
    unsigned threads = wanted.block.x * wanted.block.y * wanted.block.z;
    if (threads > MAX_THREADS_PER_BLOCK)
        return cudaErrorInvalidConfiguration;
    bool is_valid = threads <= kernel->info->max_threads &&
                    wanted.shared_bytes <= *kernel->max_dynamic_shared_bytes &&
                    (arguments || kernel->info->parameter_count == 0);
    return is_valid ? cudaSuccess : cudaErrorInvalidValue;
}

static cudaError_t launch(const void *stub, configuration wanted, void **arguments)
{
    loaded_kernel kernel;
    stream *target;
    cudaError_t error = module_load_kernel(stub, &kernel);
    if (!error)
        error = check(&kernel, wanted, arguments);
    if (!error)
        error = stream_use(wanted.handle, &target);
    if (error)
        return error;
    if (target->gpu != current_gpu())
        return cudaErrorInvalidResourceHandle;
    operation *work = kernel_create(&kernel, wanted.grid, wanted.block, wanted.shared_bytes, arguments);
    return process.box.blocking_launches ? stream_submit_and_wait(target, work) : stream_submit(target, work);
}

static cudaError_t get_attributes(struct cudaFuncAttributes *attributes, const void *stub)
{
    loaded_kernel kernel;
    cudaError_t error = attributes ? module_load_kernel(stub, &kernel) : cudaErrorInvalidValue;
    if (error)
        return error;
    *attributes = (struct cudaFuncAttributes){
        .sharedSizeBytes = kernel.info->shared_bytes,
        .localSizeBytes = kernel.info->local_bytes,
        .maxThreadsPerBlock = (int)kernel.info->max_threads,
        .ptxVersion = (int)kernel.info->target,
        .binaryVersion = (int)process.box.compute_capability,
        .maxDynamicSharedSizeBytes = (int)*kernel.max_dynamic_shared_bytes,
        .preferredShmemCarveout = cudaSharedmemCarveoutDefault,
    };
    return cudaSuccess;
}

static cudaError_t set_attribute(const void *stub, enum cudaFuncAttribute attribute, int value)
{
    loaded_kernel kernel;
    cudaError_t error = module_load_kernel(stub, &kernel);
    if (error || attribute == cudaFuncAttributePreferredSharedMemoryCarveout)
        return error;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0 ||
        value + kernel.info->shared_bytes > SHARED_BYTES_ON_REQUEST)
        return cudaErrorInvalidValue;
    *kernel.max_dynamic_shared_bytes = value;
    return cudaSuccess;
}

/* Registers do not count: only ptxas knows how many a kernel uses. */
static cudaError_t get_occupancy(int *blocks, const void *stub, int threads, size_t shared_bytes)
{
    loaded_kernel kernel;
    cudaError_t error = threads > 0 ? module_load_kernel(stub, &kernel) : cudaErrorInvalidValue;
    if (error)
        return error;
    size_t count = threads <= (int)kernel.info->max_threads ? MAX_THREADS_PER_MULTIPROCESSOR / threads : 0;
    shared_bytes += kernel.info->shared_bytes;
    if (shared_bytes && count > SHARED_BYTES_PER_MULTIPROCESSOR / shared_bytes)
        count = SHARED_BYTES_PER_MULTIPROCESSOR / shared_bytes;
    return SET_OUTPUT(blocks,
                      count < MAX_BLOCKS_PER_MULTIPROCESSOR ? (int)count : MAX_BLOCKS_PER_MULTIPROCESSOR);
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t handle)
{
    return CALL(launch(stub, (configuration){grid, block, shared_bytes, handle}, arguments));
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *stub)
{
    return CALL(get_attributes(attributes, stub));
}

cudaError_t cudaFuncSetAttribute(const void *stub, enum cudaFuncAttribute attribute, int value)
{
    return CALL(set_attribute(stub, attribute, value));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int threads,
                                                          size_t shared_bytes)
{
    return CALL(get_occupancy(blocks, stub, threads, shared_bytes));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
                                                                   size_t shared_bytes, unsigned flags)
{
    return CALL(flags > cudaOccupancyDisableCachingOverride
                    ? cudaErrorInvalidValue
                    : get_occupancy(blocks, stub, threads, shared_bytes));
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t handle)
{
    if (pushed_count == MAX_NESTED_LAUNCHES)
        return call_note_error(violation(cudaErrorNotSupported, "launches are nested too deeply"));
    pushed[pushed_count++] = (configuration){grid, block, shared_bytes, handle};
    return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void *handle)
{
    if (pushed_count == 0)
        return call_note_error(cudaErrorMissingConfiguration);
    const configuration *top = &pushed[--pushed_count];
    *grid = top->grid;
    *block = top->block;
    *shared_bytes = top->shared_bytes;
    *(cudaStream_t *)handle = top->handle;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(void **kernel, const void *stub)
{
    return SET_OUTPUT(kernel, (void *)stub);
}

cudaError_t __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                               cudaStream_t handle)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, handle);
}
