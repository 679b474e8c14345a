/* The names of errors come from the toolkit's header; the common ones also have a description. */
#include <cuda_runtime_api.h>

const char *cudaGetErrorName(cudaError_t error)
{
    switch (error) {
#define CUDA_ERROR(name) \
    case name:           \
        return #name;
#include "cuda_errors.inc"
#undef CUDA_ERROR
    default:
        return "unrecognized error code";
    }
}

const char *cudaGetErrorString(cudaError_t error)
{
    static const struct {
        cudaError_t error;
        const char *text;
    } descriptions[] = {
        {cudaSuccess, "no error"},
        {cudaErrorInvalidValue, "invalid argument"},
        {cudaErrorMemoryAllocation, "out of memory"},
        {cudaErrorInitializationError, "initialization error"},
        {cudaErrorInsufficientDriver, "the CUDA driver is too old for the CUDA runtime"},
        {cudaErrorNoDevice, "no CUDA device was found"},
        {cudaErrorInvalidDevice, "invalid device ordinal"},
        {cudaErrorDeviceUninitialized, "invalid device context"},
        {cudaErrorPeerAccessUnsupported, "these two devices have no peer access"},
        {cudaErrorInvalidResourceHandle, "invalid resource handle"},
        {cudaErrorNotReady, "device not ready"},
        {cudaErrorIllegalAddress, "illegal memory access"},
        {cudaErrorLaunchTimeout, "the launch timed out"},
        {cudaErrorMisalignedAddress, "misaligned address"},
        {cudaErrorLaunchFailure, "unspecified launch failure"},
        {cudaErrorNotSupported, "operation not supported"},
    };
    for (size_t i = 0; i < sizeof descriptions / sizeof *descriptions; i++)
        if (descriptions[i].error == error)
            return descriptions[i].text;
    return cudaGetErrorName(error);
}
