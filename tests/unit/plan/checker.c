#include "unit/plan/checker.h"

#include "plan/chunking.h"
#include "plan/recipes.h"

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
    char *addresses;
    struct inboxes inboxes[SHMCCL_MAX_RANKS];
    struct memory_map maps[SHMCCL_MAX_RANKS];
    size_t cell_count;
    bool keeps_order; /* of all of a rank's moves */
    struct stream streams[CLOCK_LENGTH];
    struct walk walks[SHMCCL_MAX_RANKS];
    struct slot_cell *cells;
    uint32_t *read_at;
    const char *flaw;
};

/* What the addresses of every rank's own buffers point into. */
static char buffer_addresses[16 * MIB];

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

/* False if the wait is not met yet. Else the waiter learns what the signaller knew, and no more. */
static bool await(struct pipeline *pipeline, int rank, enum side side, struct wait_target wait)
{
    if (wait.rank == rank)
        return true;
    const struct stream *peer = stream_of(pipeline, wait.rank, side == READING ? WRITING : READING);
    size_t first = peer->signal_count;
    while (first > 0 && counter_reached(peer->signals[first - 1], wait.target))
        first--;
    if (first == peer->signal_count)
        return false;
    /* An executor with one counter could pass such a target earlier than one with two. */
    if (peer->signals[first] != wait.target)
        report(pipeline, "a move waits for a step that the peer does not make");
    join(pipeline, stream_of(pipeline, rank, side)->clock,
         peer->signal_clocks + first * SIDE_COUNT * pipeline->size);
    return true;
}

/* An executor may wait for a whole batch before it makes the first move. That must not stop the ranks. */
static bool can_begin_batch(struct pipeline *pipeline, int rank, const struct move *first)
{
    struct walk walk = pipeline->walks[rank];
    for (struct move move; walk_find(&walk, &move) && moves_share_batch(first, &move); walk_pass(&walk)) {
        for (int index = 0; index < walk_wait_count(&walk, &move); index++) {
            struct wait_target wait = walk_wait(&walk, &move, index);
            const struct stream *peer =
                stream_of(pipeline, wait.rank, index < move.step->source_count ? WRITING : READING);
            if (wait.rank != rank && !counter_reached(peer->signals[peer->signal_count - 1], wait.target))
                return false;
        }
    }
    return true;
}

static bool await_move(struct pipeline *pipeline, int rank, const struct move *move)
{
    const struct walk *walk = &pipeline->walks[rank];
    for (int index = 0; index < walk_wait_count(walk, move); index++)
        if (!await(pipeline, rank, index < move->step->source_count ? READING : WRITING,
                   walk_wait(walk, move, index)))
            return false;
    return true;
}

/* ---- Memory ---- */

/*
 * Addresses only stand for cells, and are never dereferenced. The staging memory has every participant's
 * outbox, and then an inbox for each reader and writer.
 */
static struct memory_map map_memory(const struct checker *checker, struct pipeline *pipeline, int rank)
{
    const struct walk *walk = &pipeline->walks[rank];
    size_t box_bytes = FRAME_COUNT * pipeline->frame_bytes;
    size_t channel_offset = (size_t)pipeline->index * walk->schedule.frame_count * pipeline->frame_bytes;
    char *first = pipeline->addresses + MOST_CHANNELS * box_bytes - channel_offset;
    struct inboxes *inboxes = &pipeline->inboxes[rank];
    inboxes->peers = checker->calls[0].signature.kind.route == ROUTE_P2P ? checker->p2p[rank] : 0;
    for (int peer = 0; inboxes->peers && peer < checker->size; peer++) {
        inboxes->local[peer] = first + (pipeline->size + rank * checker->size + peer) * box_bytes;
        inboxes->remote[peer] = first + (pipeline->size + peer * checker->size + rank) * box_bytes;
    }
    const struct memory *memory = &checker->memories[rank];
    return (struct memory_map){
        buffer_addresses + memory->input * CELL_BYTES,
        buffer_addresses + memory->output * CELL_BYTES,
        {first, box_bytes, pipeline->frame_bytes},
        {first + (size_t)checker->size * walk->chunk, box_bytes, pipeline->frame_bytes},
        inboxes,
        pipeline->maps[rank].placement};
}

static size_t find_slot_cell(struct pipeline *pipeline, int rank, const struct move *move,
                             const struct location *slot, size_t cell)
{
    size_t offset = slot->address - pipeline->addresses -
                    MOST_CHANNELS * FRAME_COUNT * pipeline->frame_bytes + cell * CELL_BYTES;
    bool is_in_frame = offset / pipeline->frame_bytes % FRAME_COUNT == move->frame ||
                       pipeline->maps[rank].placement.placement == PLACEMENT_REPLY;
    if (!is_in_frame || offset / CELL_BYTES >= pipeline->cell_count) {
        report(pipeline, "a slot lies outside its frame");
        return 0;
    }
    return offset / CELL_BYTES;
}

static bool knows_of_write(const uint32_t *clock, const struct slot_cell *cell)
{
    return cell->written_at <= clock[stream_index(cell->writer, WRITING)];
}

static struct symbol read_slot(struct pipeline *pipeline, int rank, const struct move *move,
                               const struct location *slot, size_t cell)
{
    size_t index = find_slot_cell(pipeline, rank, move, slot, cell);
    const uint32_t *clock = stream_of(pipeline, rank, READING)->clock;
    if (!knows_of_write(clock, &pipeline->cells[index]))
        report(pipeline, "a slot may be read before it is written");
    pipeline->cells[index].readers |= rank_bit(rank);
    pipeline->read_at[index * pipeline->size + rank] = clock[stream_index(rank, READING)];
    return pipeline->cells[index].symbol;
}

static void write_slot(struct pipeline *pipeline, int rank, const struct move *move,
                       const struct location *slot, size_t cell, struct symbol symbol)
{
    size_t index = find_slot_cell(pipeline, rank, move, slot, cell);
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

static struct symbol *buffer_cell(struct pipeline *pipeline, struct memory *memory,
                                  const struct location *shard, size_t cell)
{
    return touch(pipeline, memory, (shard->address - buffer_addresses) / CELL_BYTES + cell);
}

static struct symbol combine_sources(struct pipeline *pipeline, int rank, struct memory *memory,
                                     const struct move *move, const struct locations *locations, size_t cell)
{
    struct symbol sum = {0};
    for (int index = 0; index < locations->source_count && (index == 0 || move->step->reduces); index++) {
        const struct location *source = &locations->sources[index];
        struct symbol next = source->kind == OPERAND_SLOT ? read_slot(pipeline, rank, move, source, cell)
                                                          : *buffer_cell(pipeline, memory, source, cell);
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
    struct locations locations;
    move_resolve(walk, move, &pipeline->maps[rank], &locations);
    bool reads = location_find(locations.sources, locations.source_count, OPERAND_SLOT);
    bool writes = location_find(locations.destinations, locations.destination_count, OPERAND_SLOT);
    uint32_t *reading = stream_of(pipeline, rank, READING)->clock;
    uint32_t *writing = stream_of(pipeline, rank, WRITING)->clock;
    if (reads && writes)
        join(pipeline, writing, reading);
    else if (pipeline->keeps_order && writes)
        join(pipeline, writing, stream_of(pipeline, rank, READING)->past);
    for (size_t cell = 0; cell < move->bytes / CELL_BYTES; cell++) {
        struct symbol result = combine_sources(pipeline, rank, memory, move, &locations, cell);
        for (int index = 0; index < locations.destination_count; index++) {
            const struct location *to = &locations.destinations[index];
            if (to->kind == OPERAND_SLOT)
                write_slot(pipeline, rank, move, to, cell, result);
            else
                *buffer_cell(pipeline, memory, to, cell) = result;
        }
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
            for (struct move last = {0};
                 (has_more = walk_find(&pipeline->walks[rank], &move)) &&
                 ((last.step && moves_share_batch(&last, &move)) || can_begin_batch(pipeline, rank, &move)) &&
                 await_move(pipeline, rank, &move);
                 last = move) {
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
    struct call_kind kind = checker->calls[0].signature.kind;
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
        pipeline->maps[rank] = map_memory(checker, pipeline, rank);
        if (checker->is_host)
            pipeline->maps[rank].placement.placement =
                placement_for(&pipeline->walks[rank].schedule, kind_has_common_length(kind));
        checker->most_rounds = larger(checker->most_rounds, pipeline->walks[rank].rounds);
    }
    bool has_reducers = schedule_find(&checker->schedules[0], kind)->has_reducers;
    pipeline->keeps_order = checker->is_host && !checker->ignores_order;
    pipeline->walking = has_reducers ? pipeline->size : checker->size;
    for (int rank = 0; rank < pipeline->walking - checker->size && walks; rank++) {
        pipeline->walks[checker->size + rank] = pipeline->walks[rank];
        pipeline->walks[checker->size + rank].schedule = schedule_find(&checker->schedules[rank], kind)[1];
        pipeline->maps[checker->size + rank] = pipeline->maps[rank];
    }
    if (walks)
        walk_all(pipeline, checker->memories);
    /* A reducer matches no headers, and so learns nothing at the end of a call. */
    for (int reducer = checker->size; reducer < pipeline->size && walks; reducer++)
        signal_end(pipeline, reducer, walk_end(&pipeline->walks[0]).base);
    for (int rank = 0; rank < checker->size; rank++) {
        if (walks) {
            placement_advance(&pipeline->maps[rank].placement, &pipeline->walks[rank]);
            channels[rank] = walk_end(&pipeline->walks[rank]);
            signal_end(pipeline, rank, channels[rank].base);
        }
        leave_call(pipeline, rank, begun);
    }
}

const char *checker_run(struct checker *checker, const struct test_call *order)
{
    struct chunking chunkings[SHMCCL_MAX_RANKS] = {0};
    checker->serial++;
    checker->most_rounds = 0;
    for (int rank = 0; rank < checker->size; rank++) {
        struct call *call = &checker->calls[rank];
        memory_prepare(&checker->memories[rank], order, checker->serial, rank, checker->size, call);
        call->plan.chunks = checker->capacity.chunks;
        chunkings[rank] = call_chunking(call, schedule_find(&checker->schedules[rank], order->kind),
                                        checker->capacity.frame_bytes);
        if (chunkings[rank].chunk != chunkings[0].chunk ||
            chunkings[rank].channel_count != chunkings[0].channel_count)
            return "the ranks chunk a call differently";
        if (chunkings[rank].chunk == 0 || chunkings[rank].chunk % LINE_BYTES != 0)
            return "a chunk is not a number of whole lines";
    }
    const char *flaw = NULL;
    for (int index = 0; index < checker->capacity.chunks.channel_count && !flaw; index++) {
        run_channel(checker, checker->pipelines[index], chunkings);
        flaw = checker->pipelines[index]->flaw;
    }
    for (int rank = 0; rank < checker->size && !flaw; rank++)
        flaw = memory_verify(
            &checker->memories[rank],
            !recipe_find(order->kind.collective, order->kind.algorithm, checker->size)->forms_partial_sums);
    return flaw;
}

static struct pipeline *create_pipeline(struct checker *checker, int index)
{
    int size = checker->size <= SHMCCL_MAX_GPU_RANKS ? 2 * checker->size : checker->size;
    size_t box_bytes = FRAME_COUNT * checker->capacity.frame_bytes;
    size_t inboxes = checker->size <= MOST_P2P_RANKS ? checker->size * checker->size : 0;
    size_t cells = (size + inboxes) * box_bytes / CELL_BYTES;
    struct pipeline *pipeline = allocate(sizeof *pipeline);
    pipeline->index = index;
    pipeline->size = size;
    pipeline->frame_bytes = checker->capacity.frame_bytes;
    pipeline->addresses = resize(NULL, cells * CELL_BYTES + (size_t)MOST_CHANNELS * box_bytes);
    pipeline->cell_count = cells;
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
    for (int rank = 0; rank < size && capacity.is_serial; rank++)
        schedule_table_make_serial(&checker->schedules[rank]);
    for (int index = 0; index < capacity.chunks.channel_count; index++)
        checker->pipelines[index] = create_pipeline(checker, index);
    return checker;
}

void checker_destroy(struct checker *checker)
{
    for (int rank = 0; rank < checker->size; rank++) {
        schedule_table_free(&checker->schedules[rank]);
        memory_free(&checker->memories[rank]);
    }
    for (int index = 0; index < checker->capacity.chunks.channel_count; index++) {
        struct pipeline *pipeline = checker->pipelines[index];
        for (int stream = 0; stream < CLOCK_LENGTH; stream++) {
            free(pipeline->streams[stream].signals);
            free(pipeline->streams[stream].signal_clocks);
        }
        free(pipeline->addresses);
        free(pipeline->cells);
        free(pipeline->read_at);
        free(pipeline);
    }
    free(checker);
}
