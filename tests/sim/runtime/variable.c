/* The host's access to __device__ and __constant__ variables. */
#include "runtime/call.h"
#include "runtime/copy.h"
#include "runtime/module.h"

static cudaError_t find_part(const void *shadow, size_t offset, size_t size, char **address)
{
    size_t whole;
    cudaError_t error = module_find_variable(shadow, address, &whole);
    if (error)
        return error;
    *address += offset;
    return offset <= whole && size <= whole - offset ? cudaSuccess : cudaErrorInvalidValue;
}

static cudaError_t store(const void *shadow, const void *source, size_t size, size_t offset,
                         enum cudaMemcpyKind kind, cudaStream_t handle, copy_form form)
{
    char *address;
    cudaError_t error = find_part(shadow, offset, size, &address);
    return error ? error : copy_memory(address, source, size, kind, handle, form);
}

static cudaError_t load(void *destination, const void *shadow, size_t size, size_t offset,
                        enum cudaMemcpyKind kind, cudaStream_t handle, copy_form form)
{
    char *address;
    cudaError_t error = find_part(shadow, offset, size, &address);
    return error ? error : copy_memory(destination, address, size, kind, handle, form);
}

static cudaError_t get_address(void **result, const void *shadow)
{
    char *address;
    cudaError_t error = find_part(shadow, 0, 0, &address);
    return error ? error : SET_OUTPUT(result, address);
}

cudaError_t cudaMemcpyToSymbol(const void *shadow, const void *source, size_t size, size_t offset,
                               enum cudaMemcpyKind kind)
{
    return CALL(store(shadow, source, size, offset, kind, NULL, COPY_SYNCHRONOUS));
}

cudaError_t cudaMemcpyToSymbolAsync(const void *shadow, const void *source, size_t size, size_t offset,
                                    enum cudaMemcpyKind kind, cudaStream_t handle)
{
    return CALL(store(shadow, source, size, offset, kind, handle, COPY_ASYNCHRONOUS));
}

cudaError_t cudaMemcpyFromSymbol(void *destination, const void *shadow, size_t size, size_t offset,
                                 enum cudaMemcpyKind kind)
{
    return CALL(load(destination, shadow, size, offset, kind, NULL, COPY_SYNCHRONOUS));
}

cudaError_t cudaMemcpyFromSymbolAsync(void *destination, const void *shadow, size_t size, size_t offset,
                                      enum cudaMemcpyKind kind, cudaStream_t handle)
{
    return CALL(load(destination, shadow, size, offset, kind, handle, COPY_ASYNCHRONOUS));
}

cudaError_t cudaGetSymbolAddress(void **address, const void *shadow)
{
    return CALL(get_address(address, shadow));
}
