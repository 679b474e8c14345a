/* Block b serves channel b of every way, and so deals only with the peers' block b. Thread w watches way w.
 */
#include "cuda/device/sendrecv.h"
#include "cuda/device/transfer.cuh"

static_assert(MOST_WAYS <= WARP_THREADS, "the smallest block has a thread for each way");
static_assert(sizeof(kernel_exchange) <= 4096, "every GPU takes the arguments");

static __device__ void copy_in_block(const way_copy &copy)
{
    TileComb comb = {threadIdx.x * PACK_BYTES, blockDim.x * PACK_BYTES, copy.bytes};
    for (; comb.first < comb.end; comb.first += TILE_PACKS * comb.stride) {
        Pack packs[TILE_PACKS] = {};
        comb.padded(!copy.is_to_slot).load(copy.from, packs);
        comb.padded(copy.is_to_slot).store(copy.to, packs);
    }
}

/* For a move that is ready by the counters. False if the communicator has failed. */
static __device__ bool await_p2p_data(const kernel_exchange &exchange, const way_cursor &cursor)
{
    return !cursor.way.flags || cursor.way.end == WAY_SENDER || cursor.move.bytes == 0 ||
           await_flag(exchange.self, cursor.way.flags, walk_data_need(&cursor.walk, &cursor.move, 0).target,
                      UINT64_MAX);
}

static __device__ void release_move(way_cursor &cursor)
{
    uint64_t progress = way_pass(&cursor);
    fence_release();
    if (cursor.way.flags && cursor.way.end == WAY_SENDER)
        store_relaxed(flag_of_block(cursor.way.flags), progress);
    store_relaxed(&cursor.way.mine[blockIdx.x].progress, progress);
}

/* Makes the move of every way that is ready. `cursor` is NULL for a thread without one. False if none was. */
static __device__ bool take_turn(const kernel_exchange &exchange, way_cursor *cursor)
{
    __shared__ way_copy copies[MOST_WAYS];
    bool is_ready = cursor && way_is_ready(cursor) && await_p2p_data(exchange, *cursor);
    if (cursor)
        copies[threadIdx.x] = is_ready ? way_describe_move(cursor, exchange.frame_bytes) : way_copy{};
    if (!__syncthreads_or(is_ready))
        return false;
    for (int way = 0; way < exchange.way_count; way++)
        copy_in_block(way_copy(copies[way]));
    __syncthreads();
    if (is_ready)
        release_move(*cursor);
    return true;
}

/* Gives thread 0 the stop word: as it was at the start, or when the block stopped waiting. */
static __device__ uint64_t run_exchange(const kernel_exchange &exchange)
{
    uint64_t stop = threadIdx.x == 0 ? load_stop(exchange.self) : STOP_NONE;
    __shared__ way_cursor cursors[MOST_WAYS];
    way_cursor *cursor = static_cast<int>(threadIdx.x) < exchange.way_count ? &cursors[threadIdx.x] : nullptr;
    if (cursor)
        way_open(cursor, &exchange.ways[threadIdx.x], exchange.scripts,
                 exchange.long_list ? exchange.long_list : exchange.page.cargoes, blockIdx.x,
                 exchange.begins);
    Spin spin(exchange.self);
    uint32_t looks = 0;
    while (__syncthreads_or(cursor && !way_is_done(cursor))) {
        if (take_turn(exchange, cursor)) {
            spin = Spin(exchange.self);
            continue;
        }
        bool has_patience = exchange.patience == ENDLESS_PATIENCE || looks++ < exchange.patience;
        if (__syncthreads_and(has_patience && (threadIdx.x > 0 || spin.goes_on())))
            continue;
        stop = threadIdx.x == 0 ? load_stop(exchange.self) : STOP_NONE;
        break;
    }
    if (cursor)
        way_close(cursor);
    return stop;
}

/* With limited patience the host follows the exchange, and it is the host that holds the streams. */
static __global__ void __launch_bounds__(MOST_THREADS)
    shmccl_exchange(const __grid_constant__ kernel_exchange exchange)
{
    if ((has_given_up(exchange.self) || run_exchange(exchange) != STOP_NONE) && threadIdx.x == 0)
        give_up(exchange.self, exchange.patience == ENDLESS_PATIENCE);
}

static __global__ void shmccl_page(const __grid_constant__ cargo_page page, cargo_page *target)
{
    target->cargoes[threadIdx.x] = page.cargoes[threadIdx.x];
}

cudaError_t exchange_kernels_load(void)
{
    cudaFuncAttributes attributes;
    cudaError_t error = cudaFuncGetAttributes(&attributes, shmccl_exchange);
    return error ? error : cudaFuncGetAttributes(&attributes, shmccl_page);
}

cudaError_t kernel_launch_exchange(const kernel_exchange *exchange, cudaStream_t stream)
{
    void *arguments[] = {const_cast<kernel_exchange *>(exchange)};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_exchange), exchange->channel_count,
                            threads_for(exchange->largest_move), arguments, 0, stream);
}

cudaError_t kernel_launch_page(const cargo_page *page, cargo_page *target, cudaStream_t stream)
{
    void *arguments[] = {const_cast<cargo_page *>(page), &target};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_page), 1, PAGE_CARGOES, arguments, 0,
                            stream);
}
