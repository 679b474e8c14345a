#include "unit/plan/checker.h"

#include "plan/placement.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

enum side {
    READING, /* signals "consumed" */
    WRITING, /* signals "posted" */
    SIDE_COUNT
};

#define CLOCK_LENGTH (SIDE_COUNT * SHMCCL_MAX_RANKS)

/* One side of one rank in one channel. Clocks have an entry for each stream of the channel. */
struct stream {
    uint32_t clock[CLOCK_LENGTH];
    uint32_t past[CLOCK_LENGTH]; /* the clock at its last signal */
    /* The signal that ended the previous call, and then those of this one. */
    uint64_t *signals;
    uint32_t *signal_clocks;
    size_t signal_count;
    size_t signal_capacity;
};

struct slot_cell {
    struct symbol symbol;
    int writer;
    uint32_t written_at;
    uint64_t readers; /* since then; `read_at` says when */
};

struct pipeline {
    int index;
    int size;    /* the ranks, and then their reducers where they can have any */
    int walking; /* how many of those take part in this call */
    size_t frame_bytes;
    struct placement_state places[SHMCCL_MAX_RANKS];
    bool keeps_order; /* of all of a rank's moves */
    struct stream streams[CLOCK_LENGTH];
    struct walk walks[SHMCCL_MAX_RANKS];
    struct slot_cell *cells;
    uint32_t *read_at;
    const char *flaw;
};

static void *resize(void *block, size_t bytes)
{
    block = realloc(block, bytes);
    if (!block)
        cr_assert_fail("out of memory");
    return block;
}

static void *allocate(size_t bytes)
{
    return memset(resize(NULL, bytes), 0, bytes);
}

static void report(struct pipeline *pipeline, const char *flaw)
{
    pipeline->flaw = pipeline->flaw ? pipeline->flaw : flaw;
}

/* ---- Happens-before ---- */

static int stream_index(int rank, enum side side)
{
    return rank * SIDE_COUNT + side;
}

static struct stream *stream_of(struct pipeline *pipeline, int rank, enum side side)
{
    return &pipeline->streams[stream_index(rank, side)];
}

static void join(const struct pipeline *pipeline, uint32_t *restrict clock, const uint32_t *restrict other)
{
    for (int index = SIDE_COUNT * pipeline->size; index-- > 0;)
        clock[index] = clock[index] > other[index] ? clock[index] : other[index];
}

static void signal_value(struct pipeline *pipeline, int rank, enum side side, uint64_t value)
{
    struct stream *stream = stream_of(pipeline, rank, side);
    size_t length = (size_t)SIDE_COUNT * pipeline->size;
    if (stream->signal_count == stream->signal_capacity) {
        stream->signal_capacity = 2 * stream->signal_capacity + 16;
        stream->signals = resize(stream->signals, stream->signal_capacity * sizeof(uint64_t));
        stream->signal_clocks =
            resize(stream->signal_clocks, stream->signal_capacity * length * sizeof(uint32_t));
    }
    memcpy(stream->signal_clocks + stream->signal_count * length, stream->clock, length * sizeof(uint32_t));
    memcpy(stream->past, stream->clock, length * sizeof(uint32_t));
    stream->signals[stream->signal_count++] = value;
    stream->clock[stream_index(rank, side)]++;
}

/* False if the need is not met yet. Else the waiter learns what the signaller knew, and no more. */
static bool await(struct pipeline *pipeline, int rank, enum side side, struct wait_target need)
{
    if (need.rank == rank)
        return true;
    const struct stream *peer = stream_of(pipeline, need.rank, side == READING ? WRITING : READING);
    size_t first = peer->signal_count;
    while (first > 0 && counter_reached(peer->signals[first - 1], need.target))
        first--;
    if (first == peer->signal_count)
        return false;
    /* An executor with one counter could pass such a target earlier than one with two. */
    if (peer->signals[first] != need.target)
        report(pipeline, "a move waits for a step that the peer does not make");
    join(pipeline, stream_of(pipeline, rank, side)->clock,
         peer->signal_clocks + first * SIDE_COUNT * pipeline->size);
    return true;
}

static bool await_needs(struct pipeline *pipeline, int rank, const struct move *move)
{
    const struct walk *walk = &pipeline->walks[rank];
    for (int index = 0; index < walk_need_count(walk, move); index++)
        if (!await(pipeline, rank, index < move->step->source_count ? READING : WRITING,
                   walk_need(walk, move, index)))
            return false;
    return true;
}

/* ---- Memory ---- */

static size_t find_slot_cell(struct pipeline *pipeline, int writer, int rank, const struct move *move,
                             int slot, size_t cell)
{
    size_t frame_bytes = pipeline->frame_bytes;
    struct slot_place place =
        place_slot(pipeline->places[rank], &pipeline->walks[rank], move, writer, slot, frame_bytes);
    uint64_t offset = place.offset + cell * CELL_BYTES;
    uint64_t frame = offset / frame_bytes;
    if ((frame != move->frame && pipeline->places[rank].placement != PLACEMENT_REPLY) ||
        frame >= FRAME_COUNT) {
        report(pipeline, "a slot lies outside its frame");
        return 0;
    }
    return ((size_t)place.outbox * FRAME_COUNT * frame_bytes + offset) / CELL_BYTES;
}

static bool knows_of_write(const uint32_t *clock, const struct slot_cell *cell)
{
    return cell->written_at <= clock[stream_index(cell->writer, WRITING)];
}

static struct symbol read_slot(struct pipeline *pipeline, int writer, int rank, const struct move *move,
                               size_t cell)
{
    size_t index = find_slot_cell(pipeline, writer, rank, move, move->step->read_slot, cell);
    const uint32_t *clock = stream_of(pipeline, rank, READING)->clock;
    if (!knows_of_write(clock, &pipeline->cells[index]))
        report(pipeline, "a slot may be read before it is written");
    pipeline->cells[index].readers |= rank_bit(rank);
    pipeline->read_at[index * pipeline->size + rank] = clock[stream_index(rank, READING)];
    return pipeline->cells[index].symbol;
}

static void write_slot(struct pipeline *pipeline, int rank, const struct move *move, size_t cell,
                       struct symbol symbol)
{
    size_t index = find_slot_cell(pipeline, rank, rank, move, move->step->write_slot, cell);
    const uint32_t *clock = stream_of(pipeline, rank, WRITING)->clock;
    for (uint64_t readers = pipeline->cells[index].readers; readers; readers &= readers - 1) {
        int reader = __builtin_ctzll(readers);
        if (pipeline->read_at[index * pipeline->size + reader] > clock[stream_index(reader, READING)])
            report(pipeline, "a slot may be overwritten before its last read");
    }
    if (!knows_of_write(clock, &pipeline->cells[index]))
        report(pipeline, "two ranks may write a slot at once");
    pipeline->cells[index] =
        (struct slot_cell){symbol, rank, .written_at = clock[stream_index(rank, WRITING)]};
}

/* Nothing orders the channels within a call, so they must not share a cell. */
static struct symbol *touch(struct pipeline *pipeline, struct memory *memory, size_t index)
{
    if (index >= memory->length) {
        report(pipeline, "a move reaches past a buffer");
        return memory->cells;
    }
    if (memory->channels[index] >= 0 && memory->channels[index] != pipeline->index)
        report(pipeline, "two channels touch the same bytes");
    memory->channels[index] = (int8_t)pipeline->index;
    return &memory->cells[index];
}

static struct symbol combine_sources(struct pipeline *pipeline, int rank, struct memory *memory,
                                     const struct move *move, size_t cell)
{
    const struct walk *walk = &pipeline->walks[rank];
    struct symbol sum = {0};
    for (int index = 0; index < (move->step->reduces ? move->step->source_count : 1); index++) {
        int source = walk_source(walk, move, index).rank;
        struct symbol next =
            source == rank
                ? *touch(pipeline, memory, memory->input + walk_input_offset(walk, move) / CELL_BYTES + cell)
                : read_slot(pipeline, source, rank, move, cell);
        if (index > 0)
            report(pipeline, symbol_combine(&sum, next));
        else
            sum = next;
        sum.is_out_of_order |= move->step->reduces && __builtin_popcountll(next.ranks) > 1;
    }
    sum.finishes += move->step->reduces && move->step->finishes;
    return sum;
}

static void make_move(struct pipeline *pipeline, int rank, struct memory *memory, const struct move *move)
{
    struct walk *walk = &pipeline->walks[rank];
    const struct step *step = move->step;
    bool reads = step->source_count > 1 || walk_source(walk, move, 0).rank != rank;
    bool writes = step->write_slot != STEP_NONE;
    uint32_t *reading = stream_of(pipeline, rank, READING)->clock;
    uint32_t *writing = stream_of(pipeline, rank, WRITING)->clock;
    if (reads && writes)
        join(pipeline, writing, reading);
    else if (pipeline->keeps_order && writes)
        join(pipeline, writing, stream_of(pipeline, rank, READING)->past);
    for (size_t cell = 0; cell < move->bytes / CELL_BYTES; cell++) {
        struct symbol result = combine_sources(pipeline, rank, memory, move, cell);
        if (writes)
            write_slot(pipeline, rank, move, cell, result);
        if (step->output != STEP_NONE)
            *touch(pipeline, memory, memory->output + walk_output_offset(walk, move) / CELL_BYTES + cell) =
                result;
    }
    uint64_t progress = walk_pass(walk);
    if (reads)
        signal_value(pipeline, rank, READING, progress);
    if (writes)
        signal_value(pipeline, rank, WRITING, progress);
}

/* ---- Calls ---- */

static void walk_all(struct pipeline *pipeline, struct memory *memories)
{
    for (bool has_moved = true, is_blocked = false; has_moved && !pipeline->flaw;) {
        has_moved = is_blocked = false;
        for (int rank = 0; rank < pipeline->walking; rank++) {
            struct move move;
            bool has_more;
            while ((has_more = walk_find(&pipeline->walks[rank], &move)) &&
                   await_needs(pipeline, rank, &move)) {
                make_move(pipeline, rank, &memories[rank], &move);
                has_moved = true;
            }
            is_blocked |= has_more;
        }
        if (is_blocked && !has_moved)
            report(pipeline, "the ranks deadlock");
    }
}

/* The end of a call is signalled before the headers are matched, so it passes on nothing learnt from them. */
static void signal_end(struct pipeline *pipeline, int rank, uint64_t base)
{
    for (enum side side = READING; side < SIDE_COUNT; side++) {
        stream_of(pipeline, rank, side)->signal_count = 0;
        signal_value(pipeline, rank, side, base);
    }
}

/* A rank begins a call after all of its previous one, and after what `begun` knows. */
static void leave_call(struct pipeline *pipeline, int rank, const uint32_t *begun)
{
    uint32_t *reading = stream_of(pipeline, rank, READING)->clock;
    uint32_t *writing = stream_of(pipeline, rank, WRITING)->clock;
    join(pipeline, reading, begun);
    join(pipeline, reading, writing);
    join(pipeline, writing, reading);
    reading[stream_index(rank, READING)]++;
    writing[stream_index(rank, WRITING)]++;
}

static void run_channel(struct checker *checker, struct pipeline *pipeline, const struct chunking *chunkings)
{
    uint32_t begun[CLOCK_LENGTH] = {0};
    for (int rank = 0; rank < checker->size && !checker->ignores_headers; rank++)
        for (enum side side = READING; side < SIDE_COUNT; side++)
            begun[stream_index(rank, side)] =
                stream_of(pipeline, rank, side)->clock[stream_index(rank, side)] - 1;

    bool walks = checker->idle_channels_walk || (uint32_t)pipeline->index < chunkings[0].channel_count;
    struct channel *channels = checker->channels[pipeline->index];
    for (int rank = 0; rank < checker->size && walks; rank++) {
        const struct call *call = &checker->calls[rank];
        pipeline->walks[rank] =
            walk_begin(*schedule_find(&checker->schedules[rank], call->signature.kind), call->inputs,
                       call->outputs, chunkings[rank], pipeline->index, channels[rank]);
        if (checker->is_host)
            pipeline->places[rank].placement = placement_of(call->signature.kind, checker->size);
        checker->most_rounds = larger(checker->most_rounds, pipeline->walks[rank].rounds);
    }
    bool has_reducers = checker->calls[0].signature.kind.is.algorithm == ALGORITHM_CPU;
    pipeline->keeps_order = checker->is_host && !checker->ignores_order;
    pipeline->walking = has_reducers ? pipeline->size : checker->size;
    for (int rank = 0; rank < pipeline->walking - checker->size && walks; rank++) {
        pipeline->walks[checker->size + rank] = pipeline->walks[rank];
        pipeline->walks[checker->size + rank].schedule = checker->schedules[rank].reducer;
    }
    if (walks)
        walk_all(pipeline, checker->memories);
    /* A reducer matches no headers, and so learns nothing at the end of a call. */
    for (int reducer = checker->size; reducer < pipeline->size && walks; reducer++)
        signal_end(pipeline, reducer, walk_end(&pipeline->walks[0]).base);
    for (int rank = 0; rank < checker->size; rank++) {
        if (walks) {
            placement_advance(&pipeline->places[rank], &pipeline->walks[rank]);
            channels[rank] = walk_end(&pipeline->walks[rank]);
            signal_end(pipeline, rank, channels[rank].base);
        }
        leave_call(pipeline, rank, begun);
    }
}

const char *checker_run(struct checker *checker, const struct order *order)
{
    struct chunking chunkings[SHMCCL_MAX_RANKS] = {0};
    checker->serial++;
    checker->most_rounds = 0;
    for (int rank = 0; rank < checker->size; rank++) {
        struct call *call = &checker->calls[rank];
        memory_prepare(&checker->memories[rank], order, checker->serial, rank, checker->size, call);
        chunkings[rank] =
            call_chunking(call, schedule_find(&checker->schedules[rank], order->kind), &checker->capacity);
        if (chunkings[rank].chunk != chunkings[0].chunk ||
            chunkings[rank].channel_count != chunkings[0].channel_count)
            return "the ranks pace a call differently";
        if (chunkings[rank].chunk == 0 || chunkings[rank].chunk % LINE_BYTES != 0)
            return "a chunk is not a number of whole lines";
    }
    const char *flaw = NULL;
    for (int index = 0; index < checker->capacity.channel_count && !flaw; index++) {
        run_channel(checker, checker->pipelines[index], chunkings);
        flaw = checker->pipelines[index]->flaw;
    }
    for (int rank = 0; rank < checker->size && !flaw; rank++)
        flaw = memory_verify(&checker->memories[rank], order->kind.is.algorithm != ALGORITHM_RING);
    return flaw;
}

static struct pipeline *create_pipeline(struct checker *checker, int index)
{
    int size = checker->schedules[0].reducer.steps ? 2 * checker->size : checker->size;
    size_t cells = size * FRAME_COUNT * checker->capacity.frame_bytes / CELL_BYTES;
    struct pipeline *pipeline = allocate(sizeof *pipeline);
    pipeline->index = index;
    pipeline->size = size;
    pipeline->frame_bytes = checker->capacity.frame_bytes;
    pipeline->cells = allocate(cells * sizeof *pipeline->cells);
    pipeline->read_at = allocate(cells * size * sizeof *pipeline->read_at);
    for (int rank = 0; rank < size; rank++) {
        checker->channels[index][rank].base = FIRST_BASE;
        signal_end(pipeline, rank, FIRST_BASE);
    }
    return pipeline;
}

struct checker *checker_create(int size, const uint8_t *ring, struct capacity capacity)
{
    struct checker *checker = allocate(sizeof *checker);
    checker->size = size;
    checker->capacity = capacity;
    for (int rank = 0; rank < size; rank++)
        cr_assert_eq(schedule_table_build(rank, size, ring, &checker->schedules[rank]), SHMCCL_OK);
    for (int index = 0; index < capacity.channel_count; index++)
        checker->pipelines[index] = create_pipeline(checker, index);
    return checker;
}

void checker_destroy(struct checker *checker)
{
    for (int rank = 0; rank < checker->size; rank++) {
        schedule_table_free(&checker->schedules[rank]);
        memory_free(&checker->memories[rank]);
    }
    for (int index = 0; index < checker->capacity.channel_count; index++) {
        struct pipeline *pipeline = checker->pipelines[index];
        for (int stream = 0; stream < CLOCK_LENGTH; stream++) {
            free(pipeline->streams[stream].signals);
            free(pipeline->streams[stream].signal_clocks);
        }
        free(pipeline->cells);
        free(pipeline->read_at);
        free(pipeline);
    }
    free(checker);
}
