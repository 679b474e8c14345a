#include "host/collective/moves.h"

#include "host/collective/reduce.h"

static char *slot_of(const struct host *host, const struct move *move, int writer, int slot)
{
    size_t frame_bytes = host->capacity.frame_bytes;
    struct slot_place place = place_slot(host->places, &host->walk, move, writer, slot, frame_bytes);
    return host->outboxes + place.outbox * frame_bytes * FRAME_COUNT + place.offset;
}

static const char *source_of(const struct host *host, const struct move *move, const char *input, int index)
{
    int rank = walk_source(&host->walk, move, index).rank;
    return rank == host->rank ? input : slot_of(host, move, rank, move->step->read_slot);
}

/* NULL if the move writes none. */
static char *written_slot_of(const struct host *host, const struct move *move)
{
    return move->step->write_slot != STEP_NONE ? slot_of(host, move, host->rank, move->step->write_slot)
                                               : NULL;
}

static void reduce(const struct host *host, const struct call *call, const struct move *move,
                   struct operands operands)
{
    const void *sources[SHMCCL_MAX_RANKS];
    uint64_t writers = 0;
    for (int index = 0; index < move->step->source_count; index++) {
        sources[index] = source_of(host, move, operands.input, index);
        writers |= rank_bit(walk_source(&host->walk, move, index).rank);
    }
    char *slot = written_slot_of(host, move);
    char *output = operands.output;
    host_combine(host, call, writers, move->bytes,
                 &(struct reduction){sources, move->step->source_count, output ? output : slot,
                                     output ? slot : NULL, .divisor = move->step->finishes ? host->size : 1});
}

static void copy(const struct host *host, const struct move *move, struct operands operands)
{
    const char *source = source_of(host, move, operands.input, 0);
    char *slot = written_slot_of(host, move);
    if (slot)
        host->reduce_table->copy(slot, source, move->bytes);
    if (operands.output && operands.output != source)
        host->reduce_table->copy(operands.output, source, move->bytes);
}

static bool is_met(struct host *host, struct wait_target need)
{
    if (need.rank == host->rank || counter_reached(host->seen[need.rank], need.target))
        return true;
    host->seen[need.rank] = word_load(lane_counter(host->lane, need.rank, HOST_PROGRESS));
    return counter_reached(host->seen[need.rank], need.target);
}

static bool is_ready(struct host *host, const struct move *move, struct wait_target *unmet)
{
    for (int index = 0; index < walk_need_count(&host->walk, move); index++) {
        *unmet = walk_need(&host->walk, move, index);
        if (!is_met(host, *unmet))
            return false;
    }
    return true;
}

/*
 * If `move` empties a slot and the next move refills it, makes both in one pass: each line is written while
 * it is in the nearest cache, and the reads from the peer overlap those from memory.
 */
static bool copy_with_next(struct host *host, const struct call *call, const struct move *move,
                           struct operands operands)
{
    struct move next;
    struct wait_target unmet;
    if (host->places.placement != PLACEMENT_REPLY || !walk_find(&host->walk, &next) || next.step->reduces ||
        next.bytes != move->bytes)
        return false;
    char *slot = written_slot_of(host, &next);
    if (slot != source_of(host, move, operands.input, 0) || !is_ready(host, &next, &unmet))
        return false;
    host->reduce_table->refill(operands.output, slot, moves_operands(&host->walk, call, &next).input,
                               move->bytes);
    return true;
}

/* Returns the progress to signal. */
static uint64_t make_move(struct host *host, const struct call *call, const struct move *move)
{
    struct operands operands = moves_operands(&host->walk, call, move);
    uint64_t progress = walk_pass(&host->walk);
    if (move->step->reduces)
        reduce(host, call, move, operands);
    else if (copy_with_next(host, call, move, operands))
        return walk_pass(&host->walk);
    else
        copy(host, move, operands);
    return progress;
}

static void signal_progress(const struct host *host, uint64_t progress)
{
    word_store(lane_counter(host->lane, host->rank, HOST_PROGRESS), progress);
    bell_notify(host->bell);
}

static enum task_state await_need(struct task *task, struct wait_target need)
{
    const struct host *host = task->executor;
    return host_block(task, need.rank, lane_counter(host->lane, need.rank, HOST_PROGRESS), need.target);
}

enum task_state moves_try(struct task *task, const struct move *move, struct operands operands)
{
    struct host *host = task->executor;
    struct wait_target unmet;
    if (!is_ready(host, move, &unmet))
        return await_need(task, unmet);
    if (move->step->reduces)
        reduce(host, task->work, move, operands);
    else
        copy(host, move, operands);
    signal_progress(host, walk_pass(&host->walk));
    return TASK_MOVED;
}

enum task_state moves_advance(struct task *task)
{
    struct host *host = task->executor;
    struct move move;
    struct wait_target unmet;
    for (bool has_moved = false; walk_find(&host->walk, &move); has_moved = true) {
        if (team_has_failed(host->team))
            return task_end(task, team_status(host->team));
        if (is_ready(host, &move, &unmet))
            signal_progress(host, make_move(host, task->work, &move));
        else if (has_moved)
            return TASK_MOVED;
        else
            return await_need(task, unmet);
    }
    placement_advance(&host->places, &host->walk);
    host->channel = walk_end(&host->walk);
    signal_progress(host, host->channel.base);
    host->is_walking = false;
    return TASK_MOVED;
}

void moves_begin(struct host *host, struct call *call)
{
    const struct schedule *schedule = schedule_find(&host->schedules, call->signature.kind);
    bool is_broadcast = call->signature.kind.is.collective == COLLECTIVE_BROADCAST;
    struct chunking chunking =
        call_chunking(call, schedule, is_broadcast ? &host->broadcast_capacity : &host->capacity);
    host->walk = walk_begin(*schedule, call->inputs, call->outputs, chunking, 0, host->channel);
    host->places.placement = placement_of(call->signature.kind, host->size);
    host->is_walking = true;
    /* A value read many calls ago could pass for one after the wrap. */
    for (int rank = 0; rank < host->size; rank++)
        host->seen[rank] = host->channel.base - CALL_POSITIONS;
}
