#include "cuda/setup/staging.h"

#include "base/clock.h"
#include "cuda/sendrecv/connections.h"
#include "cuda/setup/agree.h"
#include "plan/planner.h"
#include "topo/numa.h"

#include <string.h>

#define WORTHWHILE_COPY_BYTES (64 * KIB)
#define SHRINK_FACTOR 4
#define PIN_ATTEMPTS 3
#define PIN_PAUSE_SECONDS 0.01

_Static_assert(LL_DATA_WORDS * sizeof(uint32_t) >= GPU_LL_BYTES, "a row holds an LL call");

/* A job may have many subgroups, so their frames are about a quarter of the size. */
#define SUBGROUP_FRAME_BYTES_PER_RANK (11 * KIB)
#define MOST_SUBGROUP_FRAME_BYTES (44 * KIB)
#define SUBGROUP_SHARE 4

/* How many frames of the kernel's size a rank has: for the kernel, for send/recv, and for the copy engines.
 */
static size_t frames_per_rank(const struct gpu_context *context)
{
    size_t kernel = (size_t)CHANNEL_COUNT * FRAME_COUNT;
    return context->fabric.is_staged
               ? kernel
               : 2 * kernel + (size_t)COPY_SCALE * COPY_CHANNEL_COUNT * SERIAL_FRAME_COUNT;
}

static size_t wanted_frame_bytes(const struct gpu_context *context)
{
    const struct team *team = context->team;
    size_t bytes = kernel_frame_bytes(team->size, &team->settings);
    bool has_piece = team->settings.piece > 0;
    for (int index = 0; index < team->settings.tuning.count; index++) {
        const struct tuned_range *range = &team->settings.tuning.ranges[index];
        has_piece |= range->piece > 0 && !range->is_on_host;
    }
    if (!team->has_small_staging || has_piece)
        return bytes;
    size_t affordable =
        team->settings.memory / SUBGROUP_SHARE / team->size / (frames_per_rank(context) + FRAME_COUNT);
    return smaller(smaller(bytes, affordable),
                   smaller(SUBGROUP_FRAME_BYTES_PER_RANK * team->size, MOST_SUBGROUP_FRAME_BYTES));
}

/* Lays out all that precedes the outboxes. One unit of the request adds the least bytes to every frame. */
static struct region_request plan_region(struct gpu_context *context)
{
    const struct team *team = context->team;
    struct staging *staging = &context->staging;
    staging->lane =
        (struct lane){.header_bytes = LINE_BYTES, .counter_count = STREAM_COUNTER_COUNT, .has_tags = true};
    staging->ll_offset = region_round(team->size * (lane_rank_bytes(staging->lane) + REPLAY_RANK_BYTES));
    staging->sendrecv_offset = staging->ll_offset + team->size * LL_RANK_BYTES;
    staging->outbox_offset = region_round(staging->sendrecv_offset + connections_control_bytes(team->size));
    size_t frame_unit = LEAST_FRAME_BYTES((size_t)team->size);
    return (struct region_request){
        .fixed = staging->outbox_offset,
        .unit = frame_unit * frames_per_rank(context) * team->size,
        .least_units = 1,
        .most_units = larger(1, wanted_frame_bytes(context) / frame_unit),
    };
}

/* Collective. Pinned pages cannot move, so it ends only when all ranks have placed their outboxes. */
static shmccl_status map_region(struct gpu_context *context, const struct region_request *request, int node,
                                size_t *units)
{
    struct team *team = context->team;
    struct staging *staging = &context->staging;
    TRY(team_reserve(team, ATTACH_ACTIVITY, request, &staging->extent, units));
    TRY(region_map_apart(team->file, staging->extent, (void **)&staging->host));
    staging->lane.start = staging->host;
    staging->kernel_frame_bytes = *units * LEAST_FRAME_BYTES((size_t)team->size);
    staging->copy_frame_bytes = staging->kernel_frame_bytes * COPY_SCALE;
    context->fabric.kernel_frame_bytes = staging->kernel_frame_bytes;
    staging->rank_bytes = staging->kernel_frame_bytes * frames_per_rank(context);
    char *own = staging->host + staging->outbox_offset + team->rank * staging->rank_bytes;
    if (node >= 0 && numa_move_to_node(own, staging->rank_bytes, node) == SHMCCL_OK)
        log_write(&team->logger, LOG_INFO, "slots moved to NUMA node %d", node);
    else if (node >= 0)
        log_write(&team->logger, LOG_INFO, "slots stay where they are: %s", shmccl_last_error());
    if (region_ask_for_huge_pages(own, staging->rank_bytes))
        log_write(&team->logger, LOG_INFO, "slots lie in huge pages");
    return attach_barrier(team);
}

/* Collective. */
static shmccl_status give_back_region(struct gpu_context *context)
{
    struct staging *staging = &context->staging;
    if (staging->is_registered)
        cudaHostUnregister(staging->host);
    region_unmap(staging->host);
    staging->host = staging->device = staging->lane.start = NULL;
    staging->is_registered = false;
    TRY(attach_barrier(context->team));
    team_unreserve(context->team);
    return SHMCCL_OK;
}

/* The pages are faulted in first. A driver that has to do that itself may pin too few, and then fails. */
static shmccl_status pin(struct staging *staging, bool *is_scarce)
{
    size_t page_bytes = region_round(1);
    for (size_t offset = 0; offset < staging->extent.bytes; offset += page_bytes)
        (void)*(volatile char *)(staging->host + offset);
    cudaError_t error;
    for (int attempt = 1;; attempt++) {
        error = cudaHostRegister(staging->host, staging->extent.bytes,
                                 cudaHostRegisterPortable | cudaHostRegisterMapped);
        if (error == cudaSuccess || error == cudaErrorMemoryAllocation || attempt == PIN_ATTEMPTS)
            break;
        clock_sleep(PIN_PAUSE_SECONDS);
    }
    *is_scarce = error == cudaErrorMemoryAllocation;
    if (*is_scarce)
        return error_set(SHMCCL_ERR_CUDA,
                         "cudaHostRegister cannot pin even %s of shared memory (free pinned memory "
                         "elsewhere, or raise ulimit -l)",
                         phrase_bytes(staging->extent.bytes).text);
    TRY(cuda_status(error, "cudaHostRegister"));
    staging->is_registered = true;
    return CUDA_CHECK(cudaHostGetDevicePointer((void **)&staging->device, staging->host, 0));
}

/* Collective. The ranks take turns, since processes that pin the same pages at once make each other fail. */
static shmccl_status pin_in_turns(struct team *team, struct staging *staging, struct phrase *fault,
                                  bool *is_scarce)
{
    bool scarcities[GPU_RANKS];
    *fault = (struct phrase){""};
    *is_scarce = false;
    for (int rank = 0; rank < team->size && !has_fault(fault); rank++)
        TRY(agree_on_fault(team, rank == team->rank ? pin(staging, is_scarce) : SHMCCL_OK, fault));
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, is_scarce, sizeof *is_scarce, scarcities));
    *is_scarce = memchr(scarcities, true, team->size) != NULL;
    return SHMCCL_OK;
}

/* The region shrinks for as long as pinned memory is too scarce for it. */
shmccl_status staging_open_pinned(struct gpu_context *context, int numa_node, struct phrase *fault)
{
    struct staging *staging = &context->staging;
    struct region_request request = plan_region(context);
    for (size_t units;; request.most_units = units / SHRINK_FACTOR) {
        bool is_scarce;
        TRY(map_region(context, &request, numa_node, &units));
        TRY(pin_in_turns(context->team, staging, fault, &is_scarce));
        if (!has_fault(fault))
            break;
        TRY(give_back_region(context));
        if (!is_scarce || units == request.least_units)
            return SHMCCL_OK;
        if (context->team->rank == 0)
            log_write(&context->team->logger, LOG_INFO, "%s could not be pinned; trying less",
                      phrase_bytes(staging->extent.bytes).text);
    }
    context->self.lane = staging->lane;
    context->self.lane.start = staging->device;
    context->self.replays = replay_totals(context, staging->device);
    context->self.ll_words = staging->device + staging->ll_offset;
    return SHMCCL_OK;
}

shmccl_status staging_open_unpinned(struct gpu_context *context, int numa_node)
{
    size_t units;
    if (context->staging.host)
        TRY(give_back_region(context));
    struct region_request request = plan_region(context);
    return map_region(context, &request, numa_node, &units);
}

void staging_reset(const struct gpu_context *context)
{
    const struct staging *staging = &context->staging;
    int rank = context->team->rank;
    for (int place = 0; place < 2; place++) {
        struct header *header = lane_header(staging->lane, rank, place);
        header->sequence = header->kind = header->count = header->checksum = 0;
    }
    for (int counter = 0; counter < STREAM_COUNTER_COUNT; counter++)
        if (counter != STREAM_HOLDS_IMPORTS)
            atomic_store(lane_counter(staging->lane, rank, counter),
                         counter >= STREAM_COPIED ? FIRST_BASE : 0);
    uint64_t *words = (uint64_t *)(staging->host + staging->ll_offset + rank * LL_RANK_BYTES);
    for (size_t word = 0; word < LL_RANK_BYTES / sizeof *words; word++)
        words[word] = word % LL_ROW_WORDS < LL_DATA_WORDS + 2 ? (uint64_t)(LL_FIRST_COUNT - 1) << 32 : 0;
}

void staging_check_shortage(const struct gpu_context *context)
{
    const struct team *team = context->team;
    size_t chunk = context->staging.copy_frame_bytes / team->size;
    bool is_short = chunk < WORTHWHILE_COPY_BYTES / (team->has_small_staging ? SUBGROUP_SHARE : 1);
    if (is_short && !team->settings.piece && team->rank == 0)
        log_write(&team->logger, LOG_WARN,
                  "only %s of shared memory could be pinned for %d GPUs, so large messages will be slow "
                  "without P2P. It is limited by SHMCCL_MEMORY, by a share of the free space in /dev/shm (in "
                  "Docker, raise --shm-size), and by the driver",
                  phrase_bytes(context->staging.extent.bytes).text, team->size);
}
