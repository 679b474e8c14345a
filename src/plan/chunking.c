#include "plan/chunking.h"

/* docs/performance.md explains these. */
static const struct chunk_limits on_host = {128 * KIB, 32 * KIB, .channel_count = 1, .round_count = 2};
static const struct chunk_limits broadcast_on_host = {512 * KIB, 16 * KIB, .channel_count = 1,
                                                      .round_count = 2};
static const struct chunk_limits in_kernel = {64 * KIB, 4 * KIB, CHANNEL_COUNT, .round_count = 1};
static const struct chunk_limits on_copy_engines = {LARGEST_PIECE, 64 * KIB, COPY_CHANNEL_COUNT,
                                                    .round_count = 2};

#define MOST_CHUNKS_IN_HOST_FRAME 8
#define USUAL_KERNEL_FRAME_BYTES (128 * KIB)

struct chunk_limits chunk_limits_for(enum route route, enum collective collective, size_t piece)
{
    struct chunk_limits limits = collective == COLLECTIVE_BROADCAST ? broadcast_on_host : on_host;
    if (route == ROUTE_P2P || route == ROUTE_MAPPED)
        limits = in_kernel;
    if (route_has_copies(route))
        limits = on_copy_engines;
    if (piece)
        limits.most = limits.least = piece;
    return limits;
}

static size_t largest_chunk(const struct settings *settings, bool is_on_host, size_t usual)
{
    size_t largest = settings->piece ? smaller(settings->piece, LARGEST_PIECE) : usual;
    for (int index = 0; index < settings->tuning.count; index++)
        if (settings->tuning.ranges[index].is_on_host == is_on_host)
            largest = larger(largest, settings->tuning.ranges[index].piece);
    return largest;
}

size_t host_frame_bytes(int size, const struct settings *settings)
{
    size_t bytes = largest_chunk(settings, true, on_host.most) * smaller(size, MOST_CHUNKS_IN_HOST_FRAME);
    return settings->piece || size == 1 ? bytes : larger(bytes, broadcast_on_host.most);
}

/* A frame has a chunk for each rank. A large chunk that was asked for is the copy engines'. */
size_t kernel_frame_bytes(int size, const struct settings *settings)
{
    size_t chunk = largest_chunk(settings, false, smaller(in_kernel.most, USUAL_KERNEL_FRAME_BYTES / size));
    return larger(smaller(chunk, in_kernel.most), chunk / COPY_SCALE) * size;
}

static void cut_evenly(size_t bytes, const struct schedule *schedule, bool is_per_rank, struct span *spans)
{
    size_t share = round_up(divide_up(bytes, schedule->size), LINE_BYTES);
    for (int shard = 0; shard < schedule->size; shard++) {
        size_t start = smaller(shard * share, bytes);
        if (schedule->splits_buffer)
            spans[shard] = (struct span){start, smaller(share, bytes - start)};
        else
            spans[shard] = (struct span){is_per_rank ? shard * bytes : 0, bytes};
    }
}

struct chunking chunking_for(const struct chunk_limits *limits, struct coding coding, size_t room,
                             uint64_t longest)
{
    size_t most =
        larger(LINE_BYTES, smaller(slot_capacity(coding, room), round_down(limits->most, LINE_BYTES)));
    size_t share = divide_up(longest, (size_t)limits->channel_count * limits->round_count);
    /* With eight blocks or a multiple, each plane of a coded slot starts on a line. */
    size_t unit = coding.format == FORMAT_EXACT ? LINE_BYTES : KIB;
    size_t chunk = smaller(most, round_up(larger(share, limits->least), unit));
    return (struct chunking){longest, chunk,
                             larger(1, smaller(limits->channel_count, divide_up(longest, chunk))), coding};
}

struct chunking call_chunking(struct call *call, const struct schedule *schedule, size_t frame_bytes)
{
    struct call_kind kind = call->signature.kind;
    const struct collective_traits *traits = &collective_traits[kind.collective];
    if (!kind.is_uneven) {
        cut_evenly(call->bytes, schedule, traits->input.per_rank, call->inputs);
        cut_evenly(call->bytes, schedule, traits->output.per_rank, call->outputs);
    }
    uint64_t longest = 0;
    for (int shard = 0; shard < schedule->size; shard++)
        longest = larger(longest, larger(call->inputs[shard].bytes, call->outputs[shard].bytes));
    /* Copy engines fetch a batch of coded slots, one from each rank at most, into one frame of device memory.
     */
    bool is_fetched = call->plan.format != FORMAT_EXACT && route_has_copies(call->plan.route);
    size_t slots = is_fetched && schedule->size > schedule->width ? schedule->size : schedule->width;
    /* Ranks that do not know each other's lengths all cut as for a very long call. */
    struct chunking chunking =
        chunking_for(&call->plan.chunks, (struct coding){call->plan.format, kind.dtype}, frame_bytes / slots,
                     kind_has_common_length(kind) ? longest : INT64_MAX);
    chunking.longest = longest;
    return chunking;
}
