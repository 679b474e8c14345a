/* Block b serves channel b of every endpoint, with the peers' block b. Thread e polls endpoint e. */
#include "cuda/device/replays.cuh"
#include "cuda/device/sendrecv.h"
#include "cuda/device/transfer.cuh"

static_assert(MOST_ENDPOINTS <= WARP_THREADS, "the smallest block has a thread for each endpoint");
static_assert(sizeof(kernel_sendrecv) <= 4096, "every GPU takes the arguments");

static __device__ void copy_in_block(const endpoint_copy &copy)
{
    TileAccess access = {threadIdx.x * PACK_BYTES, blockDim.x * PACK_BYTES, copy.bytes};
    for (; access.first < access.end; access.first += TILE_PACKS * access.stride) {
        Pack packs[TILE_PACKS] = {};
        access.padded(!copy.is_to_slot).load(copy.from, packs);
        access.padded(copy.is_to_slot).store(copy.to, packs);
    }
}

static __device__ void describe_coded(const endpoint_copy &copy, Part &part)
{
    part.source = copy.from;
    part.is_from_slot = !copy.is_to_slot;
    part.output = copy.is_to_slot ? nullptr : copy.to;
    part.slots[0] = copy.to;
    part.slot_count = copy.is_to_slot;
    part.bytes = copy.bytes;
    seed_part(part, copy.coding, 0, 0, 0);
}

/* For a move that is ready by the counters. False if the communicator has failed. */
static __device__ bool await_p2p_data(const kernel_sendrecv &sendrecv, const endpoint_cursor &cursor)
{
    return !cursor.endpoint.flags || cursor.endpoint.role == ROLE_SENDER || cursor.move.bytes == 0 ||
           await_flag(sendrecv.self, cursor.endpoint.flags, walk_wait(&cursor.walk, &cursor.move, 0).target,
                      UINT64_MAX);
}

static __device__ void release_move(endpoint_cursor &cursor)
{
    uint64_t progress = endpoint_pass(&cursor);
    fence_release();
    if (cursor.endpoint.flags && cursor.endpoint.role == ROLE_SENDER)
        store_relaxed(flag_of_block(cursor.endpoint.flags), progress);
    store_relaxed(&cursor.endpoint.mine[blockIdx.x].progress, progress);
}

/* Makes the move of each endpoint that is ready; false if none is. A spare thread's `cursor` is NULL. */
static __device__ bool take_turn(const kernel_sendrecv &sendrecv, endpoint_cursor *cursor)
{
    __shared__ endpoint_copy copies[MOST_ENDPOINTS];
    __shared__ Part coded_parts[MOST_ENDPOINTS];
    bool is_ready = cursor && endpoint_is_ready(cursor) && await_p2p_data(sendrecv, *cursor);
    if (cursor)
        copies[threadIdx.x] =
            is_ready ? endpoint_resolve_move(cursor, sendrecv.frame_bytes) : endpoint_copy{};
    if (cursor && copies[threadIdx.x].coding.format != FORMAT_EXACT)
        describe_coded(copies[threadIdx.x], coded_parts[threadIdx.x]);
    if (!__syncthreads_or(is_ready))
        return false;
    for (int endpoint = 0; endpoint < sendrecv.endpoint_count; endpoint++) {
        endpoint_copy copy = copies[endpoint];
        if (copy.coding.format == FORMAT_EXACT)
            copy_in_block(copy);
        else
            run_coded(&coded_parts[endpoint], 1, copy.bytes,
                      {copy.coding.dtype, 0, false, 1, copy.coding.format, false}, threadIdx.x, blockDim.x);
    }
    __syncthreads();
    if (is_ready)
        release_move(*cursor);
    return true;
}

static __device__ const descriptor *list_of(const kernel_sendrecv &sendrecv)
{
    return sendrecv.long_list ? sendrecv.long_list : sendrecv.page.descriptors;
}

static __device__ void count_messages(const kernel_sendrecv &sendrecv)
{
    for (int number = 0; number < sendrecv.endpoint_count; number++) {
        const endpoint &each = sendrecv.endpoints[number];
        for (int index = each.first; index < each.last; index++)
            count_replay(sendrecv.self,
                         message_count(each.role == ROLE_SENDER, list_of(sendrecv)[index].chunking.longest));
    }
}

/* Gives thread 0 the stop word as it is after the last move, whose sender a failure may have released. */
static __device__ uint64_t run_sendrecv(const kernel_sendrecv &sendrecv)
{
    __shared__ endpoint_cursor cursors[MOST_ENDPOINTS];
    endpoint_cursor *cursor =
        static_cast<int>(threadIdx.x) < sendrecv.endpoint_count ? &cursors[threadIdx.x] : nullptr;
    if (cursor)
        endpoint_open(cursor, &sendrecv.endpoints[threadIdx.x], sendrecv.schedules, list_of(sendrecv),
                      blockIdx.x, sendrecv.begins);
    if (sendrecv.is_counted && blockIdx.x == 0 && threadIdx.x == 0)
        count_messages(sendrecv);
    Spin spin(sendrecv.self);
    uint32_t polls = 0;
    while (__syncthreads_or(cursor && !endpoint_is_done(cursor))) {
        if (take_turn(sendrecv, cursor)) {
            spin = Spin(sendrecv.self);
            continue;
        }
        bool may_poll = sendrecv.poll_limit == ENDLESS_POLLS || polls++ < sendrecv.poll_limit;
        if (!__syncthreads_and(may_poll && (threadIdx.x > 0 || spin.goes_on())))
            break;
    }
    if (cursor)
        endpoint_close(cursor);
    return threadIdx.x == 0 ? load_stop(sendrecv.self) : STOP_NONE;
}

/* With a limit on its polls the host follows the batch, and it is the host that holds the streams. */
static __global__ void FORM_BOUNDS(GENERAL) shmccl_sendrecv(const __grid_constant__ kernel_sendrecv sendrecv)
{
    if ((has_given_up(sendrecv.self) || run_sendrecv(sendrecv) != STOP_NONE) && threadIdx.x == 0)
        give_up(sendrecv.self, sendrecv.poll_limit == ENDLESS_POLLS);
}

static __global__ void shmccl_page(const __grid_constant__ descriptor_page page, descriptor_page *target)
{
    target->descriptors[threadIdx.x] = page.descriptors[threadIdx.x];
}

cudaError_t sendrecv_kernels_load(void)
{
    cudaFuncAttributes attributes;
    cudaError_t error = cudaFuncGetAttributes(&attributes, shmccl_sendrecv);
    return error ? error : cudaFuncGetAttributes(&attributes, shmccl_page);
}

cudaError_t kernel_launch_sendrecv(const kernel_sendrecv *sendrecv, cudaStream_t stream)
{
    void *arguments[] = {const_cast<kernel_sendrecv *>(sendrecv)};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_sendrecv), sendrecv->channel_count,
                            threads_for(sendrecv->largest_move, TILE_PACKS), arguments, 0, stream);
}

cudaError_t kernel_launch_page(const descriptor_page *page, descriptor_page *target, cudaStream_t stream)
{
    void *arguments[] = {const_cast<descriptor_page *>(page), &target};
    return cudaLaunchKernel(reinterpret_cast<const void *>(shmccl_page), 1, PAGE_DESCRIPTORS, arguments, 0,
                            stream);
}
