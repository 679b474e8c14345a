/*
 * Data-parallel training with shmccl. Start reading at take_step; network.c wraps the model and marks
 * gradients.
 *
 * Every rank shuffles the rows in the same way, and a step takes the next --batch of them, however many ranks
 * share the work. So the result does not depend on the number of ranks, apart from rounding.
 */
#include "checkpoint.h"
#include "fail.h"
#include "network.h"
#include "random.h"

#include <shmccl/ddp.h>

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#define FIRST_RATE 0.05F /* epoch n learns at this rate over n */
#define PROGRESS_STEPS 10

struct trainer {
    struct options options;
    shmccl_ddp *ddp;
    struct dataset train;
    struct dataset test;
    struct network network;
    struct checkpoint checkpoint;
    uint64_t step; /* how many are done, over all epochs */

    /* The same in every epoch: batches of places in `order`, one batch for each backward pass. */
    shmccl_ddp_epoch *passes;
    size_t pass_rows; /* over all ranks */
    size_t *order;    /* the training rows, shuffled */
    size_t *gathered; /* the rows of one pass */
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t divide_up(size_t value, size_t divisor)
{
    return (value + divisor - 1) / divisor;
}

/* ---- Data ---- */

static const char *read_data(void *context)
{
    struct trainer *trainer = context;
    return dataset_read(trainer->options.data, &trainer->train, &trainer->test);
}

static void load_data(struct trainer *trainer)
{
    check(shmccl_ddp_on_primary(trainer->ddp, read_data, trainer));
    struct bytes *parts[] = {&trainer->train.images, &trainer->train.labels, &trainer->test.images,
                             &trainer->test.labels};
    for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++)
        check(shmccl_ddp_broadcast(trainer->ddp, &parts[i]->start, &parts[i]->length));
}

/* A rank's batch is its share of a run of `pass_rows` places. That need not be a multiple of the ranks. */
static size_t split_at_pass(size_t *places, size_t count, void *context)
{
    size_t pass_rows = *(const size_t *)context;
    size_t taken = 1;
    while (taken < count && places[taken] / pass_rows == places[0] / pass_rows)
        taken++;
    return taken;
}

static void plan_passes(struct trainer *trainer)
{
    size_t rows = dataset_rows(&trainer->train);
    int ranks = shmccl_ddp_size(trainer->ddp);
    trainer->pass_rows = trainer->options.batch / trainer->options.accumulate;
    if (trainer->pass_rows < (size_t)ranks)
        fail("a pass of %zu rows (--batch over --accumulate) is too small for %d ranks", trainer->pass_rows,
             ranks);
    check(shmccl_ddp_batches_by(trainer->ddp, rows, split_at_pass, &trainer->pass_rows, &trainer->passes));
    trainer->order = allocate(rows * sizeof *trainer->order);
    trainer->gathered = allocate(trainer->pass_rows * sizeof *trainer->gathered);
}

static void shuffle(size_t *order, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        size_t other = random_next(&seed) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

/* ---- Checkpoints ---- */

static void fetch_state(struct trainer *trainer)
{
    const struct network *network = &trainer->network;
    network->backend->copy(trainer->checkpoint.state.start, network->state, network->state_bytes);
    trainer->checkpoint.step = trainer->step;
}

static const char *save(void *context)
{
    struct trainer *trainer = context;
    fetch_state(trainer);
    return checkpoint_write(&trainer->checkpoint);
}

/* A new run saves at once, so that a path that cannot be written costs no training. */
static const char *read_or_save(void *context)
{
    struct trainer *trainer = context;
    bool found;
    const char *wrong = checkpoint_read(&trainer->checkpoint, &found);
    return wrong || found ? wrong : save(trainer);
}

static void resume(struct trainer *trainer)
{
    struct checkpoint *checkpoint = &trainer->checkpoint;
    *checkpoint = (struct checkpoint){
        .path = trainer->options.checkpoint,
        .traits = {[TRAIT_PIXELS] = dataset_pixels(&trainer->train),
                   [TRAIT_HIDDEN] = trainer->options.hidden,
                   [TRAIT_BATCH] = trainer->options.batch,
                   [TRAIT_ROWS] = dataset_rows(&trainer->train)},
        .state = {allocate(trainer->network.state_bytes), trainer->network.state_bytes},
    };
    if (!checkpoint->path)
        return;
    check(shmccl_ddp_on_primary(trainer->ddp, read_or_save, trainer));

    /* Where all ranks know the length, the collectives of shmccl.h serve as they are. */
    shmccl_comm *comm = shmccl_ddp_comm(trainer->ddp);
    void *state = checkpoint->state.start;
    check(shmccl_broadcast(&checkpoint->step, &trainer->step, 1, SHMCCL_UINT64, 0, comm, SHMCCL_HOST));
    check(shmccl_broadcast(state, state, checkpoint->state.length, SHMCCL_UINT8, 0, comm, SHMCCL_HOST));
    trainer->network.backend->copy(trainer->network.state, state, checkpoint->state.length);
    if (shmccl_ddp_is_primary(trainer->ddp) && trainer->step > 0)
        printf("resuming after step %" PRIu64 "\n", trainer->step);
}

/* ---- Training ---- */

/*
 * A filler batch has weight 0. There is nothing to compute for it, since gradients that are not marked count
 * as zero.
 */
static void run_pass(struct trainer *trainer, size_t pass, size_t step_rows, struct score *score)
{
    size_t count = shmccl_ddp_batch_weight(trainer->passes, pass);
    if (count == 0)
        return;
    const size_t *places = shmccl_ddp_batch_rows(trainer->passes, pass);
    for (size_t i = 0; i < count; i++)
        trainer->gathered[i] = trainer->order[places[i]];
    network_forward(&trainer->network, &trainer->train, trainer->gathered, count, 1.0F / step_rows, score);
    network_backward(&trainer->network, count);
}

/*
 * Each rank works out the mean gradient of its own rows, and their number is its weight. Returns the mean
 * loss.
 */
static double take_step(struct trainer *trainer, size_t step_in_epoch, float rate)
{
    shmccl_ddp_model *model = trainer->network.model;
    size_t first = step_in_epoch * trainer->options.accumulate;
    size_t end = smaller(first + trainer->options.accumulate, shmccl_ddp_batch_count(trainer->passes));
    uint64_t rows = 0;
    for (size_t pass = first; pass < end; pass++)
        rows += shmccl_ddp_batch_weight(trainer->passes, pass);

    struct score score = {0};
    check(shmccl_ddp_zero_gradients(model));
    check(shmccl_ddp_set_weight(model, rows));
    for (size_t pass = first; pass < end; pass++) {
        check(shmccl_ddp_no_sync(model, pass + 1 < end));
        run_pass(trainer, pass, rows, &score);
        check(shmccl_ddp_finish(model));
    }
    network_descend(&trainer->network, rate);

    check(shmccl_ddp_totals(trainer->ddp, &score.loss, &rows));
    return score.loss / rows;
}

/* Goes from the present step to the end of its epoch, or to `last_step` if that comes first. */
static void train_epoch(struct trainer *trainer, size_t epoch_steps, uint64_t last_step)
{
    size_t epoch = trainer->step / epoch_steps + 1;
    uint64_t first = trainer->step;
    uint64_t end = smaller(epoch * epoch_steps, last_step);
    bool primary = shmccl_ddp_is_primary(trainer->ddp);
    bool show_progress = primary && !trainer->options.verbose && isatty(STDERR_FILENO);
    shuffle(trainer->order, dataset_rows(&trainer->train), (uint64_t)trainer->options.seed << 32 | epoch);

    double loss_sum = 0;
    while (trainer->step < end) {
        size_t step_in_epoch = trainer->step++ % epoch_steps;
        double loss = take_step(trainer, step_in_epoch, FIRST_RATE / epoch);
        if (!isfinite(loss))
            fail("training has diverged: the loss of step %" PRIu64 " is %g", trainer->step, loss);
        loss_sum += loss;
        if (primary && trainer->options.verbose)
            printf("step %" PRIu64 ": loss %.9f\n", trainer->step, loss);
        if (show_progress && step_in_epoch % PROGRESS_STEPS == 0)
            fprintf(stderr, "\repoch %zu: step %zu of %zu, loss %.4f\033[K", epoch, step_in_epoch + 1,
                    epoch_steps, loss);
    }
    if (show_progress)
        fputs("\r\033[K", stderr);
    if (primary)
        printf("epoch %zu: mean loss %.4f over %" PRIu64 " steps\n", epoch, loss_sum / (end - first),
               end - first);
}

static void train(struct trainer *trainer)
{
    size_t epoch_steps = divide_up(dataset_rows(&trainer->train), trainer->options.batch);
    uint64_t last_step = smaller(trainer->options.epochs * epoch_steps, trainer->options.steps);
    while (trainer->step < last_step) {
        train_epoch(trainer, epoch_steps, last_step);
        if (trainer->checkpoint.path)
            check(shmccl_ddp_on_primary(trainer->ddp, save, trainer));
    }
    if (trainer->options.verbose) {
        fetch_state(trainer);
        printf("rank %d: state checksum %08lx\n", shmccl_ddp_rank(trainer->ddp),
               crc32_z(0, trainer->checkpoint.state.start, trainer->checkpoint.state.length));
    }
}

static void test(struct trainer *trainer)
{
    size_t rows = smaller(dataset_rows(&trainer->test), trainer->options.test_rows);
    shmccl_ddp_epoch *batches;
    check(shmccl_ddp_batches(trainer->ddp, rows, trainer->pass_rows, &batches));
    struct score score = {0};
    for (size_t i = 0; shmccl_ddp_batch_weight(batches, i) > 0; i++)
        network_forward(&trainer->network, &trainer->test, shmccl_ddp_batch_rows(batches, i),
                        shmccl_ddp_batch_size(batches, i), 0, &score);
    shmccl_ddp_epoch_destroy(batches);

    check(shmccl_ddp_totals(trainer->ddp, &score.loss, &score.correct));
    if (shmccl_ddp_is_primary(trainer->ddp))
        printf("test loss: %.4f\ntest accuracy: %.4f\n", score.loss / rows, (double)score.correct / rows);
}

/* If a standard stream is closed, a file of CUDA or the checkpoint would take its number, and its output. */
static void fill_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            fail("cannot open /dev/null");
}

int main(int argc, char **argv)
{
    fill_standard_streams();
    setlinebuf(stdout);
    struct trainer trainer = {.options = options_parse(argc, argv)};
    check(shmccl_ddp_init(trainer.options.backend, NULL, &trainer.ddp));
    load_data(&trainer);
    plan_passes(&trainer);
    size_t pixels = dataset_pixels(&trainer.train);
    network_create(&trainer.network, trainer.ddp, &trainer.options, pixels, trainer.pass_rows);
    if (shmccl_ddp_is_primary(trainer.ddp))
        printf("model %zu-%zu-%d, %zu training rows, back end %s, world size %d\n", pixels,
               trainer.options.hidden, CLASSES, dataset_rows(&trainer.train), trainer.network.backend->name,
               shmccl_ddp_size(trainer.ddp));

    resume(&trainer);
    train(&trainer);
    test(&trainer);

    network_destroy(&trainer.network);
    shmccl_ddp_epoch_destroy(trainer.passes);
    dataset_free(&trainer.train);
    dataset_free(&trainer.test);
    free(trainer.checkpoint.state.start);
    free(trainer.order);
    free(trainer.gathered);
    shmccl_ddp_close(trainer.ddp);
    return EXIT_SUCCESS;
}
