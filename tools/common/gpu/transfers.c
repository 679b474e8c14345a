#include "tools/common/gpu/transfers.h"

#include "base/clock.h"
#include "cuda/runtime/runtime.h"
#include "tools/common/gpu/transfer_kernels.h"

#include <unistd.h>

#define WORD_BYTES sizeof(uint32_t)

struct track {
    cudaStream_t stream;
    cudaEvent_t start, stop;
};

struct store {
    uint32_t *source, *target;
};

static struct station {
    int device;
    size_t bytes;
    struct store on_gpu, on_host; /* the second is made on first use */
    unsigned long long *wrong;
    struct track tracks[2];
} stations[SHMCCL_MAX_GPU_RANKS];

/* Counts the runs. Streams are held until it does, so that enqueueing is no part of their time. */
static volatile uint32_t *released;

shmccl_status rig_add(int rank, int device, size_t bytes)
{
    struct station *station = &stations[rank];
    *station = (struct station){.device = device, .bytes = bytes};
    CUDA_TRY(cudaSetDevice(device));
    CUDA_TRY(rig_load_kernels());
    CUDA_TRY(cudaMalloc((void **)&station->on_gpu.source, bytes));
    CUDA_TRY(cudaMalloc((void **)&station->on_gpu.target, bytes));
    CUDA_TRY(cudaMalloc((void **)&station->wrong, sizeof *station->wrong));
    for (struct track *track = station->tracks; track < station->tracks + LENGTH_OF(station->tracks);
         track++) {
        CUDA_TRY(cudaStreamCreateWithFlags(&track->stream, cudaStreamNonBlocking));
        CUDA_TRY(cudaEventCreate(&track->start));
        CUDA_TRY(cudaEventCreate(&track->stop));
    }
    if (released)
        return SHMCCL_OK;
    CUDA_TRY(cudaHostAlloc((void **)&released, WORD_BYTES, cudaHostAllocPortable | cudaHostAllocMapped));
    /* What an earlier process left in GPU memory must not pass for this one's data. */
    *released = (uint32_t)getpid() << 16;
    return SHMCCL_OK;
}

shmccl_status rig_set_access(int rank, int peer, bool is_enabled)
{
    CUDA_TRY(cudaSetDevice(stations[rank].device));
    if (is_enabled)
        return CUDA_CHECK(cudaDeviceEnablePeerAccess(stations[peer].device, 0));
    return CUDA_CHECK(cudaDeviceDisablePeerAccess(stations[peer].device));
}

static struct store *store_at(struct end end)
{
    return end.is_host ? &stations[end.rank].on_host : &stations[end.rank].on_gpu;
}

static shmccl_status pin(struct station *station)
{
    size_t bytes = smaller(station->bytes, RIG_HOST_BYTES);
    unsigned flags = cudaHostAllocPortable | cudaHostAllocMapped;
    if (station->on_host.source)
        return SHMCCL_OK;
    CUDA_TRY(cudaSetDevice(station->device));
    CUDA_TRY(cudaHostAlloc((void **)&station->on_host.source, bytes, flags));
    return CUDA_CHECK(cudaHostAlloc((void **)&station->on_host.target, bytes, flags));
}

static shmccl_status prepare(const struct flow *flow, size_t words, uint32_t seed)
{
    struct station *station = &stations[flow->from.rank];
    if (flow->from.is_host || flow->to.is_host || flow->via_host)
        TRY(pin(station));
    if (flow->from.is_host) {
        for (size_t index = 0; index < words; index++)
            station->on_host.source[index] = rig_word(seed, index);
        return SHMCCL_OK;
    }
    CUDA_TRY(cudaSetDevice(station->device));
    CUDA_TRY(rig_launch_fill(station->on_gpu.source, words, seed, station->tracks->stream));
    return CUDA_CHECK(cudaStreamSynchronize(station->tracks->stream));
}

static shmccl_status verify(struct flow *flow, size_t words, uint32_t seed)
{
    struct station *station = &stations[flow->to.rank];
    flow->wrong_words = 0;
    if (flow->to.is_host) {
        for (size_t index = 0; index < words; index++)
            flow->wrong_words += station->on_host.target[index] != rig_word(seed, index);
        return SHMCCL_OK;
    }
    cudaStream_t stream = station->tracks->stream;
    CUDA_TRY(cudaSetDevice(station->device));
    CUDA_TRY(cudaMemsetAsync(station->wrong, 0, sizeof *station->wrong, stream));
    CUDA_TRY(rig_launch_check(station->on_gpu.target, words, seed, station->wrong, stream));
    CUDA_TRY(cudaMemcpyAsync(&flow->wrong_words, station->wrong, sizeof *station->wrong,
                             cudaMemcpyDeviceToHost, stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

static shmccl_status move(const struct flow *flow, size_t offset, size_t bytes, cudaStream_t stream)
{
    char *source = (char *)store_at(flow->from)->source + offset;
    char *target = (char *)store_at(flow->to)->target + offset;
    int from = stations[flow->from.rank].device;
    int to = stations[flow->to.rank].device;
    if (flow->by_kernel)
        return CUDA_CHECK(
            rig_launch_copy((uint32_t *)target, (uint32_t *)source, bytes / WORD_BYTES, stream));
    if (from != to)
        return CUDA_CHECK(cudaMemcpyPeerAsync(target, to, source, from, bytes, stream));
    if (!flow->via_host)
        return CUDA_CHECK(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream));
    void *staging = stations[flow->from.rank].on_host.target;
    for (size_t done = 0; done < bytes; done += RIG_HOST_BYTES) {
        size_t part = smaller(bytes - done, RIG_HOST_BYTES);
        CUDA_TRY(cudaMemcpyAsync(staging, source + done, part, cudaMemcpyDeviceToHost, stream));
        CUDA_TRY(cudaMemcpyAsync(target + done, staging, part, cudaMemcpyHostToDevice, stream));
    }
    return SHMCCL_OK;
}

/* An actor's second flow follows its first in the list. */
static const struct track *track_of(const struct flow *flows, int index)
{
    int actor = flows[index].actor;
    return &stations[actor].tracks[index > 0 && flows[index - 1].actor == actor];
}

static shmccl_status enqueue(struct flow *flow, const struct track *track, size_t piece_bytes, int pieces)
{
    CUDA_TRY(cudaSetDevice(stations[flow->actor].device));
    CUDA_TRY(rig_launch_hold(released, *released + 1, track->stream));
    CUDA_TRY(cudaEventRecord(track->start, track->stream));
    double start = clock_now();
    for (int piece = 0; piece < pieces; piece++)
        TRY(move(flow, piece * piece_bytes, piece_bytes, track->stream));
    flow->enqueue_seconds = clock_now() - start;
    return CUDA_CHECK(cudaEventRecord(track->stop, track->stream));
}

shmccl_status rig_run(struct flow *flows, int count, size_t piece_bytes, int pieces)
{
    size_t words = piece_bytes * pieces / WORD_BYTES;
    uint32_t seed = *released + 1;
    for (int index = 0; index < count; index++)
        TRY(prepare(&flows[index], words, seed));
    for (int index = 0; index < count; index++)
        TRY(enqueue(&flows[index], track_of(flows, index), piece_bytes, pieces));
    *released = seed;
    for (int index = 0; index < count; index++) {
        const struct track *track = track_of(flows, index);
        float milliseconds;
        CUDA_TRY(cudaEventSynchronize(track->stop));
        CUDA_TRY(cudaEventElapsedTime(&milliseconds, track->start, track->stop));
        flows[index].seconds = milliseconds * 1e-3;
    }
    for (int index = 0; index < count; index++)
        TRY(verify(&flows[index], words, seed));
    return SHMCCL_OK;
}
