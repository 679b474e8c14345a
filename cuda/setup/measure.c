#include "cuda/setup/measure.h"

#include "base/clock.h"
#include "base/self.h"
#include "cuda/setup/agree.h"
#include "host/reduce/reduce.h"

/* For each figure, during which all ranks keep their links busy in the same way. */
#define WINDOW_SECONDS 0.025
#define MOST_TIMED_BYTES (4 * MIB)
#define ECHO_LOADS 256
#define TIMED_CALLS 16
#define MOST_DEVICES 64

struct bench {
    const struct gpu_context *context;
    cudaStream_t streams[2];
    char *on_host; /* this rank's outbox for the copy engines. Uploads use its first half, and downloads the
                      rest */
    char *mapped;
    char *on_device;
    size_t bytes; /* of each half */
    double adding;
    uint64_t additions;
    double enqueuing; /* the least time that TIMED_CALLS have taken */
};

typedef shmccl_status timed_work(struct bench *bench);

static shmccl_status upload(struct bench *bench)
{
    return CUDA_CHECK(cudaMemcpyAsync(bench->on_host, bench->on_device, bench->bytes, cudaMemcpyDefault,
                                      bench->streams[0]));
}

static shmccl_status copy_both_ways(struct bench *bench)
{
    TRY(upload(bench));
    return CUDA_CHECK(cudaMemcpyAsync(bench->on_device + bench->bytes, bench->on_host + bench->bytes,
                                      bench->bytes, cudaMemcpyDefault, bench->streams[1]));
}

static shmccl_status read_in_kernel(struct bench *bench)
{
    return context_copy(bench->context, bench->on_device, bench->mapped, bench->bytes, bench->streams[0]);
}

static shmccl_status write_in_kernel(struct bench *bench)
{
    return context_copy(bench->context, bench->mapped, bench->on_device, bench->bytes, bench->streams[0]);
}

static shmccl_status chase_loads(struct bench *bench)
{
    return CUDA_CHECK(kernel_launch_echo(bench->on_device, bench->mapped, ECHO_LOADS, bench->streams[0]));
}

static shmccl_status make_calls(struct bench *bench)
{
    double start = clock_now();
    for (int call = 0; call < TIMED_CALLS; call++)
        CUDA_TRY(cudaMemcpyAsync(bench->on_host, bench->on_device, LINE_BYTES, cudaMemcpyDefault,
                                 bench->streams[0]));
    double seconds = clock_now() - start;
    bench->enqueuing = bench->enqueuing > 0 && bench->enqueuing < seconds ? bench->enqueuing : seconds;
    return SHMCCL_OK;
}

/* The CPU adds what a copy engine has just written, beside copies both ways, as the algorithm cpu does. */
static shmccl_status reduce_beside_copies(struct bench *bench)
{
    TRY(copy_both_ways(bench));
    size_t half = bench->bytes / 2;
    const void *sources[] = {bench->on_host, bench->on_host + half};
    struct reduction sum = {sources, 2, bench->on_host + 2 * bench->bytes, .count = half / sizeof(int32_t)};
    double start = clock_now();
    reduce_run(reduce_table_find(bench->context->team->settings.simd), SHMCCL_INT32, SHMCCL_SUM, &sum);
    bench->adding += clock_now() - start;
    bench->additions++;
    return SHMCCL_OK;
}

/* Collective. Repeats the work for one window, and gives the nanoseconds that it took each time. */
static shmccl_status time_work(struct bench *bench, timed_work *work, uint64_t *nanoseconds)
{
    TRY(attach_barrier(bench->context->team));
    double start = clock_now();
    uint64_t repeats = 0;
    do {
        TRY(work(bench));
        for (size_t index = 0; index < sizeof bench->streams / sizeof(cudaStream_t); index++)
            CUDA_TRY(cudaStreamSynchronize(bench->streams[index]));
        repeats++;
    } while (clock_now() - start < WINDOW_SECONDS);
    *nanoseconds = (uint64_t)((clock_now() - start) * 1e9) / repeats;
    return SHMCCL_OK;
}

static uint32_t to_figure(uint64_t value)
{
    return (uint32_t)larger(1, smaller(value, UINT32_MAX));
}

/* A route that was dropped keeps its typical figures, which no plan uses. */
static shmccl_status time_all(struct bench *bench, struct figures *figures)
{
    static const struct {
        timed_work *work;
        enum route route;
    } tests[FIGURE_COUNT] = {[FIGURE_COPY] = {upload, ROUTE_MEMCPY},
                             [FIGURE_DUPLEX] = {copy_both_ways, ROUTE_MEMCPY},
                             [FIGURE_READ] = {read_in_kernel, ROUTE_MAPPED},
                             [FIGURE_WRITE] = {write_in_kernel, ROUTE_MAPPED},
                             [FIGURE_CPU] = {reduce_beside_copies, ROUTE_MEMCPY},
                             [FIGURE_TRIP] = {chase_loads, ROUTE_MAPPED},
                             [FIGURE_CALL] = {make_calls, ROUTE_MEMCPY}};
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        uint64_t nanoseconds;
        if (fabric_has_dropped(&bench->context->fabric, tests[figure].route))
            continue;
        TRY(time_work(bench, tests[figure].work, &nanoseconds));
        if (figure == FIGURE_CPU)
            nanoseconds = (uint64_t)(bench->adding * 1e9) / bench->additions;
        figures->of[figure] =
            to_figure(figure == FIGURE_CALL   ? (uint64_t)(bench->enqueuing * 1e9) / TIMED_CALLS
                      : figure == FIGURE_TRIP ? nanoseconds / ECHO_LOADS
                                              : bench->bytes * 1000 / larger(1, nanoseconds));
    }
    return SHMCCL_OK;
}

static shmccl_status measure_here(const struct gpu_context *context, char *scratch, struct figures *figures)
{
    const struct staging *staging = &context->staging;
    size_t offset =
        staging->outbox_offset + context->team->rank * staging->rank_bytes + kernel_outbox_bytes(staging);
    struct bench bench = {context,
                          {context->stream},
                          staging->host + offset,
                          staging->device + offset,
                          scratch,
                          .bytes =
                              smaller(MOST_TIMED_BYTES, COPY_CHANNEL_COUNT / 2 * staging->copy_frame_bytes)};
    TRY(cuda_create_streams(&bench.streams[1], 1));
    shmccl_status status = time_all(&bench, figures);
    cudaStreamSynchronize(bench.streams[1]);
    cuda_destroy_streams(&bench.streams[1], 1);
    return status;
}

/* ---- Agreeing ---- */

/* What this process has measured on each device, under self_lock. */
static struct measurement {
    int size; /* the GPUs that were busy; 0 if there is none */
    struct figures figures;
} measurements[MOST_DEVICES];

static void swap_measurement(int device, struct measurement *measurement, bool stores)
{
    self_lock();
    if (device < MOST_DEVICES && stores)
        measurements[device] = *measurement;
    else if (device < MOST_DEVICES)
        *measurement = measurements[device];
    self_unlock();
}

/* Collective. Gives the least size, the lowest rates and the longest times. */
static shmccl_status agree_on_slowest(struct team *team, struct measurement *measurement)
{
    struct measurement all[GPU_RANKS];
    TRY(bootstrap_all_gather(team, ATTACH_ACTIVITY, measurement, sizeof *measurement, all));
    for (const struct measurement *each = all; each < all + team->size; each++) {
        measurement->size = (int)smaller(measurement->size, each->size);
        for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
            measurement->figures.of[figure] = (figure < FIGURE_TRIP ? smaller : larger)(
                measurement->figures.of[figure], each->figures.of[figure]);
    }
    return SHMCCL_OK;
}

/* Ranks that share a GPU would time each other, and those with P2P between all do not use the figures. */
static bool is_worth_measuring(const struct gpu_context *context)
{
    const struct team *team = context->team;
    return team->settings.link.is_measured && !context->fabric.has_shared_gpu &&
           !fabric_has_all_p2p(&context->fabric, team->size);
}

shmccl_status measure_link(struct gpu_context *context, struct copy_transport *copy)
{
    struct team *team = context->team;
    context->fabric.link = (struct link_setting){is_worth_measuring(context), team->settings.link.figures};
    if (context->fabric.link.is_measured) {
        struct measurement slowest = {0};
        swap_measurement(context->device, &slowest, false);
        TRY(agree_on_slowest(team, &slowest));
        if (slowest.size < team->size) {
            slowest = (struct measurement){team->size, typical_figures};
            TRY(measure_here(context, copy->memory.scratch, &slowest.figures));
            swap_measurement(context->device, &slowest, true);
            TRY(agree_on_slowest(team, &slowest));
            log_write(&team->logger, team->rank == 0 ? LOG_INFO : LOG_DEBUG, "the link was timed: %s",
                      link_setting_show(&(struct link_setting){false, slowest.figures}).text);
        }
        context->fabric.link.figures = slowest.figures;
    }
    /* A reducer's thread needs a core beside that of its rank. Stated figures are taken as they are. */
    if (team->core_count < 2 * team->size && team->settings.link.is_measured)
        context->fabric.link.figures.of[FIGURE_CPU] = 0;
    return SHMCCL_OK;
}
