#include "tools/common/links/matrices.h"

#include "tools/common/isolate.h"
#include "tools/common/output.h"

void chart_add(struct chart *chart, struct matrix_kind kind)
{
    chart->matrices[chart->matrix_count++].kind = kind;
}

int chart_rows(const struct chart *chart, struct matrix_kind kind)
{
    return is_host_link(kind) && chart->medium == MEDIUM_ONE_GPU ? 1 : chart->size;
}

int chart_columns(const struct chart *chart, struct matrix_kind kind)
{
    return is_host_link(kind) ? HOST_LINK_COLUMNS : chart->size;
}

bool chart_claims(const struct chart *chart, int rank, int peer)
{
    return chart->medium != MEDIUM_GPUS || rank == peer ||
           (chart->inventory.devices[rank].claims & rank_bit(peer));
}

const char *chart_rank_noun(const struct chart *chart)
{
    static const char *const nouns[] = {
        [MEDIUM_GPUS] = "GPU", [MEDIUM_ONE_GPU] = "rank", [MEDIUM_SHARED_MEMORY] = "process"};
    return nouns[chart->medium];
}

bool chart_uses_p2p(const struct chart *chart, struct spot spot)
{
    return chart->matrices[spot.matrix].kind.has_p2p && spot.row != spot.column &&
           chart_claims(chart, spot.row, spot.column) && chart_claims(chart, spot.column, spot.row);
}

static struct cell *cell_at(struct chart *chart, struct spot spot)
{
    return &chart->matrices[spot.matrix].cells[spot.row][spot.column];
}

/* Steps through all cells from the zeroed spot on, until its matrix is past the last. */
static void advance(const struct chart *chart, struct spot *spot)
{
    struct matrix_kind kind = chart->matrices[spot->matrix].kind;
    if (++spot->column == chart_columns(chart, kind))
        *spot = (struct spot){spot->matrix, spot->row + 1, 0};
    if (spot->row == chart_rows(chart, kind))
        *spot = (struct spot){spot->matrix + 1, 0, 0};
}

static int count_pending(struct chart *chart)
{
    int count = 0;
    for (struct spot spot = {0}; spot.matrix < chart->matrix_count; advance(chart, &spot))
        count += cell_at(chart, spot)->verdict == PENDING;
    return count;
}

static bool is_same_end(struct end a, struct end b)
{
    return a.rank == b.rank && a.is_host == b.is_host;
}

static void add_fault(struct chart *chart, const struct fault *fault)
{
    for (const struct fault *known = chart->faults; known < chart->faults + chart->fault_count; known++)
        if (known->verdict == fault->verdict && known->uses_p2p == fault->uses_p2p &&
            is_same_end(known->from, fault->from) && is_same_end(known->to, fault->to))
            return;
    if (chart->fault_count < MOST_FAULTS)
        chart->faults[chart->fault_count++] = *fault;
}

void chart_note_corruption(struct chart *chart, struct end from, struct end to, uint64_t wrong,
                           uint64_t words)
{
    struct fault fault = {CORRUPT, from, to, .uses_p2p = chart_uses_p2p(chart, chart->spot)};
    snprintf(fault.detail.text, sizeof fault.detail.text, "%llu of %llu words arrived wrong",
             (unsigned long long)wrong, (unsigned long long)words);
    add_fault(chart, &fault);
}

static void add_end(struct text *text, const struct chart *chart, struct end end)
{
    if (end.is_host)
        text_add(text, "the host");
    else if (end.rank == UNKNOWN_RANK)
        text_add(text, "one of the GPUs, with all busy,");
    else
        text_add(text, "%s %d", chart_rank_noun(chart), end.rank);
}

struct phrase fault_describe(const struct chart *chart, const struct fault *fault)
{
    static const char *const verbs[] = {[CORRUPT] = "corrupts data", [HUNG] = "hangs", [FAILED] = "fails"};
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s from ", fault->uses_p2p ? "P2P" : "A copy");
    add_end(&text, chart, fault->from);
    text_add(&text, " to ");
    add_end(&text, chart, fault->to);
    text_add(&text, " %s: %s.", verbs[fault->verdict], fault->detail.text);
    return phrase;
}

static shmccl_status measure_pending(void *data)
{
    struct chart *chart = data;
    for (int rank = 0; rank < chart->size && chart->medium != MEDIUM_SHARED_MEMORY; rank++) {
        output_progress("Setting up %s %d", chart_rank_noun(chart), rank);
        isolate_renew(SECONDS_TO_START_CUDA);
        TRY(rig_add(rank, chart->medium == MEDIUM_GPUS ? rank : 0,
                    larger(chart->bytes, LATENCY_COPIES * LATENCY_BYTES)));
    }
    for (struct spot spot = {0}; spot.matrix < chart->matrix_count; advance(chart, &spot)) {
        if (cell_at(chart, spot)->verdict != PENDING)
            continue;
        output_progress("Matrix %d of %d, row %d, column %d; %d cells to go", spot.matrix + 1,
                        chart->matrix_count, spot.row, spot.column, count_pending(chart));
        chart->spot = spot;
        chart->is_measuring = true;
        isolate_renew(chart->timeout);
        TRY(chart->medium == MEDIUM_SHARED_MEMORY ? cell_measure_in_shared_memory(chart)
                                                  : cell_measure_on_gpus(chart));
    }
    return SHMCCL_OK;
}

static bool is_same_link(const struct chart *chart, struct spot a, struct spot b)
{
    struct matrix_kind kind = chart->matrices[b.matrix].kind;
    if (is_host_link(chart->matrices[a.matrix].kind))
        return is_host_link(kind) && (a.row == b.row || kind.quantity == HOST_LINK_TOGETHER);
    bool is_same_pair = (a.row == b.row && a.column == b.column) || (a.row == b.column && a.column == b.row);
    return !is_host_link(kind) && is_same_pair && chart_uses_p2p(chart, a) == chart_uses_p2p(chart, b);
}

/* Blames the cell that the child was at, and spares its link further trials. */
static void give_up_link(struct chart *chart, enum verdict verdict)
{
    struct spot at = chart->spot;
    struct matrix_kind kind = chart->matrices[at.matrix].kind;
    bool is_shared = kind.quantity == HOST_LINK_TOGETHER && chart_rows(chart, kind) > 1;
    struct end own = {.rank = is_shared ? UNKNOWN_RANK : at.row};
    struct end other = {is_host_link(kind) ? own.rank : at.column, is_host_link(kind)};
    bool is_inward = is_host_link(kind) ? at.column % DIRECTION_COUNT == DOWN : kind.reads;
    struct fault fault = {verdict, is_inward ? other : own, is_inward ? own : other,
                          .uses_p2p = chart_uses_p2p(chart, at)};
    snprintf(fault.detail.text, sizeof fault.detail.text, "%.200s", shmccl_last_error());
    add_fault(chart, &fault);

    for (int row = 0; row < chart_rows(chart, kind); row++)
        if (is_shared || row == at.row)
            cell_at(chart, (struct spot){at.matrix, row, at.column})->verdict = verdict;
    for (struct spot spot = {0}; spot.matrix < chart->matrix_count; advance(chart, &spot))
        if (cell_at(chart, spot)->verdict == PENDING &&
            (chart->is_of_claims_only || is_same_link(chart, at, spot)))
            cell_at(chart, spot)->verdict = SKIPPED;
}

shmccl_status chart_measure(struct chart *chart)
{
    for (struct spot spot = {0}; spot.matrix < chart->matrix_count; advance(chart, &spot))
        if (chart->is_of_claims_only && !chart_uses_p2p(chart, spot))
            cell_at(chart, spot)->verdict = SKIPPED;

    while (count_pending(chart) > 0) {
        chart->is_measuring = false;
        shmccl_status status =
            isolate("the transfer", SECONDS_TO_START_CUDA, measure_pending, chart, sizeof *chart);
        output_progress("%s", "");
        if (status != SHMCCL_OK && !chart->is_measuring)
            return error_set(
                status, "cannot set up buffers of %s on the GPUs: %s", phrase_bytes(chart->bytes).text,
                status == SHMCCL_ERR_TIMEOUT ? "the driver does not answer" : shmccl_last_error());
        if (status != SHMCCL_OK)
            give_up_link(chart, status == SHMCCL_ERR_TIMEOUT ? HUNG : FAILED);
    }
    return SHMCCL_OK;
}
