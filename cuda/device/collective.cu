#include "cuda/device/ll.cuh"
#include "cuda/device/moves.cuh"

static_assert(sizeof(kernel_call) <= 4096, "every GPU takes the arguments");

static __device__ __noinline__ void transfer_in_block(const Transfer &transfer)
{
    run_transfer(transfer, threadIdx.x, blockDim.x);
}

static __device__ bool run_ll(const kernel_call &call, uint64_t sequence, Transfer &transfer)
{
    extern __shared__ uint4 staged[];
    uint64_t count = call.self.state->ll_count;
    if (!match_headers(call, sequence, fetch_words(call, count, reinterpret_cast<uint2 *>(staged))))
        return false;
    describe_ll(call, sequence, reinterpret_cast<const char *>(staged), transfer);
    __syncthreads();
    transfer_in_block(transfer);
    if (threadIdx.x == 0)
        call.self.state->ll_count = count + 1;
    return true;
}

static __device__ bool run_walk(const kernel_call &call, uint64_t sequence, Transfer &transfer)
{
    __shared__ Cursor cursor;
    int thread = threadIdx.x;
    if (thread == 0)
        begin_walk(call, cursor);
    for (;;) {
        __syncthreads();
        if (thread == 0 && cursor.must_signal)
            release_progress(call, cursor);
        if (!cursor.has_move)
            return true;
        if (thread == call.self.rank)
            describe_move(call, cursor.walk, cursor.move, transfer);
        bool is_well = thread >= call.self.size || await_peer(call, sequence, thread, cursor, transfer);
        if (!__syncthreads_and(is_well))
            return false;
        transfer_in_block(transfer);
        /* The next move is found while the stores drain, which the release has to wait for anyhow. */
        if (thread == 0)
            pass_move(call, cursor, transfer.operands);
    }
}

/* The last block to end advances the sequence, which by then every block has read. */
static __device__ void end_block(const kernel_call &call, uint64_t sequence)
{
    kernel_state *state = call.self.state;
    if (gridDim.x > 1 && atomicInc(&state->ended_blocks, gridDim.x - 1) != gridDim.x - 1)
        return;
    state->sequence = sequence;
    store_relaxed(lane_counter(call.self.lane, call.self.rank, COUNTER_FINISHED), sequence);
}

/* False, at least for thread 0, if the communicator has failed. */
static __device__ bool run_call(const kernel_call &call)
{
    __shared__ Transfer transfer;
    uint64_t sequence = call.self.state->sequence + 1;
    if (call.begins && call.body == BODY_LL)
        post_words(call, call.self.state->ll_count);
    if (call.begins && threadIdx.x == 0)
        publish_header(call, sequence);

    bool is_well = call.body != BODY_WALK || run_walk(call, sequence, transfer);
    if (!is_well || !call.ends)
        return is_well;
    if (call.body == BODY_LL)
        is_well = run_ll(call, sequence, transfer);
    else if (blockIdx.x == 0)
        is_well = match_headers(call, sequence, true);
    if (is_well && threadIdx.x == 0)
        end_block(call, sequence);
    return is_well;
}

static __global__ void __launch_bounds__(MOST_THREADS)
    shmccl_collective(const __grid_constant__ kernel_call call)
{
    if ((has_given_up(call.self) || !run_call(call)) && threadIdx.x == 0)
        give_up(call.self, call.holds);
}

static __global__ void __launch_bounds__(MOST_THREADS)
    shmccl_local(const __grid_constant__ kernel_local local)
{
    __shared__ Transfer transfer;
    uint32_t share = round_up(divide_up(local.bytes, gridDim.x), LINE_BYTES);
    uint32_t start = smaller(blockIdx.x * share, local.bytes);
    int index = threadIdx.x;
    if (index < local.source_count) {
        int rank = local.ranks[index];
        transfer.set_source(index, local.sources[index] + start, OPERAND_INPUT, rank);
        if (local.arithmetic.reduces && local.arithmetic.op == OP_SCALED_SUM)
            transfer.factors[rank].bits = read_factor(local.self, rank, local.self.state->sequence + 1);
    }
    if (index == 0) {
        transfer.set_output(local.target + start, local.source_count);
        transfer.bytes = smaller(share, local.bytes - start);
        transfer.arithmetic = local.arithmetic;
    }
    __syncthreads();
    transfer_in_block(transfer);
}

static __global__ void shmccl_store(uint64_t *counter, uint64_t value)
{
    store_release(counter, value);
}

static __global__ void shmccl_echo(uint64_t *to, uint64_t *from)
{
    store_relaxed(to, load_relaxed(from));
}

cudaError_t kernels_load(void)
{
    const void *kernels[] = {
        reinterpret_cast<const void *>(shmccl_collective), reinterpret_cast<const void *>(shmccl_local),
        reinterpret_cast<const void *>(shmccl_store), reinterpret_cast<const void *>(shmccl_echo)};
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
    return cudaSuccess;
}

cudaError_t kernel_launch_call(const kernel_call *call, cudaStream_t stream)
{
    uint32_t threads = WARP_THREADS;
    size_t staged = 0;
    if (call->body == BODY_WALK && call->first < call->last)
        threads = threads_for(smaller(call->chunking.chunk, call->chunking.longest));
    if (call->body == BODY_LL) {
        staged = (call->self.size - 1) * call->chunking.chunk;
        uint32_t fetchers = round_up(larger(1, staged / sizeof(uint2)), WARP_THREADS);
        threads = smaller(MOST_THREADS, WARP_THREADS + fetchers);
    }
    void *arguments[] = {const_cast<kernel_call *>(call)};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_collective), call->chunking.channel_count,
                            threads, arguments, staged, stream);
}

cudaError_t kernel_launch_local(const kernel_local *local, cudaStream_t stream)
{
    uint32_t blocks = smaller(CHANNEL_COUNT, divide_up(local->bytes, MOST_THREADS * TILE_PACKS * PACK_BYTES));
    void *arguments[] = {const_cast<kernel_local *>(local)};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_local), blocks, threads_for(local->bytes),
                            arguments, 0, stream);
}

cudaError_t kernel_launch_store(void *counter, uint64_t value, cudaStream_t stream)
{
    void *arguments[] = {&counter, &value};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_store), 1, 1, arguments, 0, stream);
}

cudaError_t kernel_launch_echo(void *to, void *from, cudaStream_t stream)
{
    void *arguments[] = {&to, &from};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_echo), 1, 1, arguments, 0, stream);
}
