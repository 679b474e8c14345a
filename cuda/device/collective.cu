/* The kernels of collectives, and how each is launched. */
#include "cuda/device/ll.cuh"
#include "cuda/device/moves.cuh"

static_assert(sizeof(kernel_walk) <= 4096, "every GPU takes the arguments");

/* These give false, at least for thread 0, if the communicator has failed. */

template <Form form> static __device__ __forceinline__ bool run_call(const kernel_walk &call)
{
    const kernel_header &header = call.header;
    uint64_t sequence = header.self.state->sequence + 1;
    if (header.begins && threadIdx.x == 0) {
        publish_factor(header, sequence);
        if (blockIdx.x == 0)
            publish_header(header, sequence);
    }
    if (!run_walk<form>(call, sequence))
        return false;
    if (!header.ends)
        return true;
    /* The second warp matches the headers while the first is in its last fence. */
    bool matches = blockIdx.x == 0 && threadIdx.x / WARP_THREADS == 1;
    if (!__syncthreads_and(!matches || match_headers(header, sequence)))
        return false;
    if (threadIdx.x == 0)
        end_block(header.self, sequence);
    return true;
}

static __device__ bool run_header(const kernel_header &header)
{
    uint64_t sequence = header.self.state->sequence + 1;
    if (header.begins && threadIdx.x == 0) {
        publish_factor(header, sequence);
        publish_header(header, sequence);
    }
    if (!header.ends)
        return true;
    if (!match_headers(header, sequence))
        return false;
    if (threadIdx.x == 0)
        end_block(header.self, sequence);
    return true;
}

static __device__ bool run_pace(const kernel_pace &pace)
{
    const kernel_rank &self = pace.self;
    uint64_t base = self.state->paced_base;
    int peer = threadIdx.x;
    if (peer == self.rank && pace.signal)
        store_release(lane_counter(self.lane, peer, STREAM_PACED), base + pace.signal);
    uint64_t seen = base;
    bool is_well = peer >= self.size || await_counter(self, lane_counter(self.lane, peer, STREAM_PACED),
                                                      base + pace.targets[peer], seen);
    if (!__syncthreads_and(is_well))
        return false;
    if (peer == 0 && pace.advances)
        self.state->paced_base = base + CALL_POSITIONS;
    return true;
}

/* Each block takes a share of every part. Coded parts are not cut, and `share` is then the longest. */
template <Form form>
static __device__ __forceinline__ void run_local(const kernel_local &local, uint32_t share)
{
    __shared__ Transfer transfer;
    int index = threadIdx.x;
    if (index < local.part_count) {
        const auto &whole = local.parts[index];
        uint32_t start = form == CODED ? 0 : min(blockIdx.x * share, whole.bytes);
        Part &part = transfer.parts[index];
        part.source = whole.source + start;
        part.is_from_slot = whole.is_from_slot;
        part.output = whole.output ? whole.output + start : nullptr;
        part.slots[0] = whole.slot + start;
        part.slot_count = whole.slot != nullptr;
        part.bytes = min(share, whole.bytes - start);
        if (form != LEAN && local.arithmetic.reduces && local.arithmetic.op == OP_SCALED_SUM)
            part.scale.bits = read_factor(local.self, whole.rank, local.self.state->sequence + 1);
        if (form == CODED) {
            seed_part(part, {local.arithmetic.format, local.arithmetic.dtype}, local.self.state->sequence + 1,
                      whole.rank, whole.offset);
            part.source_spill_shift = whole.source_spill - whole.source;
            part.slot_spill_shift = whole.slot ? whole.slot_spill - whole.slot : 0;
        }
        begin_part<form == LEAN>(part);
    }
    if (index == 0) {
        transfer.part_count = local.part_count;
        transfer.longest = share;
        transfer.arithmetic = local.arithmetic;
    }
    __syncthreads();
    run_transfer<form>(transfer, blockIdx.x, gridDim.x);
    if (form != LEAN)
        return;
    __syncthreads();
    if (index < local.part_count)
        end_part<form == LEAN>(transfer.parts[index]);
}

/* transfer.cuh explains the forms. LL calls are never coded. */
#define DEFINE_KERNELS(suffix, form)                                                                       \
    static __global__ void FORM_BOUNDS(form) shmccl_walk##suffix(const __grid_constant__ kernel_walk call) \
    {                                                                                                      \
        if ((has_given_up(call.header.self) || !run_call<form>(call)) && threadIdx.x == 0)                 \
            give_up(call.header.self, call.header.holds);                                                  \
    }                                                                                                      \
    static __global__ void FORM_BOUNDS(form)                                                               \
        shmccl_local##suffix(const __grid_constant__ kernel_local local, uint32_t share)                   \
    {                                                                                                      \
        run_local<form>(local, share);                                                                     \
    }
#define DEFINE_LL_KERNEL(suffix, form)                                                                 \
    static __global__ void FORM_BOUNDS(form) shmccl_ll##suffix(const __grid_constant__ kernel_ll call) \
    {                                                                                                  \
        if ((has_given_up(call.header.self) || !run_ll<(form) == LEAN>(call)) && threadIdx.x == 0)     \
            give_up(call.header.self, call.header.holds);                                              \
    }

DEFINE_KERNELS(, GENERAL)
DEFINE_KERNELS(_lean, LEAN)
DEFINE_KERNELS(_coded, CODED)
DEFINE_LL_KERNEL(, GENERAL)
DEFINE_LL_KERNEL(_lean, LEAN)

static __global__ void shmccl_header(const __grid_constant__ kernel_header header)
{
    if ((has_given_up(header.self) || !run_header(header)) && threadIdx.x == 0)
        give_up(header.self, header.holds);
}

/* It holds no stream, since the kernel that ends its call does. */
static __global__ void shmccl_pace(const __grid_constant__ kernel_pace pace)
{
    if ((has_given_up(pace.self) || !run_pace(pace)) && threadIdx.x == 0)
        give_up(pace.self, false);
}

static __global__ void shmccl_store(uint64_t *counter, uint64_t value)
{
    store_release(counter, value);
}

/* A load's address depends on the one before, though no counter ever has the value that would change it. */
static __global__ void shmccl_echo(uint64_t *to, uint64_t *from, uint32_t repeats)
{
    uint64_t value = 0;
    for (; repeats > 0; repeats--)
        value = load_relaxed(value == UINT64_MAX ? to : from);
    store_relaxed(to, value);
}

/* ---- Launches ---- */

struct Shape {
    uint64_t blocks;
    uint64_t threads;
    size_t shared_bytes = 0;
};

template <typename... Arguments>
static cudaError_t launch(void (*kernel)(Arguments...), Shape shape, cudaStream_t stream,
                          const Arguments &...arguments)
{
    void *addresses[] = {const_cast<Arguments *>(&arguments)...};
    return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), shape.blocks, shape.threads, addresses,
                            shape.shared_bytes, stream);
}

template <typename... Kernels> static cudaError_t load(Kernels... kernels)
{
    cudaFuncAttributes attributes;
    for (const void *kernel : {reinterpret_cast<const void *>(kernels)...})
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
    return cudaSuccess;
}

cudaError_t kernels_load(void)
{
    return load(shmccl_walk, shmccl_walk_lean, shmccl_ll, shmccl_ll_lean, shmccl_local, shmccl_local_lean,
                shmccl_walk_coded, shmccl_local_coded, shmccl_header, shmccl_pace, shmccl_store, shmccl_echo);
}

static bool is_aligned(const char *address)
{
    return reinterpret_cast<uintptr_t>(address) % PACK_BYTES == 0;
}

static cudaError_t launch_walk(const kernel_walk &call, cudaStream_t stream)
{
    bool is_coded = call.chunking.coding.format != FORMAT_EXACT;
    bool is_lean = !is_coded && is_lean_arithmetic(call.header.reduces, call.header.dtype, call.header.op) &&
                   is_aligned(call.input) && is_aligned(call.output);
    for (int shard = 0; shard < call.schedule.size; shard++)
        for (const span &each : {call.inputs[shard], call.outputs[shard]})
            is_lean = is_lean && (each.bytes == 0 || each.offset % PACK_BYTES == 0);
    uint64_t bytes = call.first < call.last ? smaller(call.chunking.chunk, call.chunking.longest) : 0;
    uint32_t threads = larger(2 * WARP_THREADS, threads_for(bytes, is_lean ? 1 : TILE_PACKS));
    return launch(is_coded  ? shmccl_walk_coded
                  : is_lean ? shmccl_walk_lean
                            : shmccl_walk,
                  {call.chunking.channel_count, threads}, stream, call);
}

static cudaError_t launch_ll(const kernel_ll &call, cudaStream_t stream)
{
    bool is_lean = is_lean_arithmetic(call.header.reduces, call.header.dtype, call.header.op);
    uint32_t threads = WARP_THREADS + round_up(divide_up(call.bytes, LL_THREAD_BYTES), WARP_THREADS);
    Shape shape = {divide_up(threads, MOST_THREADS), smaller(threads, MOST_THREADS)};
    shape.shared_bytes = shape.threads * call.header.self.size * LL_THREAD_BYTES;
    return launch(is_lean ? shmccl_ll_lean : shmccl_ll, shape, stream, call);
}

cudaError_t kernel_launch_call(const kernel_call *call, cudaStream_t stream)
{
    if (call->body == BODY_NONE)
        return launch(shmccl_header, {1, WARP_THREADS}, stream, call->header);
    return call->body == BODY_LL ? launch_ll(call->ll, stream) : launch_walk(call->walk, stream);
}

cudaError_t kernel_launch_local(const kernel_local *local, cudaStream_t stream)
{
    const arithmetic how = local->arithmetic;
    bool is_coded = how.format != FORMAT_EXACT;
    bool is_lean = !is_coded && is_lean_arithmetic(how.reduces, how.dtype, how.op);
    uint64_t longest = 0;
    for (int index = 0; index < local->part_count; index++) {
        longest = larger(longest, local->parts[index].bytes);
        is_lean = is_lean && is_aligned(local->parts[index].source) && is_aligned(local->parts[index].output);
    }
    uint32_t packs = is_lean ? larger(1, LEAN_PACKS / local->part_count) : TILE_PACKS;
    uint32_t blocks =
        smaller(CHANNEL_COUNT, larger(1, divide_up(longest, MOST_THREADS * packs * PACK_BYTES)));
    uint32_t share = round_up(divide_up(longest, blocks), LINE_BYTES);
    return launch(is_coded  ? shmccl_local_coded
                  : is_lean ? shmccl_local_lean
                            : shmccl_local,
                  {blocks, threads_for(share, packs)}, stream, *local,
                  is_coded ? static_cast<uint32_t>(longest) : share);
}

cudaError_t kernel_launch_pace(const kernel_pace *pace, cudaStream_t stream)
{
    return launch(shmccl_pace, {1, WARP_THREADS}, stream, *pace);
}

cudaError_t kernel_launch_store(void *counter, uint64_t value, cudaStream_t stream)
{
    return launch(shmccl_store, {1, 1}, stream, static_cast<uint64_t *>(counter), value);
}

cudaError_t kernel_launch_echo(void *to, void *from, uint32_t repeats, cudaStream_t stream)
{
    return launch(shmccl_echo, {1, 1}, stream, static_cast<uint64_t *>(to), static_cast<uint64_t *>(from),
                  repeats);
}
