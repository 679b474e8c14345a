/* Turns a cell into flows for the rig. */
#include "tools/common/isolate.h"
#include "tools/common/links/matrices.h"

/* Events count in steps of about half a microsecond, so they can show no time at all. */
#define LEAST_SECONDS 1e-7

/* The cells that are measured at once. Each has the same number of flows, which follow one another. */
struct batch {
    struct cell *cells[CHART_RANKS];
    int cell_count;
    struct flow flows[2 * CHART_RANKS];
    int flow_count;
    size_t piece_bytes;
    int pieces;
    int runs;
};

static void plan_pair(struct chart *chart, struct batch *batch)
{
    struct spot spot = chart->spot;
    struct matrix *matrix = &chart->matrices[spot.matrix];
    struct end row = {.rank = spot.row};
    struct end column = {.rank = spot.column};
    bool uses_p2p = chart_uses_p2p(chart, spot);
    struct flow flow = {.actor = spot.row,
                        .from = matrix->kind.reads ? column : row,
                        .to = matrix->kind.reads ? row : column,
                        .by_kernel = matrix->kind.by_kernel && uses_p2p,
                        .via_host = chart->medium == MEDIUM_ONE_GPU && !uses_p2p && spot.row != spot.column};
    batch->cells[batch->cell_count++] = &matrix->cells[spot.row][spot.column];
    batch->flows[batch->flow_count++] = flow;
    if (matrix->kind.quantity == BOTH_WAYS) {
        flow.actor = spot.column;
        flow.from = column;
        flow.to = row;
        batch->flows[batch->flow_count++] = flow;
    }
}

static void plan_host_link(struct chart *chart, int rank, struct batch *batch)
{
    struct spot spot = chart->spot;
    enum direction direction = spot.column % DIRECTION_COUNT;
    bool by_kernel = spot.column >= DIRECTION_COUNT;
    struct end gpu = {rank, .is_host = false};
    struct end host = {rank, .is_host = true};
    batch->cells[batch->cell_count++] = &chart->matrices[spot.matrix].cells[rank][spot.column];
    if (direction != DOWN)
        batch->flows[batch->flow_count++] = (struct flow){rank, gpu, host, .by_kernel = by_kernel};
    if (direction != UP)
        batch->flows[batch->flow_count++] = (struct flow){rank, host, gpu, .by_kernel = by_kernel};
    batch->piece_bytes = smaller(batch->piece_bytes, RIG_HOST_BYTES);
}

/* Adds one run to a cell, whose value is in seconds until the last. */
static void add_run(struct chart *chart, const struct batch *batch, int index, struct cell *sum)
{
    int count = batch->flow_count / batch->cell_count;
    double longest = LEAST_SECONDS;
    for (const struct flow *flow = &batch->flows[index * count]; count-- > 0; flow++) {
        longest = flow->seconds > longest ? flow->seconds : longest;
        sum->enqueue_microseconds = flow->enqueue_seconds * 1e6 / batch->pieces;
        if (flow->wrong_words == 0)
            continue;
        sum->verdict = CORRUPT;
        chart_note_corruption(chart, flow->from, flow->to, flow->wrong_words,
                              batch->piece_bytes * batch->pieces / sizeof(uint32_t));
    }
    sum->value += longest;
}

static shmccl_status run_batch(struct chart *chart, struct batch *batch)
{
    struct spot spot = chart->spot;
    struct matrix_kind kind = chart->matrices[spot.matrix].kind;
    struct cell sums[CHART_RANKS] = {0};
    for (int run = 0; run < batch->runs; run++) {
        isolate_renew(chart->timeout);
        TRY(rig_run(batch->flows, batch->flow_count, batch->piece_bytes, batch->pieces));
        for (int index = 0; index < batch->cell_count; index++)
            add_run(chart, batch, index, &sums[index]);
    }
    double bytes = (double)batch->piece_bytes * batch->runs * batch->flow_count / batch->cell_count;
    /* Within one GPU, each byte is read and written. */
    if (!is_host_link(kind) && spot.row == spot.column)
        bytes *= 2;
    for (int index = 0; index < batch->cell_count; index++) {
        double seconds = sums[index].value;
        *batch->cells[index] =
            (struct cell){sums[index].verdict == CORRUPT ? CORRUPT : SOUND,
                          kind.quantity == LATENCY ? seconds * 1e6 / batch->pieces : bytes / seconds / 1e9,
                          sums[index].enqueue_microseconds};
    }
    return SHMCCL_OK;
}

static shmccl_status set_access(const struct chart *chart, bool is_enabled)
{
    struct spot spot = chart->spot;
    if (chart->medium != MEDIUM_GPUS || !chart_uses_p2p(chart, spot))
        return SHMCCL_OK;
    TRY(rig_set_access(spot.row, spot.column, is_enabled));
    return rig_set_access(spot.column, spot.row, is_enabled);
}

shmccl_status cell_measure_on_gpus(struct chart *chart)
{
    struct matrix_kind kind = chart->matrices[chart->spot.matrix].kind;
    struct batch batch = {.piece_bytes = chart->bytes, .pieces = 1, .runs = BANDWIDTH_COPIES};
    if (kind.quantity == LATENCY)
        batch = (struct batch){.piece_bytes = LATENCY_BYTES, .pieces = LATENCY_COPIES, .runs = 1};
    if (!is_host_link(kind))
        plan_pair(chart, &batch);
    for (int rank = 0; is_host_link(kind) && rank < chart_rows(chart, kind); rank++)
        if (kind.quantity == HOST_LINK_TOGETHER || rank == chart->spot.row)
            plan_host_link(chart, rank, &batch);

    TRY(set_access(chart, true));
    TRY(run_batch(chart, &batch));
    return set_access(chart, false);
}
