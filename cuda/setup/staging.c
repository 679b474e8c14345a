/* The pinned shared memory through which GPUs without P2P talk, and in which all counters live. */
#include "base/clock.h"
#include "cuda/runtime/context.h"
#include "plan/tuning.h"
#include "topo/numa.h"

#include <string.h>

#define KERNEL_PIECE_BYTES (64 * KIB)
#define KERNEL_LEAST_PIECE_BYTES (8 * KIB)

/* A copy costs a few runtime calls whatever its size, so the copy engines' frames and pieces are larger. */
#define COPY_SCALE 32
#define COPY_LEAST_PIECE_BYTES (512 * KIB)
#define COPY_WORTHWHILE_PIECE_BYTES (128 * KIB)
#define COPY_ROUND_COUNT 4

#define SHRINK_FACTOR 4
#define PIN_ATTEMPTS 3
#define PIN_PAUSE_SECONDS 0.01

/* As a P2P flag this is far from the counters' first values. */
#define UNWRITTEN_FLAG_BYTE 0x55

_Static_assert(LL_ROW_WORDS * sizeof(uint32_t) >= GPU_LL_BYTES, "a row holds a tiny call");

void pinned_close(struct pinned *pinned)
{
    if (pinned->is_registered)
        cudaHostUnregister(pinned->host);
    region_unmap(pinned->host);
    *pinned = (struct pinned){0};
}

/* Pinned pages cannot move, so no rank may go on to register the region until all have placed their share. */
static shmccl_status place_share(struct team *team, char *shares, size_t share_bytes, int node)
{
    if (node >= 0 && numa_move_to_node(shares + team->rank * share_bytes, share_bytes, node) == SHMCCL_OK)
        log_write(&team->logger, LOG_INFO, "slots moved to NUMA node %d", node);
    else if (node >= 0)
        log_write(&team->logger, LOG_INFO, "slots stay where they are: %s", shmccl_last_error());
    return bootstrap_all_gather(team, ATTACH_ACTIVITY, NULL, 0, NULL);
}

/* The driver may pin too few of the pages that it has to fault in itself, and then reports an invalid value.
 */
static shmccl_status pin(struct pinned *pinned, bool *is_scarce)
{
    size_t page_bytes = region_round(1);
    for (size_t offset = 0; offset < pinned->extent.bytes; offset += page_bytes)
        (void)*(volatile char *)(pinned->host + offset);
    cudaError_t error;
    for (int attempt = 1;; attempt++) {
        error = cudaHostRegister(pinned->host, pinned->extent.bytes,
                                 cudaHostRegisterPortable | cudaHostRegisterMapped);
        if (error == cudaSuccess || error == cudaErrorMemoryAllocation || attempt == PIN_ATTEMPTS)
            break;
        clock_sleep(PIN_PAUSE_SECONDS);
    }
    *is_scarce = error == cudaErrorMemoryAllocation;
    if (*is_scarce)
        return error_set(
            SHMCCL_ERR_CUDA,
            "cudaHostRegister cannot pin even %s of shared memory (free pinned memory elsewhere, "
            "or raise ulimit -l)",
            phrase_bytes(pinned->extent.bytes).text);
    TRY(cuda_status(error, "cudaHostRegister"));
    pinned->is_registered = true;
    return CUDA_CHECK(cudaHostGetDevicePointer((void **)&pinned->device, pinned->host, 0));
}

/* Collective. The ranks take turns, since processes that pin the same pages at once make each other fail. */
static shmccl_status pin_in_turns(struct team *team, struct pinned *pinned, struct phrase *fault,
                                  bool *is_scarce)
{
    bool scarcities[GPU_RANKS];
    *fault = (struct phrase){""};
    *is_scarce = false;
    for (int rank = 0; rank < team->size && !fault->text[0]; rank++)
        TRY(fault_agree(team, rank == team->rank ? pin(pinned, is_scarce) : SHMCCL_OK, fault));
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, is_scarce, sizeof *is_scarce, scarcities));
    *is_scarce = memchr(scarcities, true, team->size) != NULL;
    return SHMCCL_OK;
}

/* Collective. The units are split evenly among the ranks, and each rank's share goes to its NUMA node. */
static shmccl_status map_region(struct gpu *gpu, const struct region_request *request, size_t *units)
{
    struct team *team = gpu->team;
    struct pinned *pinned = &gpu->staging.pinned;
    TRY(team_reserve(team, ATTACH_ACTIVITY, request, &pinned->extent, units));
    TRY(region_map_apart(team->file, pinned->extent, (void **)&pinned->host));
    return place_share(team, pinned->host + request->fixed, *units * request->unit / team->size,
                       gpu->topology.nodes[team->rank]);
}

/* Collective. */
static shmccl_status give_back_region(struct gpu *gpu)
{
    monitor_remove(&gpu->team->monitor, &gpu->watcher);
    pinned_close(&gpu->staging.pinned);
    gpu->staging.lane.start = NULL;
    TRY(bootstrap_all_gather(gpu->team, ATTACH_ACTIVITY, NULL, 0, NULL));
    team_unreserve(gpu->team);
    return SHMCCL_OK;
}

/* Collective. Makes the region smaller where pinned memory is scarce. */
static shmccl_status pin_region(struct gpu *gpu, struct region_request request, size_t *units,
                                struct phrase *fault)
{
    struct pinned *pinned = &gpu->staging.pinned;
    for (;;) {
        bool is_scarce;
        TRY(map_region(gpu, &request, units));
        TRY(pin_in_turns(gpu->team, pinned, fault, &is_scarce));
        if (!fault->text[0])
            return SHMCCL_OK;
        if (!is_scarce || *units == request.least_units)
            return give_back_region(gpu);
        if (gpu->team->rank == 0)
            log_write(&gpu->team->logger, LOG_INFO, "%s could not be pinned; trying less",
                      phrase_bytes(pinned->extent.bytes).text);
        TRY(give_back_region(gpu));
        request.most_units = *units / SHRINK_FACTOR;
    }
}

static struct capacity capacity_of(const struct settings *settings, struct capacity capacity)
{
    if (settings->piece)
        capacity.piece = capacity.least_piece = settings->piece;
    return capacity;
}

/* A reducer's frame has one slot where the copy engines' has one for each rank. */
static size_t reducer_scale(int size)
{
    return divide_up(COPY_SCALE, size);
}

/* How many frames of the kernel's size a rank has for each round in flight. */
static size_t frames_per_rank(const struct gpu *gpu)
{
    return gpu->fabric.is_staged ? CHANNEL_COUNT
                                 : 2 * CHANNEL_COUNT + COPY_SCALE + reducer_scale(gpu->team->size);
}

static void lay_out(struct gpu *gpu, size_t units)
{
    size_t frame_bytes = units * LEAST_FRAME_BYTES((size_t)gpu->team->size);
    const struct team *team = gpu->team;
    struct staging *staging = &gpu->staging;
    staging->lane.start = staging->pinned.host;
    staging->kernel = capacity_of(&team->settings, (struct capacity){.frame_bytes = frame_bytes,
                                                                     .piece = KERNEL_PIECE_BYTES,
                                                                     .least_piece = KERNEL_LEAST_PIECE_BYTES,
                                                                     .channel_count = CHANNEL_COUNT,
                                                                     .round_count = 1});
    staging->copy = capacity_of(&team->settings, (struct capacity){.frame_bytes = frame_bytes * COPY_SCALE,
                                                                   .piece = KERNEL_PIECE_BYTES * COPY_SCALE,
                                                                   .least_piece = COPY_LEAST_PIECE_BYTES,
                                                                   .channel_count = 1,
                                                                   .round_count = COPY_ROUND_COUNT});
    staging->reducer_frame_bytes = frame_bytes * reducer_scale(team->size);
    staging->rank_bytes = frame_bytes * FRAME_COUNT * frames_per_rank(gpu);
}

static void find_device_addresses(struct gpu *gpu)
{
    const struct team *team = gpu->team;
    const struct staging *staging = &gpu->staging;
    char *device = staging->pinned.device;
    gpu->self.lane = staging->lane;
    gpu->self.lane.start = device;
    gpu->self.ll_words = device + staging->ll_offset;
    gpu->self.frame_bytes = staging->kernel.frame_bytes;
    struct kernel_route *mapped = &gpu->routes[ROUTE_MAPPED];
    mapped->is_shared = true;
    for (int rank = 0; rank < team->size; rank++) {
        mapped->from[rank] = device + staging->outbox_offset + rank * staging->rank_bytes;
        mapped->to[rank] = device + staging->outbox_offset + team->rank * staging->rank_bytes;
    }
}

void staging_warn_of_shortage(struct gpu *gpu)
{
    const struct team *team = gpu->team;
    size_t piece = gpu->staging.copy.frame_bytes / team->size;
    gpu->fabric.is_short_of_memory = !team->settings.piece && piece < COPY_WORTHWHILE_PIECE_BYTES;
    if (gpu->fabric.is_short_of_memory && team->rank == 0)
        log_write(
            &team->logger, LOG_WARN,
            "only %s of shared memory could be pinned for %d GPUs, so large messages will be slow without "
            "P2P. "
            "It is limited by SHMCCL_MEMORY, by a share of the free space in /dev/shm (in Docker, raise "
            "--shm-size), and by the driver",
            phrase_bytes(gpu->staging.pinned.extent.bytes).text, team->size);
}

static struct region_request plan_region(struct gpu *gpu)
{
    const struct team *team = gpu->team;
    struct staging *staging = &gpu->staging;
    staging->lane = (struct lane){.header_bytes = LINE_BYTES, .counter_count = STREAM_COUNTER_COUNT};
    staging->ll_offset = region_round(team->size * lane_rank_bytes(staging->lane));
    staging->board_offset = staging->ll_offset + team->size * LL_RANK_BYTES;
    staging->outbox_offset = region_round(staging->board_offset + sendrecv_board_bytes(team->size));

    /* A kernel's frame has a piece for each rank. A large piece that was asked for is the copy engines'. */
    size_t piece = team->settings.piece ? smaller(team->settings.piece, 64 * MIB) : KERNEL_PIECE_BYTES;
    piece = larger(piece, tuning_largest_piece(team->settings.tuning, false));
    piece = larger(smaller(piece, KERNEL_PIECE_BYTES), piece / COPY_SCALE);
    size_t frame_unit = LEAST_FRAME_BYTES((size_t)team->size);
    return (struct region_request){
        .fixed = staging->outbox_offset,
        .unit = frame_unit * FRAME_COUNT * frames_per_rank(gpu) * team->size,
        .least_units = 1,
        .most_units = divide_up(piece * team->size, frame_unit),
    };
}

shmccl_status staging_open_pinned(struct gpu *gpu, struct phrase *fault)
{
    size_t units;
    TRY(pin_region(gpu, plan_region(gpu), &units, fault));
    if (fault->text[0])
        return SHMCCL_OK;
    lay_out(gpu, units);
    find_device_addresses(gpu);
    return SHMCCL_OK;
}

shmccl_status staging_open_unpinned(struct gpu *gpu)
{
    size_t units;
    if (gpu->staging.pinned.host)
        TRY(give_back_region(gpu));
    struct region_request request = plan_region(gpu);
    TRY(map_region(gpu, &request, &units));
    lay_out(gpu, units);
    monitor_add(&gpu->team->monitor, &gpu->watcher);
    return SHMCCL_OK;
}

static void reset_shared_words(struct gpu *gpu)
{
    const struct staging *staging = &gpu->staging;
    int rank = gpu->team->rank;
    for (int place = 0; place < 2; place++)
        atomic_store(&lane_header(staging->lane, rank, place)->sequence, 0);
    for (int counter = 0; counter < STREAM_COUNTER_COUNT; counter++)
        if (counter != STREAM_HOLDS_IMPORTS)
            atomic_store(lane_counter(staging->lane, rank, counter),
                         counter >= STREAM_POSTED ? FIRST_BASE : 0);
    uint64_t *words = (uint64_t *)(staging->pinned.host + staging->ll_offset + rank * LL_RANK_BYTES);
    for (size_t word = 0; word < LL_RANK_BYTES / sizeof *words; word++)
        words[word] = (uint64_t)(LL_FIRST_COUNT - 1) << 32;
    gpu->arrivals = 0;
}

static shmccl_status reset_channels(struct gpu *gpu)
{
    cudaStream_t stream = gpu->copier.streams[COPY_COMPUTE];
    struct kernel_state state = {.ll_count = LL_FIRST_COUNT};
    gpu->copier.channel = (struct channel){.base = FIRST_BASE};
    for (int channel = 0; channel < CHANNEL_COUNT; channel++)
        state.channels[channel] = gpu->gated_channels[channel] = gpu->copier.channel;
    CUDA_TRY(cudaMemcpyAsync(gpu->self.state, &state, sizeof state, cudaMemcpyHostToDevice, stream));
    if (gpu->peers.slab)
        CUDA_TRY(
            cudaMemsetAsync(gpu->peers.slab, UNWRITTEN_FLAG_BYTE, slab_flags_bytes(gpu->team->size), stream));
    return CUDA_CHECK(cudaStreamSynchronize(stream));
}

shmccl_status staging_reset(struct gpu *gpu)
{
    struct team *team = gpu->team;
    /* No monitor may take a header from before for one from after. */
    monitor_remove(&team->monitor, &gpu->watcher);
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, NULL, 0, NULL));
    reset_shared_words(gpu);
    TRY(reset_channels(gpu));
    watch_open(&gpu->watch, team, LANE_STREAM, gpu->staging.lane, gpu->staging.pinned.extent.offset);
    monitor_add(&team->monitor, &gpu->watcher);
    /* No counter may be read before its owner has set it. */
    return bootstrap_all_gather(team, ATTACH_ACTIVITY, NULL, 0, NULL);
}
