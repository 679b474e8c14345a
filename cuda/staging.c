/* The pinned shared memory through which GPUs without P2P talk, and in which all counters live. */
#include "base/tuning.h"
#include "cuda/state.h"
#include "topo/place.h"

#define KERNEL_PIECE_BYTES (64 * KIB)
#define KERNEL_LEAST_PIECE_BYTES (8 * KIB)

/* A copy costs a few runtime calls whatever its size, so the copy engines' frames and pieces are larger. */
#define COPY_SCALE 32
#define COPY_LEAST_PIECE_BYTES (512 * KIB)
#define COPY_WORTHWHILE_PIECE_BYTES (128 * KIB)
#define COPY_ROUND_COUNT 4

#define SHRINK_FACTOR 4

_Static_assert(TINY_ROW_WORDS * sizeof(uint32_t) >= GPU_TINY_BYTES, "a row holds a tiny call");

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
    if (node >= 0 && place_on_node(shares + team->rank * share_bytes, share_bytes, node) == SHMCCL_OK)
        log_write(&team->logger, LOG_INFO, "slots moved to NUMA node %d", node);
    else if (node >= 0)
        log_write(&team->logger, LOG_INFO, "slots stay where they are: %s", shmccl_last_error());
    return team_exchange(team, ATTACH_ACTIVITY, NULL, 0, NULL);
}

static shmccl_status pin(struct pinned *pinned, bool *is_scarce)
{
    cudaError_t error = cudaHostRegister(pinned->host, pinned->extent.bytes,
                                         cudaHostRegisterPortable | cudaHostRegisterMapped);
    *is_scarce = error == cudaErrorMemoryAllocation;
    if (*is_scarce)
        return SHMCCL_OK;
    TRY(cuda_status(error, "cudaHostRegister"));
    pinned->is_registered = true;
    return CUDA_CHECK(cudaHostGetDevicePointer((void **)&pinned->device, pinned->host, 0));
}

/*
 * Collective. Reserves, maps and registers a region, and makes it smaller where pinned memory is scarce.
 * The units are split evenly among the ranks, and this rank's share goes to its NUMA `node`, unless that is
 * -1.
 */
static shmccl_status pinned_open(struct team *team, struct region_request request, int node,
                                 struct pinned *pinned, size_t *units)
{
    for (;;) {
        bool is_scarce = false;
        bool scarcities[GPU_RANKS];
        TRY(team_reserve(team, ATTACH_ACTIVITY, &request, &pinned->extent, units));
        TRY(region_map_apart(team->file, pinned->extent, (void **)&pinned->host));
        TRY(place_share(team, pinned->host + request.fixed, *units * request.unit / team->size, node));
        TRY(pin(pinned, &is_scarce));
        if (is_scarce && *units == request.least_units)
            return error_set(
                SHMCCL_ERR_CUDA,
                "cudaHostRegister cannot pin even %s of shared memory; free pinned memory elsewhere, "
                "or raise its limit (ulimit -l)",
                phrase_bytes(pinned->extent.bytes).text);
        TRY(team_exchange(team, ATTACH_ACTIVITY, &is_scarce, sizeof is_scarce, scarcities));
        for (int rank = 0; rank < team->size; rank++)
            is_scarce |= scarcities[rank];
        if (!is_scarce)
            return SHMCCL_OK;

        if (team->rank == 0)
            log_write(&team->logger, LOG_INFO, "%s could not be pinned; trying less",
                      phrase_bytes(pinned->extent.bytes).text);
        pinned_close(pinned);
        TRY(team_exchange(team, ATTACH_ACTIVITY, NULL, 0, NULL));
        team_unreserve(team);
        request.most_units = *units / SHRINK_FACTOR;
    }
}

static struct capacity capacity_of(const struct settings *settings, struct capacity capacity)
{
    if (settings->piece)
        capacity.piece = capacity.least_piece = settings->piece;
    return capacity;
}

static void set_first_values(const struct gpu *gpu)
{
    const struct staging *staging = &gpu->staging;
    int rank = gpu->team->rank;
    for (int counter = STREAM_POSTED; counter < STREAM_COUNTER_COUNT; counter++)
        atomic_store(lane_counter(staging->lane, rank, counter), FIRST_BASE);
    uint64_t *words = (uint64_t *)(staging->pinned.host + staging->tiny_offset + rank * TINY_RANK_BYTES);
    for (size_t word = 0; word < TINY_RANK_BYTES / sizeof *words; word++)
        words[word] = (uint64_t)(TINY_FIRST_COUNT - 1) << 32;
}

/* A reducer's frame has one slot where the copy engines' has one for each rank. */
static size_t reducer_scale(int size)
{
    return divide_up(COPY_SCALE, size);
}

static void lay_out(struct gpu *gpu, size_t frame_bytes)
{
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
    staging->rank_bytes = 2 * kernel_outbox_bytes(gpu) +
                          (staging->copy.frame_bytes + staging->reducer_frame_bytes) * FRAME_COUNT;

    char *device = staging->pinned.device;
    gpu->self.lane = staging->lane;
    gpu->self.lane.start = device;
    gpu->self.tiny_words = device + staging->tiny_offset;
    gpu->self.frame_bytes = frame_bytes;
    struct kernel_route *mapped = &gpu->routes[ROUTE_MAPPED];
    mapped->is_shared = true;
    for (int rank = 0; rank < team->size; rank++) {
        mapped->from[rank] = device + staging->outbox_offset + rank * staging->rank_bytes;
        mapped->to[rank] = device + staging->outbox_offset + team->rank * staging->rank_bytes;
    }
}

static void notice_shortage(struct gpu *gpu)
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

shmccl_status staging_open(struct gpu *gpu)
{
    struct team *team = gpu->team;
    struct staging *staging = &gpu->staging;
    staging->lane = (struct lane){.header_bytes = LINE_BYTES, .counter_count = STREAM_COUNTER_COUNT};
    staging->tiny_offset = region_round(team->size * lane_rank_bytes(staging->lane));
    staging->board_offset = staging->tiny_offset + team->size * TINY_RANK_BYTES;
    staging->outbox_offset = region_round(staging->board_offset + exchange_board_bytes(team->size));

    /* A kernel's frame has a piece for each rank. A large piece that was asked for is the copy engines'. */
    size_t piece = team->settings.piece ? smaller(team->settings.piece, 64 * MIB) : KERNEL_PIECE_BYTES;
    piece = larger(piece, tuning_largest_piece(team->settings.tuning, false));
    piece = larger(smaller(piece, KERNEL_PIECE_BYTES), piece / COPY_SCALE);
    size_t frame_unit = LEAST_FRAME_BYTES((size_t)team->size);
    struct region_request request = {
        .fixed = staging->outbox_offset,
        .unit = frame_unit * FRAME_COUNT * (2 * CHANNEL_COUNT + COPY_SCALE + reducer_scale(team->size)) *
                team->size,
        .least_units = 1,
        .most_units = divide_up(piece * team->size, frame_unit),
    };
    size_t units;
    TRY(pinned_open(team, request, gpu->sites.nodes[team->rank], &staging->pinned, &units));
    lay_out(gpu, units * frame_unit);
    set_first_values(gpu);
    notice_shortage(gpu);
    return SHMCCL_OK;
}
