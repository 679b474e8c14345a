/* Measures a cell with copies on the GPUs. */
#include "tools/common/isolate.h"
#include "tools/common/links/cell.h"

/* Events count in steps of about half a microsecond, so they can show no time at all. */
#define LEAST_SECONDS 1e-7

/* The cells that are measured at once. Each has the same number of transfers, which follow one another. */
struct batch {
    struct cell *cells[LINK_RANKS];
    int cell_count;
    struct timed_transfer transfers[2 * LINK_RANKS];
    int transfer_count;
    size_t copy_bytes;
    int copies;
    int runs;
};

static void plan_pair(struct link_matrices *links, struct batch *batch)
{
    struct cell_index where = links->current;
    struct matrix *matrix = &links->matrices[where.matrix];
    struct transfer_end row = {.rank = where.row};
    struct transfer_end column = {.rank = where.column};
    bool uses_p2p = links_uses_p2p(links, where);
    struct timed_transfer transfer = {.issuer = where.row,
                                      .from = matrix->kind.reads ? column : row,
                                      .to = matrix->kind.reads ? row : column,
                                      .by_kernel = matrix->kind.by_kernel && uses_p2p,
                                      .via_host = links->medium == MEDIUM_ONE_GPU && !uses_p2p &&
                                                  where.row != where.column};
    batch->cells[batch->cell_count++] = &matrix->cells[where.row][where.column];
    batch->transfers[batch->transfer_count++] = transfer;
    if (matrix->kind.quantity == BOTH_WAYS) {
        transfer.issuer = where.column;
        transfer.from = column;
        transfer.to = row;
        batch->transfers[batch->transfer_count++] = transfer;
    }
}

static void plan_host_link(struct link_matrices *links, int rank, struct batch *batch)
{
    struct cell_index where = links->current;
    enum direction direction = where.column % DIRECTION_COUNT;
    bool by_kernel = where.column >= DIRECTION_COUNT;
    struct transfer_end gpu = {rank, .is_host = false};
    struct transfer_end host = {rank, .is_host = true};
    batch->cells[batch->cell_count++] = &links->matrices[where.matrix].cells[rank][where.column];
    if (direction != DOWN)
        batch->transfers[batch->transfer_count++] =
            (struct timed_transfer){rank, gpu, host, .by_kernel = by_kernel};
    if (direction != UP)
        batch->transfers[batch->transfer_count++] =
            (struct timed_transfer){rank, host, gpu, .by_kernel = by_kernel};
    batch->copy_bytes = smaller(batch->copy_bytes, MOST_HOST_TRANSFER_BYTES);
}

/* Adds one run to a cell, whose value is in seconds until the last. */
static void add_run(struct link_matrices *links, const struct batch *batch, int index, struct cell *sum)
{
    int count = batch->transfer_count / batch->cell_count;
    double longest = LEAST_SECONDS;
    for (const struct timed_transfer *transfer = &batch->transfers[index * count]; count-- > 0; transfer++) {
        longest = transfer->seconds > longest ? transfer->seconds : longest;
        sum->enqueue_microseconds = transfer->enqueue_seconds * 1e6 / batch->copies;
        if (transfer->wrong_words == 0)
            continue;
        sum->verdict = CORRUPT;
        links_add_corruption(links, transfer->from, transfer->to, transfer->wrong_words,
                             batch->copy_bytes * batch->copies / sizeof(uint32_t));
    }
    sum->value += longest;
}

static shmccl_status run_batch(struct link_matrices *links, struct batch *batch)
{
    struct cell_index where = links->current;
    struct matrix_kind kind = links->matrices[where.matrix].kind;
    struct cell sums[LINK_RANKS] = {0};
    for (int run = 0; run < batch->runs; run++) {
        isolate_renew(links->timeout);
        TRY(transfers_run(batch->transfers, batch->transfer_count, batch->copy_bytes, batch->copies));
        for (int index = 0; index < batch->cell_count; index++)
            add_run(links, batch, index, &sums[index]);
    }
    double bytes = (double)batch->copy_bytes * batch->runs * batch->transfer_count / batch->cell_count;
    /* Within one GPU, each byte is read and written. */
    if (!is_host_link(kind) && where.row == where.column)
        bytes *= 2;
    for (int index = 0; index < batch->cell_count; index++) {
        double seconds = sums[index].value;
        *batch->cells[index] =
            (struct cell){sums[index].verdict == CORRUPT ? CORRUPT : VERIFIED,
                          kind.quantity == LATENCY ? seconds * 1e6 / batch->copies : bytes / seconds / 1e9,
                          sums[index].enqueue_microseconds};
    }
    return SHMCCL_OK;
}

static shmccl_status set_access(const struct link_matrices *links, bool is_enabled)
{
    struct cell_index where = links->current;
    if (links->medium != MEDIUM_GPUS || !links_uses_p2p(links, where))
        return SHMCCL_OK;
    TRY(transfers_set_peer_access(where.row, where.column, is_enabled));
    return transfers_set_peer_access(where.column, where.row, is_enabled);
}

shmccl_status cell_measure_on_gpus(struct link_matrices *links)
{
    struct matrix_kind kind = links->matrices[links->current.matrix].kind;
    struct batch batch = {.copy_bytes = links->bytes, .copies = 1, .runs = BANDWIDTH_COPIES};
    if (kind.quantity == LATENCY)
        batch = (struct batch){.copy_bytes = LATENCY_BYTES, .copies = LATENCY_COPIES, .runs = 1};
    if (!is_host_link(kind))
        plan_pair(links, &batch);
    for (int rank = 0; is_host_link(kind) && rank < links_rows(links, kind); rank++)
        if (kind.quantity == HOST_LINK_TOGETHER || rank == links->current.row)
            plan_host_link(links, rank, &batch);

    TRY(set_access(links, true));
    TRY(run_batch(links, &batch));
    return set_access(links, false);
}
