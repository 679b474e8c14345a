/*
 * A program for NCCL, built with either header and library. It prints what the header compiled into it, and
 * then the library's version and a sum over all GPUs.
 */
#include <nccl.h>

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_GPUS 16
#define SHOW(value) printf("%s %ld\n", #value, (long)(value))

static void require(int result)
{
    if (result != 0)
        exit(EXIT_FAILURE);
}

static void show_header(void)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    SHOW(sizeof(ncclUniqueId));
    SHOW(sizeof(ncclRedOp_t));
    SHOW(config.magic);
    SHOW(config.blocking);
    SHOW(offsetof(ncclConfig_t, blocking));
    SHOW(offsetof(ncclConfig_t, splitShare));
    SHOW(NCCL_VERSION(2, 8, 4));
    SHOW(NCCL_VERSION(2, 9, 4));
    SHOW(ncclUnhandledCudaError);
    SHOW(ncclSystemError);
    SHOW(ncclInternalError);
    SHOW(ncclInvalidArgument);
    SHOW(ncclInvalidUsage);
    SHOW(ncclRemoteError);
    SHOW(ncclNumOps);
    SHOW(ncclNumTypes);
    SHOW(((ncclSimInfo_t)NCCL_SIM_INFO_INITIALIZER).magic);
    SHOW(ncclMaxRedOp);
}

int main(void)
{
    int version;
    int size;
    ncclComm_t comms[MOST_GPUS];
    int *numbers[MOST_GPUS];
    show_header();
    require(pncclGetVersion(&version));
    require(cudaGetDeviceCount(&size));
    require(size < 1 || size > MOST_GPUS);
    require(ncclCommInitAll(comms, size, NULL));
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
    /* As programs do that were built for a later version, but also run on an older one. */
    if (version >= NCCL_VERSION(2, 27, 0))
        require(ncclCommWindowDeregister(comms[0], NULL));
#endif
    require(ncclGroupStart());
    for (int rank = 0; rank < size; rank++) {
        require(cudaSetDevice(rank));
        require(cudaMallocManaged((void **)&numbers[rank], sizeof(int), cudaMemAttachGlobal));
        *numbers[rank] = rank + 1;
        require(ncclAllReduce(numbers[rank], numbers[rank], 1, ncclInt, ncclSum, comms[rank], NULL));
    }
    require(ncclGroupEnd());
    for (int rank = 0; rank < size; rank++)
        require(ncclCommDestroy(comms[rank]));
    printf("version %d, sum %d\n", version, *numbers[0]);
    return EXIT_SUCCESS;
}
