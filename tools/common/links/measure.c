#include "tools/common/links/measure.h"

#include "tools/common/isolate.h"
#include "tools/common/links/cell.h"
#include "tools/common/output.h"

static struct cell *cell_at(struct link_matrices *links, struct cell_index where)
{
    return &links->matrices[where.matrix].cells[where.row][where.column];
}

/* Moves to the next cell. After the last one, `where->matrix` equals the number of matrices. */
static void advance(const struct link_matrices *links, struct cell_index *where)
{
    struct matrix_kind kind = links->matrices[where->matrix].kind;
    if (++where->column == links_columns(links, kind))
        *where = (struct cell_index){where->matrix, where->row + 1, 0};
    if (where->row == links_rows(links, kind))
        *where = (struct cell_index){where->matrix + 1, 0, 0};
}

static int count_pending(struct link_matrices *links)
{
    int count = 0;
    for (struct cell_index where = {0}; where.matrix < links->matrix_count; advance(links, &where))
        count += cell_at(links, where)->verdict == PENDING;
    return count;
}

static shmccl_status measure_pending(void *data)
{
    struct link_matrices *links = data;
    for (int rank = 0; rank < links->size && links->medium != MEDIUM_SHARED_MEMORY; rank++) {
        output_progress("Setting up %s %d", links_rank_noun(links), rank);
        isolate_renew(SECONDS_TO_START_CUDA);
        TRY(transfers_add_rank(rank, links->medium == MEDIUM_GPUS ? rank : 0,
                               larger(links->bytes, LATENCY_COPIES * LATENCY_BYTES)));
    }
    for (struct cell_index where = {0}; where.matrix < links->matrix_count; advance(links, &where)) {
        if (cell_at(links, where)->verdict != PENDING)
            continue;
        output_progress("Matrix %d of %d, row %d, column %d; %d cells to go", where.matrix + 1,
                        links->matrix_count, where.row, where.column, count_pending(links));
        links->current = where;
        links->is_measuring = true;
        isolate_renew(links->timeout);
        TRY(links->medium == MEDIUM_SHARED_MEMORY ? cell_measure_in_shared_memory(links)
                                                  : cell_measure_on_gpus(links));
    }
    return SHMCCL_OK;
}

static bool is_same_link(const struct link_matrices *links, struct cell_index a, struct cell_index b)
{
    struct matrix_kind kind = links->matrices[b.matrix].kind;
    if (is_host_link(links->matrices[a.matrix].kind))
        return is_host_link(kind) && (a.row == b.row || kind.quantity == HOST_LINK_TOGETHER);
    bool is_same_pair = (a.row == b.row && a.column == b.column) || (a.row == b.column && a.column == b.row);
    return !is_host_link(kind) && is_same_pair && links_uses_p2p(links, a) == links_uses_p2p(links, b);
}

/* Records a fault for the cell that the child was measuring, and skips the other cells of that link. */
static void give_up_link(struct link_matrices *links, enum verdict verdict)
{
    struct cell_index at = links->current;
    struct matrix_kind kind = links->matrices[at.matrix].kind;
    bool is_shared = kind.quantity == HOST_LINK_TOGETHER && links_rows(links, kind) > 1;
    struct transfer_end own = {.rank = is_shared ? UNKNOWN_RANK : at.row};
    struct transfer_end other = {is_host_link(kind) ? own.rank : at.column, is_host_link(kind)};
    bool is_inward = is_host_link(kind) ? at.column % DIRECTION_COUNT == DOWN : kind.reads;
    struct fault fault = {verdict, is_inward ? other : own, is_inward ? own : other,
                          .uses_p2p = links_uses_p2p(links, at)};
    snprintf(fault.detail.text, sizeof fault.detail.text, "%.200s", shmccl_last_error());
    links_add_fault(links, &fault);

    for (int row = 0; row < links_rows(links, kind); row++)
        if (is_shared || row == at.row)
            cell_at(links, (struct cell_index){at.matrix, row, at.column})->verdict = verdict;
    for (struct cell_index where = {0}; where.matrix < links->matrix_count; advance(links, &where))
        if (cell_at(links, where)->verdict == PENDING &&
            (links->only_claimed_p2p || is_same_link(links, at, where)))
            cell_at(links, where)->verdict = SKIPPED;
}

shmccl_status links_measure(struct link_matrices *links)
{
    for (struct cell_index where = {0}; where.matrix < links->matrix_count; advance(links, &where))
        if (links->only_claimed_p2p && !links_uses_p2p(links, where))
            cell_at(links, where)->verdict = SKIPPED;

    while (count_pending(links) > 0) {
        links->is_measuring = false;
        shmccl_status status =
            isolate("the transfer", SECONDS_TO_START_CUDA, measure_pending, links, sizeof *links);
        output_progress("%s", "");
        if (status != SHMCCL_OK && !links->is_measuring)
            return error_set(
                status, "cannot set up buffers of %s on the GPUs: %s", phrase_bytes(links->bytes).text,
                status == SHMCCL_ERR_TIMEOUT ? "the driver does not answer" : shmccl_last_error());
        if (status != SHMCCL_OK)
            give_up_link(links, status == SHMCCL_ERR_TIMEOUT ? HUNG : FAILED);
    }
    return SHMCCL_OK;
}
