/* Shares rows among the ranks. Each rank cuts every rank's rows, so all agree on the number of steps. */
#include "base/numbers.h"
#include "ddp/job.h"

#include <stdlib.h>

struct shmccl_ddp_epoch {
    size_t batch_count; /* with the fillers */
    size_t real_count;  /* without */
    size_t *rows;
    size_t *starts; /* batch b is rows[starts[b]] to rows[starts[b + 1] - 1] */
};

struct batching {
    size_t row_count;
    int size;
    shmccl_ddp_splitter *splitter;
    void *context;
};

static const size_t filler_rows[] = {0};

/* Fills `epoch` with the batches of `rank`, and raises its batch count to cover them. */
static shmccl_status cut(const struct batching *batching, int rank, shmccl_ddp_epoch *epoch)
{
    size_t count = 0;
    for (size_t row = rank; row < batching->row_count; row += batching->size)
        epoch->rows[count++] = row;

    epoch->real_count = 0;
    for (size_t start = 0; start < count;) {
        size_t taken = batching->splitter(epoch->rows + start, count - start, batching->context);
        if (taken == 0 || taken > count - start)
            return error_set(SHMCCL_ERR_ARGUMENT,
                             "shmccl_ddp_batches_by: the splitter returned %zu for batch %zu of rank %d, "
                             "which can have 1 to %zu rows",
                             taken, epoch->real_count, rank, count - start);
        start += taken;
        epoch->starts[++epoch->real_count] = start;
    }
    epoch->batch_count = larger(epoch->batch_count, epoch->real_count);
    return SHMCCL_OK;
}

static shmccl_status fill(const struct batching *batching, int own_rank, shmccl_ddp_epoch *epoch)
{
    size_t most = divide_up(batching->row_count, batching->size);
    epoch->rows = calloc(larger(most, 1), sizeof *epoch->rows);
    epoch->starts = calloc(most + 1, sizeof *epoch->starts);
    if (!epoch->rows || !epoch->starts)
        return error_system("no room for the batches of %zu rows", batching->row_count);
    /* This rank comes last, so that its batches are the ones that stay. */
    for (int turn = 1; turn <= batching->size; turn++)
        TRY(cut(batching, (own_rank + turn) % batching->size, epoch));
    return SHMCCL_OK;
}

shmccl_status shmccl_ddp_batches_by(const shmccl_ddp *ddp, size_t row_count, shmccl_ddp_splitter *splitter,
                                    void *context, shmccl_ddp_epoch **epoch)
{
    REFUSE_NULL(ddp);
    REFUSE_NULL(splitter);
    REFUSE_NULL(epoch);
    if (row_count >= PTRDIFF_MAX / sizeof(size_t))
        return error_set(SHMCCL_ERR_ARGUMENT, "row_count %zu is too large to cut into batches", row_count);
    shmccl_ddp_epoch *made = calloc(1, sizeof *made);
    if (!made)
        return error_system("%s", __func__);
    struct batching batching = {row_count, shmccl_ddp_size(ddp), splitter, context};
    shmccl_status status = fill(&batching, shmccl_ddp_rank(ddp), made);
    if (status == SHMCCL_OK)
        *epoch = made;
    else
        shmccl_ddp_epoch_destroy(made);
    return status;
}

static size_t take_fixed(size_t *rows, size_t count, void *batch_size)
{
    (void)rows;
    return smaller(count, *(const size_t *)batch_size);
}

shmccl_status shmccl_ddp_batches(const shmccl_ddp *ddp, size_t row_count, size_t batch_size,
                                 shmccl_ddp_epoch **epoch)
{
    REFUSE_NULL(ddp);
    REFUSE_NULL(epoch);
    if (batch_size == 0)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: batch_size is 0", __func__);
    return shmccl_ddp_batches_by(ddp, row_count, take_fixed, &batch_size, epoch);
}

size_t shmccl_ddp_batch_count(const shmccl_ddp_epoch *epoch)
{
    return epoch ? epoch->batch_count : 0;
}

const size_t *shmccl_ddp_batch_rows(const shmccl_ddp_epoch *epoch, size_t batch)
{
    if (!epoch || batch >= epoch->batch_count)
        return NULL;
    return batch < epoch->real_count ? epoch->rows + epoch->starts[batch] : filler_rows;
}

size_t shmccl_ddp_batch_size(const shmccl_ddp_epoch *epoch, size_t batch)
{
    if (!epoch || batch >= epoch->batch_count)
        return 0;
    return batch < epoch->real_count ? shmccl_ddp_batch_weight(epoch, batch) : LENGTH_OF(filler_rows);
}

size_t shmccl_ddp_batch_weight(const shmccl_ddp_epoch *epoch, size_t batch)
{
    if (!epoch || batch >= epoch->real_count)
        return 0;
    return epoch->starts[batch + 1] - epoch->starts[batch];
}

void shmccl_ddp_epoch_destroy(shmccl_ddp_epoch *epoch)
{
    if (!epoch)
        return;
    free(epoch->rows);
    free(epoch->starts);
    free(epoch);
}
