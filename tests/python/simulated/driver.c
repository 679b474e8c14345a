/*
 * What PyTorch asks of CUDA beyond the simulated runtime. This is preloaded in front of that runtime, and
 * has the driver's soname. No call here moves data or orders work.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

enum {
    SUCCESS = 0,
    NOT_SUPPORTED = 801,
    SYMBOL_NOT_FOUND = 1
};

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active);
int cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                     unsigned long long flags, int *status);
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count);

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active)
{
    (void)device;
    *flags = 0;
    *is_active = 1;
    return SUCCESS;
}

/* PyTorch's table of driver functions begins with this one, and PyTorch does without if it is missing. */
int cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                     unsigned long long flags, int *status)
{
    if (strcmp(symbol, "cuDeviceGet") == 0) {
        *function = NULL;
        *status = SYMBOL_NOT_FOUND;
        return SUCCESS;
    }
    __typeof__(cudaGetDriverEntryPointByVersion) *next;
    *(void **)&next = dlsym(RTLD_NEXT, __func__);
    return next(symbol, function, version, flags, status);
}

/* PyTorch asks only in order to warn of an empty graph. */
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count)
{
    (void)graph;
    *count = 1;
    return nodes ? NOT_SUPPORTED : SUCCESS;
}

/* These read no argument, so they declare none. */
#define REFUSED(name)         \
    int name(void);           \
    int name(void)            \
    {                         \
        return NOT_SUPPORTED; \
    }
REFUSED(cudaProfilerStart)
REFUSED(cudaProfilerStop)
/* vLLM's kernels link to these, and could not be loaded without them. */
REFUSED(cuGetProcAddress_v2)
REFUSED(cuPointerGetAttribute)
REFUSED(cuTensorMapEncodeTiled)
