#include "plan/cost.h"

#include "plan/chunking.h"

/*
 * A kernel that moves data keeps SMs from the program, so its time counts a quarter more. A runtime call
 * keeps the program's thread, so half of its time counts even where the link is the limit.
 */
#define KERNEL_SURCHARGE 4
#define CALL_SURCHARGE 2

/* What the link is idle for between two dependent operations of a stream. */
#define TRIPS_PER_OPERATION 2

/* The kernels that publish and match the header; a stream's first wait and last signal; its fork and join. */
#define HEADER_CALLS 2
#define CALLS_PER_CHANNEL 2
#define CALLS_PER_FORK 3

/* A CPU takes about this many times as long to decode and add a source as to add an exact one. */
#define CODED_ADDING_FACTOR 2

/* A longer call has the same plan, and could overflow. */
#define LONGEST_SHARD ((uint64_t)1 << 40)

struct model {
    const uint32_t *figures;
    const struct workload *workload;
    uint64_t up; /* bytes */
    uint64_t down;
    uint64_t hops;
    uint64_t added; /* by a reducer, in bytes of an exact sum that would take as long */
    bool is_coded;
};

static uint64_t time_of(const struct model *model, uint64_t bytes, enum figure rate)
{
    return bytes * 1000 / larger(1, model->figures[rate]);
}

/* The first of `parts` goes up and then down. The others go both ways at once, as far as the link allows. */
static uint64_t transfer_time(const struct model *model, enum figure writer, enum figure reader,
                              uint64_t parts)
{
    uint64_t up = time_of(model, model->up, writer);
    uint64_t down = time_of(model, model->down, reader);
    uint64_t both = smaller(model->up, model->down);
    uint64_t link =
        time_of(model, both, FIGURE_DUPLEX) + time_of(model, model->up + model->down - 2 * both, FIGURE_COPY);
    uint64_t overlapped = smaller(up + down, larger(link, larger(up, down)));
    return overlapped + (up + down - overlapped) / parts;
}

/* Half of each word is its flag. */
static uint64_t ll_time(const struct model *model)
{
    return 2 * (model->figures[FIGURE_TRIP] +
                larger(time_of(model, model->up, FIGURE_WRITE), time_of(model, model->down, FIGURE_READ)));
}

/* A hop is a fence, a poll and a read. The blocks keep in step, so only rounds overlap the two directions. */
static uint64_t kernel_time(const struct model *model, uint64_t rounds)
{
    uint64_t trip = model->figures[FIGURE_TRIP];
    /* A coded reduction also loads one source after another. */
    uint64_t round_trips = 3 * model->hops + (model->is_coded ? model->workload->size : 0);
    uint64_t transfer =
        larger(transfer_time(model, FIGURE_WRITE, FIGURE_READ, rounds), (rounds - 1) * round_trips * trip);
    return (3 * model->hops + 2 + smaller(rounds - 1, FRAME_COUNT)) * trip + transfer +
           transfer / KERNEL_SURCHARGE;
}

/* A part has an upload. Each hop has a wait, and then a kernel, or else a download and one more operation. */
static uint64_t copies_time(const struct model *model, bool is_mixed, uint64_t parts, uint64_t channels)
{
    const struct workload *workload = model->workload;
    uint64_t copies = workload->size > 2 && !workload->recipe->has_reducers ? 2 : 1;
    /* A kernel codes before the upload. One decodes after the last download, unless it reduces there. */
    uint64_t codings = model->is_coded ? 1 + (!is_mixed && model->hops > 1) : 0;
    uint64_t operations = codings + copies + model->hops * (is_mixed ? 2 : 2 + copies);
    uint64_t calls = HEADER_CALLS + parts * operations +
                     channels * (CALLS_PER_CHANNEL + (channels > 1 ? CALLS_PER_FORK : 0));
    uint64_t gaps = (HEADER_CALLS + CALLS_PER_CHANNEL + operations * divide_up(parts, channels)) *
                    TRIPS_PER_OPERATION * model->figures[FIGURE_TRIP];
    uint64_t overlapping = channels > 1 ? parts : 1;
    uint64_t transfer = transfer_time(model, FIGURE_COPY, is_mixed ? FIGURE_READ : FIGURE_COPY, overlapping);
    if (is_mixed)
        transfer += time_of(model, model->down, FIGURE_READ) / KERNEL_SURCHARGE;
    /* There the kernel also writes the shard that it has reduced. */
    if (is_mixed && model->hops > 1)
        transfer += time_of(model, model->up / workload->size, FIGURE_WRITE);
    if (workload->recipe->has_reducers) {
        uint64_t adding = time_of(model, model->added, FIGURE_CPU);
        transfer = larger(transfer, adding) + smaller(transfer, adding) / overlapping;
    }
    uint64_t enqueuing = workload->is_captured ? 0 : calls * model->figures[FIGURE_CALL];
    return larger(enqueuing, gaps + transfer) + enqueuing / CALL_SURCHARGE;
}

uint64_t cost_predict(const struct figures *figures, const struct workload *workload, const struct plan *plan)
{
    const struct traffic *traffic = &workload->recipe->traffic;
    uint64_t shard = smaller(workload->shard_bytes, LONGEST_SHARD);
    struct coding coding = {plan->format, workload->dtype};
    uint64_t up = shard_count_for(traffic->up, workload->size);
    struct model model = {figures->of,
                          workload,
                          slot_bytes(coding, shard) * up,
                          slot_bytes(coding, shard) * shard_count_for(traffic->down, workload->size),
                          traffic->hops,
                          shard * up * (plan->format ? CODED_ADDING_FACTOR : 1),
                          plan->format != FORMAT_EXACT};
    uint64_t launch = figures->of[FIGURE_CALL];
    if (plan->is_ll)
        return launch + ll_time(&model);
    struct chunking chunking =
        chunking_for(&plan->chunks, coding, workload->frame_bytes / workload->size, shard);
    uint64_t parts = larger(1, divide_up(shard, chunking.chunk));
    if (route_has_copies(plan->route))
        return launch + copies_time(&model, plan->route == ROUTE_MIXED, parts, chunking.channel_count);
    return launch + kernel_time(&model, divide_up(parts, chunking.channel_count));
}
