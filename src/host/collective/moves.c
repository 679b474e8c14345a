#include "host/collective/moves.h"

#include "base/clock.h"
#include "host/reduce/coded.h"
#include "plan/chunking.h"

__attribute__((noinline)) static void execute_coded(const struct reduce_table *table, shmccl_op op,
                                                    const union factor *factors, uint64_t sequence,
                                                    const struct walk *walk, const struct move *move,
                                                    const struct locations *locations)
{
    uint64_t offset = walk_offset(walk, move);
    struct coded_move coded = {walk->coding,
                               move->bytes,
                               locations->source_count,
                               .reduces = move->step->reduces,
                               op,
                               walk_divisor(walk, move),
                               factors,
                               walk_codes_result(walk, move),
                               noise_seed(walk->coding, sequence, RESULT_CODER, offset)};
    for (int index = 0; index < locations->source_count; index++) {
        const struct location *from = &locations->sources[index];
        coded.sources[index] = (struct coded_source){from->address, from->kind == OPERAND_SLOT,
                                                     noise_seed(walk->coding, sequence, from->rank, offset)};
    }
    for (int index = 0; index < locations->destination_count; index++) {
        const struct location *to = &locations->destinations[index];
        *(to->kind == OPERAND_SLOT ? &coded.slot : &coded.output) = to->address;
    }
    coded_move_run(table, &coded);
}

void move_execute(const struct reduce_table *table, struct call_kind kind, struct lane lane,
                  uint64_t sequence, const struct walk *walk, const struct move *move,
                  const struct locations *locations)
{
    const struct location *destinations = locations->destinations;
    int count = locations->destination_count;
    const void *sources[SHMCCL_MAX_RANKS];
    union factor factors[SHMCCL_MAX_RANKS];
    for (int index = 0; index < locations->source_count && move->step->reduces; index++) {
        sources[index] = locations->sources[index].address;
        /* A peer's header precedes its data, so its factor is there. */
        if (kind.op == OP_SCALED_SUM)
            factors[index].bits =
                word_load(&lane_header(lane, locations->sources[index].rank, sequence)->factor);
    }
    if (count > 0 && kind.format != FORMAT_EXACT)
        execute_coded(table, kind.op, factors, sequence, walk, move, locations);
    else if (count > 0 && move->step->reduces)
        reduce_run(table, kind.dtype, kind.op,
                   &(struct reduction){sources, locations->source_count, destinations[count - 1].address,
                                       count > 1 ? destinations[0].address : NULL,
                                       move->bytes >> __builtin_ctzll(dtype_size(kind.dtype)),
                                       walk_divisor(walk, move), factors});
    else
        for (int index = 0; index < count; index++)
            table->copy(destinations[index].address, locations->sources[0].address,
                        destinations[index].bytes);
}

static bool is_met(struct host *host, struct wait_target wait)
{
    if (wait.rank == host->rank || counter_reached(host->seen[wait.rank], wait.target))
        return true;
    host->seen[wait.rank] = word_load(lane_counter(host->lane, wait.rank, HOST_PROGRESS));
    return counter_reached(host->seen[wait.rank], wait.target);
}

static bool is_ready(struct host *host, const struct move *move, struct wait_target *unmet)
{
    for (int index = 0, count = walk_wait_count(&host->walk, move); index < count; index++) {
        *unmet = walk_wait(&host->walk, move, index);
        if (!is_met(host, *unmet))
            return false;
    }
    return true;
}

/*
 * If `move` empties a slot and the next move refills it, makes both in one pass: each line is written while
 * it is in the nearest cache, and the reads from the peer overlap those from memory.
 */
static bool fuse_with_next(struct host *host, const struct move *move, const struct locations *locations)
{
    struct move next;
    struct wait_target unmet;
    if (host->map.placement.placement != PLACEMENT_REPLY || move->step->reduces ||
        host->walk.coding.format != FORMAT_EXACT || locations->destination_count != 1 ||
        !walk_find(&host->walk, &next) || next.step->reduces || next.step->destination_count != 1 ||
        next.bytes != move->bytes)
        return false;
    char *slot = locations->sources[0].address;
    if (operand_resolve(&host->walk, &next, &host->map, 1).address != slot || !is_ready(host, &next, &unmet))
        return false;
    host->reduce_table->refill(locations->destinations[0].address, slot,
                               operand_resolve(&host->walk, &next, &host->map, 0).address, move->bytes);
    return true;
}

/* If `move` is the root's in a broadcast and large enough, makes it with the quicker kind of store. */
static bool copy_as_root(struct host *host, struct call_kind kind, const struct move *move,
                         const struct locations *locations)
{
    if (kind.collective != COLLECTIVE_BROADCAST || kind.root != host->rank || host->size == 1 ||
        move->bytes < BYPASS_LEAST_BYTES)
        return false;
    const struct reduce_table *table = host->reduce_table;
    const char *source = locations->sources[0].address;
    bool is_timed = bypass_is_timed(&host->bypass);
    double start = is_timed ? clock_now() : 0;
    (bypass_is_on(&host->bypass) ? table->copy_bypassing : table->copy)(locations->destinations[0].address,
                                                                        source, move->bytes);
    bypass_advance(&host->bypass, is_timed ? (clock_now() - start) / move->bytes : 0);
    if (locations->destination_count > 1)
        table->copy(locations->destinations[1].address, source, move->bytes);
    return true;
}

/* The caller must notify the bell before it waits for long, or returns. */
static void signal_progress(const struct host *host, uint64_t progress)
{
    word_store(lane_counter(host->lane, host->rank, HOST_PROGRESS), progress);
    bell_ring_if_seen(host->bell);
}

static enum task_state try_move(struct task *task, const struct move *move, const struct locations *locations,
                                bool may_fuse)
{
    struct host *host = task->executor;
    const struct call *call = task->work;
    struct wait_target unmet;
    if (!is_ready(host, move, &unmet))
        return host_block(task, unmet.rank, lane_counter(host->lane, unmet.rank, HOST_PROGRESS),
                          unmet.target);
    uint64_t progress = walk_pass(&host->walk);
    if (may_fuse && fuse_with_next(host, move, locations))
        progress = walk_pass(&host->walk);
    else if (!copy_as_root(host, call->signature.kind, move, locations))
        move_execute(host->reduce_table, call->signature.kind, host->lane, host->sequence, &host->walk, move,
                     locations);
    signal_progress(host, progress);
    return TASK_MOVED;
}

enum task_state moves_try(struct task *task, const struct move *move, const struct locations *locations)
{
    const struct host *host = task->executor;
    enum task_state state = try_move(task, move, locations, false);
    bell_notify(host->bell);
    return state;
}

static enum task_state make_ready_moves(struct task *task)
{
    struct host *host = task->executor;
    struct move move;
    for (bool has_moved = false; walk_find(&host->walk, &move); has_moved = true) {
        if (team_has_failed(host->team))
            return task_end(task, team_status(host->team));
        if (!host->is_resolved)
            move_resolve(&host->walk, &move, &host->map, &host->locations);
        enum task_state state = try_move(task, &move, &host->locations, true);
        host->is_resolved = state == TASK_BLOCKED;
        if (state != TASK_MOVED)
            return state == TASK_BLOCKED && has_moved ? TASK_MOVED : state;
    }
    placement_advance(&host->map.placement, &host->walk);
    host->channel = walk_end(&host->walk);
    signal_progress(host, host->channel.base);
    host->is_walking = false;
    return TASK_MOVED;
}

/* One fence serves all of these moves, and the header before them. */
__attribute__((flatten)) enum task_state moves_advance(struct task *task)
{
    const struct host *host = task->executor;
    enum task_state state = make_ready_moves(task);
    bell_notify(host->bell);
    return state;
}

void moves_begin(struct host *host, struct call *call)
{
    const struct schedule *schedule = schedule_find(&host->schedules, call->signature.kind);
    struct chunking chunking = call_chunking(call, schedule, host->map.outboxes.frame_bytes);
    host->walk = walk_begin(*schedule, call->inputs, call->outputs, chunking, 0, host->channel);
    host->map.input = call->input;
    host->map.output = call->output;
    host->map.placement.placement = placement_for(schedule, kind_has_common_length(call->signature.kind));
    host->is_walking = true;
    host->is_resolved = false;
    /* A value read many calls ago could pass for one after the wrap. */
    for (int rank = 0; rank < host->size; rank++)
        host->seen[rank] = host->channel.base - CALL_POSITIONS;
}
