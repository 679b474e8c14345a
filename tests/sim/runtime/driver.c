/* The few driver functions that a program can get through the runtime: above all, stream waits and writes.
 * Their results are CUresults, which have the runtime's numbers, and they leave the last error alone. */
#include "runtime/call.h"
#include "runtime/peer.h"
#include "runtime/submit.h"
#include "runtime/virtual_memory.h"

#include <cuda.h>
#include <inttypes.h>
#include <string.h>

#define DRIVER_CALL(name, body) ((CUresult)NAMED_CALL(name, body))

enum {
    MAX_BATCH = 255,
    STREAM_OPERATIONS_VERSION = 11070
};

typedef struct {
    bool is_wait;
    unsigned width, flags;
    uint64_t address, value;
} word_access;

typedef struct {
    unsigned count, done;
    bool has_blocked;
    word_access accesses[];
} batch;

static bool is_satisfied(const word_access *wait, uint64_t found)
{
    const wait_behaviour behaviour = process.box.stream_waits;
    unsigned unused_bits = behaviour == WAITS_LOW_WORD ? 32 : 64 - 8 * wait->width;
    if (behaviour == WAITS_NEVER_BLOCK)
        return true;
    switch (wait->flags) {
    case CU_STREAM_WAIT_VALUE_GEQ:
        return behaviour == WAITS_UNSIGNED ? found >= wait->value
                                           : (int64_t)((found - wait->value) << unused_bits) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
        return (found ^ wait->value) << unused_bits == 0;
    case CU_STREAM_WAIT_VALUE_AND:
        return (found & wait->value) << unused_bits != 0;
    default:
        return ~(found | wait->value) << unused_bits != 0;
    }
}

static void *word_of(int gpu, const word_access *access, const region *target)
{
    return region_backing_for(target, gpu) +
           (region_bytes(target, access->address, access->width) - target->bytes);
}

static step_result wait_for_word(int gpu, const word_access *wait, const region *target, link_behaviour link,
                                 bool is_peer)
{
    run_gpu *counts = &process.run->gpus[gpu];
    void *word = word_of(gpu, wait, target);
    uint64_t found = wait->width == 8 ? *(_Atomic uint64_t *)word : *(_Atomic uint32_t *)word;
    if (link.reads_ones)
        found = wait->width == 8 ? UINT64_MAX : UINT32_MAX;
    bool passes = is_satisfied(wait, found);
    if (is_peer || target->kind & REGIONS_ON_HOST) {
        _Atomic uint64_t *bytes_read = is_peer ? &counts->peer_bytes_read : &counts->bytes_down;
        *(passes ? bytes_read : &counts->bytes_polled) += wait->width;
    }
    return passes ? STEP_PROGRESSED : STEP_WAITING;
}

static step_result write_word(int gpu, const word_access *write, const region *target, link_behaviour link,
                              bool is_peer)
{
    run_gpu *counts = &process.run->gpus[gpu];
    void *word = word_of(gpu, write, target);
    if (is_peer || target->kind & REGIONS_ON_HOST)
        *(is_peer ? &counts->peer_bytes_written : &counts->bytes_up) += write->width;
    static uint64_t writes;
    if (process.box.stream_write_limit && ++writes > process.box.stream_write_limit)
        return STEP_PROGRESSED;
    if (link.drops_writes || link.corrupts_writes)
        link_write(link, word, (const char *)&write->value, write->width);
    else if (write->width == 8)
        *(_Atomic uint64_t *)word = write->value;
    else
        *(_Atomic uint32_t *)word = (uint32_t)write->value;
    return STEP_PROGRESSED;
}

/* Each step does one access, so that other operations can interleave with a batch. */
static step_result step(operation *work)
{
    batch *self = operation_payload(work);
    const word_access *access = &self->accesses[self->done];
    const region *target = region_for_operation(access->address, work->sequence);
    if (!target || target->is_inaccessible)
        return operation_fail(work, cudaErrorIllegalAddress,
                              "a stream wait or write at %#" PRIx64 " ran when that memory was not there",
                              access->address);
    bool is_peer = is_on_other_gpu(work->gpu, target);
    link_behaviour link = link_behaviour_at(work->gpu, is_peer ? target->gpu : work->gpu, access->address);
    if (link.hangs || (self->has_blocked && process.box.stream_waits == WAITS_STUCK))
        return STEP_WAITING;
    self->has_blocked = (access->is_wait ? wait_for_word : write_word)(work->gpu, access, target, link,
                                                                       is_peer) == STEP_WAITING;
    if (self->has_blocked)
        return STEP_WAITING;
    process.run->gpus[work->gpu].stream_operations++;
    return ++self->done == self->count ? STEP_DONE : STEP_PROGRESSED;
}

static const operation_type batch_type = {.label = "stream operations", .step = step};

static cudaError_t check(const word_access *access, int gpu)
{
    if (access->is_wait && access->flags & CU_STREAM_WAIT_VALUE_FLUSH)
        return cudaErrorNotSupported;
    const region *target = region_at((void *)access->address);
    bool is_valid = access->flags <= (access->is_wait ? CU_STREAM_WAIT_VALUE_NOR : 0) && target &&
                    target->kind != REGION_MANAGED && !why_unreachable(gpu, target) &&
                    access->address % access->width == 0 &&
                    region_holds(target, access->address, access->width);
    return is_valid ? cudaSuccess : cudaErrorInvalidValue;
}

static cudaError_t submit(cudaStream_t handle, const word_access *accesses, unsigned count)
{
    stream *target;
    cudaError_t error = stream_use(handle, &target);
    for (unsigned i = 0; i < count && !error; i++)
        error = check(&accesses[i], target->gpu);
    if (error || count == 0)
        return error;
    operation *work = operation_create(&batch_type, target->gpu, sizeof(batch) + count * sizeof *accesses);
    batch *self = operation_payload(work);
    self->count = count;
    memcpy(self->accesses, accesses, count * sizeof *accesses);
    return stream_submit(target, work);
}

static cudaError_t submit_batch(cudaStream_t handle, unsigned count, const CUstreamBatchMemOpParams *items,
                                unsigned flags)
{
    if (flags || count > MAX_BATCH || !items)
        return cudaErrorInvalidValue;
    word_access accesses[MAX_BATCH];
    unsigned used = 0;
    for (unsigned i = 0; i < count; i++) {
        const CUstreamBatchMemOpType type = items[i].operation;
        bool is_wait = type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WAIT_VALUE_64;
        bool is_wide = type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64;
        /* A write has the same fields as a wait. */
        const struct CUstreamMemOpWaitValueParams_st *item = &items[i].waitValue;
        if (is_wait || is_wide || type == CU_STREAM_MEM_OP_WRITE_VALUE_32)
            accesses[used++] = (word_access){is_wait, is_wide ? 8 : 4, item->flags, item->address,
                                             is_wide ? item->value64 : item->value};
        else if (type != CU_STREAM_MEM_OP_BARRIER)
            return type == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES ? cudaErrorNotSupported
                                                                : cudaErrorInvalidValue;
    }
    return submit(handle, accesses, used);
}

static CUresult wait_32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    return DRIVER_CALL("cuStreamWaitValue32",
                       submit(handle, &(word_access){true, 4, flags, address, value}, 1));
}

static CUresult wait_64(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    return DRIVER_CALL("cuStreamWaitValue64",
                       submit(handle, &(word_access){true, 8, flags, address, value}, 1));
}

static CUresult write_32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    return DRIVER_CALL("cuStreamWriteValue32",
                       submit(handle, &(word_access){false, 4, flags, address, value}, 1));
}

static CUresult write_64(CUstream handle, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    return DRIVER_CALL("cuStreamWriteValue64",
                       submit(handle, &(word_access){false, 8, flags, address, value}, 1));
}

static CUresult run_batch(CUstream handle, unsigned count, CUstreamBatchMemOpParams *items, unsigned flags)
{
    return DRIVER_CALL("cuStreamBatchMemOp", submit_batch(handle, count, items, flags));
}

/* Version 1 of the stream operations fails unless an option of the kernel module enables it. */
static CUresult refuse_version_1(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

static cudaError_t get_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    const region *self = region_at((void *)address);
    if (!self)
        return (cudaError_t)CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = self->base;
    if (size)
        *size = self->size;
    return cudaSuccess;
}

static CUresult get_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    return DRIVER_CALL("cuMemGetAddressRange", get_range(base, size, address));
}

static CUresult get_error_string(CUresult error, const char **text)
{
    return (CUresult)SET_OUTPUT(text, cudaGetErrorString((cudaError_t)error));
}

/* Each GPU has one context. The handle is opaque, so any address serves. */
static CUcontext context_of(int gpu)
{
    static char contexts[8 * sizeof(gpu_set)];
    return (CUcontext)&contexts[gpu];
}

/* A thread has a context once it has set a device. */
static CUresult get_context(CUcontext *context)
{
    return DRIVER_CALL("cuCtxGetCurrent",
                       SET_OUTPUT(context, has_set_device ? context_of(current_gpu()) : NULL));
}

static CUresult get_stream_context(CUstream handle, CUcontext *context)
{
    stream *self;
    return DRIVER_CALL("cuStreamGetCtx", stream_find(handle, &self)
                                             ? cudaErrorInvalidResourceHandle
                                             : SET_OUTPUT(context, context_of(self->gpu)));
}

static cudaError_t drop_context(CUcontext context)
{
    if (context)
        return violation(cudaErrorNotSupported, "cuCtxSetCurrent is simulated for NULL only");
    current_device = 0;
    has_set_device = false;
    return cudaSuccess;
}

static CUresult set_context(CUcontext context)
{
    return DRIVER_CALL("cuCtxSetCurrent", drop_context(context));
}

static cudaError_t look_up(const char *symbol, void **function, unsigned version, unsigned long long flags,
                           enum cudaDriverEntryPointQueryResult *status)
{
    static const struct {
        const char *name;
        void *function;
        bool is_stream_operation;
    } functions[] = {
        {"cuStreamWaitValue32", wait_32, true},        {"cuStreamWaitValue64", wait_64, true},
        {"cuStreamWriteValue32", write_32, true},      {"cuStreamWriteValue64", write_64, true},
        {"cuStreamBatchMemOp", run_batch, true},       {"cuMemGetAddressRange", get_address_range, false},
        {"cuGetErrorString", get_error_string, false}, {"cuCtxGetCurrent", get_context, false},
        {"cuCtxSetCurrent", set_context, false},       {"cuStreamGetCtx", get_stream_context, false},
    };
    if (!symbol || !function || version > process.box.driver_version ||
        flags > cudaEnablePerThreadDefaultStream)
        return cudaErrorInvalidValue;
    if (flags == cudaEnablePerThreadDefaultStream)
        return violation(cudaErrorNotSupported, "%s for per-thread default streams is not simulated", symbol);
    const size_t count = sizeof functions / sizeof *functions;
    size_t i = 0;
    while (i < count && strcmp(symbol, functions[i].name) != 0)
        i++;
    *function = virtual_memory_function(symbol);
    if (i == count && !*function)
        violation(cudaSuccess, "the driver function %s is not simulated", symbol);
    else if (i < count && !functions[i].is_stream_operation)
        *function = functions[i].function;
    else if (i < count && process.box.stream_operations)
        *function = version < STREAM_OPERATIONS_VERSION ? (void *)refuse_version_1 : functions[i].function;
    if (status)
        *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    return CALL(look_up(symbol, function, version, flags, status));
}
#endif

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status)
{
    return CALL(look_up(symbol, function, CUDART_VERSION, flags, status));
}
