#include "tools/common/gpu/transfers.h"

#include "base/clock.h"
#include "cuda/runtime/runtime.h"
#include "tools/common/gpu/transfer_kernels.h"

#include <unistd.h>

#define WORD_BYTES sizeof(uint32_t)

struct timed_stream {
    cudaStream_t stream;
    cudaEvent_t start, stop;
};

struct buffer_pair {
    uint32_t *source, *target;
};

static struct gpu_resources {
    int device;
    size_t bytes;
    struct buffer_pair on_gpu, on_host; /* the second is made on first use */
    unsigned long long *wrong;
    struct timed_stream streams[2];
} gpus[SHMCCL_MAX_GPU_RANKS];

/*
 * The number of the current run. Each stream starts with a delay kernel that waits for the next number, so
 * the time to enqueue the copies is not measured.
 */
static volatile uint32_t *released;

shmccl_status transfers_add_rank(int rank, int device, size_t bytes)
{
    struct gpu_resources *gpu = &gpus[rank];
    *gpu = (struct gpu_resources){.device = device, .bytes = bytes};
    CUDA_TRY(cudaSetDevice(device));
    CUDA_TRY(transfer_load_kernels());
    CUDA_TRY(cudaMalloc((void **)&gpu->on_gpu.source, bytes));
    CUDA_TRY(cudaMalloc((void **)&gpu->on_gpu.target, bytes));
    CUDA_TRY(cudaMalloc((void **)&gpu->wrong, sizeof *gpu->wrong));
    for (struct timed_stream *timed = gpu->streams; timed < gpu->streams + LENGTH_OF(gpu->streams); timed++) {
        CUDA_TRY(cudaStreamCreateWithFlags(&timed->stream, cudaStreamNonBlocking));
        CUDA_TRY(cudaEventCreate(&timed->start));
        CUDA_TRY(cudaEventCreate(&timed->stop));
    }
    if (released)
        return SHMCCL_OK;
    CUDA_TRY(cudaHostAlloc((void **)&released, WORD_BYTES, cudaHostAllocPortable | cudaHostAllocMapped));
    /*
     * The number also seeds the data. Start it at the pid, so that an earlier process's data does not verify.
     */
    *released = (uint32_t)getpid() << 16;
    return SHMCCL_OK;
}

shmccl_status transfers_set_peer_access(int rank, int peer, bool is_enabled)
{
    CUDA_TRY(cudaSetDevice(gpus[rank].device));
    if (is_enabled)
        return CUDA_CHECK(cudaDeviceEnablePeerAccess(gpus[peer].device, 0));
    return CUDA_CHECK(cudaDeviceDisablePeerAccess(gpus[peer].device));
}

static struct buffer_pair *buffers_at(struct transfer_end location)
{
    return location.is_host ? &gpus[location.rank].on_host : &gpus[location.rank].on_gpu;
}

static shmccl_status pin(struct gpu_resources *gpu)
{
    size_t bytes = smaller(gpu->bytes, MOST_HOST_TRANSFER_BYTES);
    unsigned flags = cudaHostAllocPortable | cudaHostAllocMapped;
    if (gpu->on_host.source)
        return SHMCCL_OK;
    CUDA_TRY(cudaSetDevice(gpu->device));
    CUDA_TRY(cudaHostAlloc((void **)&gpu->on_host.source, bytes, flags));
    return CUDA_CHECK(cudaHostAlloc((void **)&gpu->on_host.target, bytes, flags));
}

static shmccl_status prepare(const struct timed_transfer *transfer, size_t words, uint32_t seed)
{
    struct gpu_resources *gpu = &gpus[transfer->from.rank];
    if (transfer->from.is_host || transfer->to.is_host || transfer->via_host)
        TRY(pin(gpu));
    if (transfer->from.is_host) {
        for (size_t index = 0; index < words; index++)
            gpu->on_host.source[index] = transfer_word(seed, index);
        return SHMCCL_OK;
    }
    CUDA_TRY(cudaSetDevice(gpu->device));
    CUDA_TRY(transfer_launch_fill(gpu->on_gpu.source, words, seed, gpu->streams->stream));
    return CUDA_CHECK(cudaStreamSynchronize(gpu->streams->stream));
}

static shmccl_status verify(struct timed_transfer *transfer, size_t words, uint32_t seed)
{
    struct gpu_resources *gpu = &gpus[transfer->to.rank];
    transfer->wrong_words = 0;
    if (transfer->to.is_host) {
        for (size_t index = 0; index < words; index++)
            transfer->wrong_words += gpu->on_host.target[index] != transfer_word(seed, index);
        return SHMCCL_OK;
    }
    cudaStream_t stream = gpu->streams->stream;
    CUDA_TRY(cudaSetDevice(gpu->device));
    CUDA_TRY(cudaMemsetAsync(gpu->wrong, 0, sizeof *gpu->wrong, stream));
    CUDA_TRY(transfer_launch_check(gpu->on_gpu.target, words, seed, gpu->wrong, stream));
    CUDA_TRY(cudaMemcpyAsync(&transfer->wrong_words, gpu->wrong, sizeof *gpu->wrong, cudaMemcpyDeviceToHost,
                             stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

static shmccl_status move(const struct timed_transfer *transfer, size_t offset, size_t bytes,
                          cudaStream_t stream)
{
    char *source = (char *)buffers_at(transfer->from)->source + offset;
    char *target = (char *)buffers_at(transfer->to)->target + offset;
    int from = gpus[transfer->from.rank].device;
    int to = gpus[transfer->to.rank].device;
    if (transfer->by_kernel)
        return CUDA_CHECK(
            transfer_launch_copy((uint32_t *)target, (uint32_t *)source, bytes / WORD_BYTES, stream));
    if (from != to)
        return CUDA_CHECK(cudaMemcpyPeerAsync(target, to, source, from, bytes, stream));
    if (!transfer->via_host)
        return CUDA_CHECK(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream));
    void *staging = gpus[transfer->from.rank].on_host.target;
    for (size_t done = 0; done < bytes; done += MOST_HOST_TRANSFER_BYTES) {
        size_t chunk_bytes = smaller(bytes - done, MOST_HOST_TRANSFER_BYTES);
        CUDA_TRY(cudaMemcpyAsync(staging, source + done, chunk_bytes, cudaMemcpyDeviceToHost, stream));
        CUDA_TRY(cudaMemcpyAsync(target + done, staging, chunk_bytes, cudaMemcpyHostToDevice, stream));
    }
    return SHMCCL_OK;
}

/* If a rank issues two transfers, they are adjacent in the list, and the second takes its second stream. */
static const struct timed_stream *stream_of(const struct timed_transfer *transfers, int index)
{
    int issuer = transfers[index].issuer;
    return &gpus[issuer].streams[index > 0 && transfers[index - 1].issuer == issuer];
}

static shmccl_status enqueue(struct timed_transfer *transfer, const struct timed_stream *timed,
                             size_t copy_bytes, int copies)
{
    CUDA_TRY(cudaSetDevice(gpus[transfer->issuer].device));
    CUDA_TRY(transfer_launch_delay(released, *released + 1, timed->stream));
    CUDA_TRY(cudaEventRecord(timed->start, timed->stream));
    double start = clock_now();
    for (int copy = 0; copy < copies; copy++)
        TRY(move(transfer, copy * copy_bytes, copy_bytes, timed->stream));
    transfer->enqueue_seconds = clock_now() - start;
    return CUDA_CHECK(cudaEventRecord(timed->stop, timed->stream));
}

shmccl_status transfers_run(struct timed_transfer *transfers, int count, size_t copy_bytes, int copies)
{
    size_t words = copy_bytes * copies / WORD_BYTES;
    uint32_t seed = *released + 1;
    for (int index = 0; index < count; index++)
        TRY(prepare(&transfers[index], words, seed));
    for (int index = 0; index < count; index++)
        TRY(enqueue(&transfers[index], stream_of(transfers, index), copy_bytes, copies));
    *released = seed;
    for (int index = 0; index < count; index++) {
        const struct timed_stream *timed = stream_of(transfers, index);
        float milliseconds;
        CUDA_TRY(cudaEventSynchronize(timed->stop));
        CUDA_TRY(cudaEventElapsedTime(&milliseconds, timed->start, timed->stop));
        transfers[index].seconds = milliseconds * 1e-3;
    }
    for (int index = 0; index < count; index++)
        TRY(verify(&transfers[index], words, seed));
    return SHMCCL_OK;
}
