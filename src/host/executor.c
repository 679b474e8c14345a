#include "host/executor.h"

#include <string.h>

static void store(shared_word *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

static uint64_t load(const shared_word *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static char *payload_of(const struct host *host, int rank)
{
    return (char *)(lane_header(host->lane, rank, host->sequence) + 1);
}

static enum task_state block(struct task *task, int rank, const shared_word *counter, uint64_t target)
{
    struct host *host = task->executor;
    if (team_has_failed(host->team))
        return task_end(task, team_status(host->team));
    task->awaited = (struct awaited){.counter = counter,
                                     .target = target,
                                     .bell = host_bell(host, rank),
                                     .failure = &host->team->lobby->failure,
                                     .is_crowded = host->team->is_crowded};
    return TASK_BLOCKED;
}

/* `ranks` are those of the sources. A peer's header precedes its data, so its factor is there. */
static void reduce(const struct host *host, const struct call *call, const uint8_t *ranks, size_t bytes,
                   struct reduction *reduction)
{
    union call_kind kind = call->signature.kind;
    union factor factors[SHMCCL_MAX_RANKS];
    for (int index = 0; kind.is.op == OP_SCALED_SUM && index < reduction->source_count; index++)
        factors[index].bits = load(&lane_header(host->lane, ranks[index], host->sequence)->factor);
    reduction->factors = factors;
    reduction->count = bytes >> __builtin_ctzll(dtype_size(kind.is.dtype));
    reduce_run(host->reducers, kind.is.dtype, kind.is.op, reduction);
    reduction->factors = NULL;
}

/* ---- Tiny calls: each input travels behind its header, and each rank takes what it needs ---- */

static void post_payload(const struct host *host, const struct call *call)
{
    enum collective collective = call->signature.kind.is.collective;
    char *payload = payload_of(host, host->team->rank);
    bool is_per_rank = collective_traits[collective].input.per_rank;
    if (call->input)
        memcpy(payload, call->input, call->bytes * (is_per_rank ? host->team->size : 1));
    for (int index = 0; collective == COLLECTIVE_BARRIER && call->bytes > 0 && index < LABEL_WORDS; index++)
        store(watch_label(host->lane, host->team->rank, host->sequence) + index, call->label[index]);
}

static void take_payloads(const struct host *host, const struct call *call)
{
    const struct collective_traits *traits = &collective_traits[call->signature.kind.is.collective];
    int size = host->team->size;
    size_t offset = traits->input.per_rank ? host->team->rank * call->bytes : 0;
    const void *sources[SHMCCL_MAX_RANKS];
    uint8_t ranks[SHMCCL_MAX_RANKS];
    for (int rank = 0; rank < size; rank++) {
        /* The peers have pulled this rank's payload into their caches, so its input is the nearer copy. */
        bool is_own = rank == host->team->rank && traits->reduces;
        sources[rank] = (is_own ? call->input : payload_of(host, rank)) + offset;
        ranks[rank] = rank;
    }
    if (traits->reduces) {
        struct reduction reduction = {sources, size, call->output, .divisor = size};
        reduce(host, call, ranks, call->bytes, &reduction);
    } else if (traits->input.root_only) {
        memcpy(call->output, payload_of(host, call->signature.kind.is.root) + offset, call->bytes);
    } else {
        for (int rank = 0; rank < size; rank++)
            memcpy(call->output + rank * call->bytes, sources[rank], call->bytes);
    }
}

/* ---- Scheduled calls ---- */

static char *slot_of(const struct host *host, int rank, const struct move *move, int slot)
{
    size_t frame_bytes = host->capacity.frame_bytes;
    return host->outboxes + rank * frame_bytes * FRAME_COUNT +
           walk_slot_offset(&host->walk, move, slot, frame_bytes);
}

static void make_move(const struct host *host, const struct call *call, const struct move *move)
{
    const struct step *step = move->step;
    const void *sources[SHMCCL_MAX_RANKS];
    uint8_t ranks[SHMCCL_MAX_RANKS];
    int count = 0;
    do {
        int rank = walk_source(&host->walk, move, count).rank;
        ranks[count] = rank;
        sources[count] = rank == host->team->rank ? call->input + walk_input_offset(&host->walk, move)
                                                  : slot_of(host, rank, move, step->read_slot);
    } while (++count < step->source_count);
    char *slot =
        step->write_slot != STEP_NONE ? slot_of(host, host->team->rank, move, step->write_slot) : NULL;
    char *output = step->output != STEP_NONE ? call->output + walk_output_offset(&host->walk, move) : NULL;

    if (step->reduces) {
        struct reduction reduction = {sources, count, output ? output : slot, output ? slot : NULL,
                                      .divisor = step->finishes ? host->team->size : 1};
        reduce(host, call, ranks, move->bytes, &reduction);
        return;
    }
    // NOLINTBEGIN(clang-analyzer-core.NonNullParamChecker): a step that reads the input has one
    if (slot)
        memcpy(slot, sources[0], move->bytes);
    if (output && output != sources[0])
        memcpy(output, sources[0], move->bytes);
    // NOLINTEND(clang-analyzer-core.NonNullParamChecker)
}

static bool is_met(struct host *host, struct need need)
{
    if (need.rank == host->team->rank || counter_reached(host->seen[need.rank], need.target))
        return true;
    host->seen[need.rank] = load(lane_counter(host->lane, need.rank, HOST_PROGRESS));
    return counter_reached(host->seen[need.rank], need.target);
}

static void signal_progress(const struct host *host, uint64_t progress)
{
    store(lane_counter(host->lane, host->team->rank, HOST_PROGRESS), progress);
    bell_notify(host_bell(host, host->team->rank));
}

static enum task_state walk_on(struct task *task, struct host *host, const struct call *call)
{
    struct move move;
    bool has_moved = false;
    while (walk_find(&host->walk, &move)) {
        if (team_has_failed(host->team))
            return task_end(task, team_status(host->team));
        for (int index = 0; index < walk_need_count(&host->walk, &move); index++) {
            struct need need = walk_need(&host->walk, &move, index);
            if (is_met(host, need))
                continue;
            const shared_word *progress = lane_counter(host->lane, need.rank, HOST_PROGRESS);
            return has_moved ? TASK_MOVED : block(task, need.rank, progress, need.target);
        }
        make_move(host, call, &move);
        signal_progress(host, walk_pass(&host->walk));
        has_moved = true;
    }
    host->channel = walk_end(&host->walk);
    signal_progress(host, host->channel.base);
    host->is_walking = false;
    return TASK_MOVED;
}

static void begin_walk(struct host *host, struct call *call)
{
    const struct schedule *schedule = book_find(&host->book, call->signature.kind);
    struct pace pace = call_pace(call, schedule, &host->capacity);
    host->walk = walk_begin(*schedule, call->inputs, call->outputs, pace, 0, host->channel);
    /* A value read many calls ago could pass for one after the wrap. */
    for (int rank = 0; rank < host->team->size; rank++)
        host->seen[rank] = host->channel.base - CALL_POSITIONS;
}

/* ---- Every call ---- */

static void begin(struct host *host, struct call *call)
{
    host->sequence++;
    host->matched = 0;
    host->balance = 0;
    host->is_walking = !call->is_tiny;
    if (call->is_tiny)
        post_payload(host, call);
    struct header *header = lane_header(host->lane, host->team->rank, host->sequence);
    store(&header->kind, call->signature.kind.bits);
    store(&header->count, call->signature.count);
    store(&header->balance, call->signature.balance);
    store(&header->factor, call->factor.bits);
    store(&header->sequence, host->sequence);
    if (host->is_walking)
        begin_walk(host, call);
    bell_notify(host_bell(host, host->team->rank));
}

static enum task_state match_and_end(struct task *task, struct host *host, const struct call *call)
{
    for (; host->matched < host->team->size; host->matched++) {
        if (host->matched == host->team->rank)
            continue;
        const struct header *header = lane_header(host->lane, host->matched, host->sequence);
        if (load(&header->sequence) != host->sequence)
            return block(task, host->matched, &header->sequence, host->sequence);
        if (load(&header->kind) != call->signature.kind.bits || load(&header->count) != call->signature.count)
            break;
        host->balance += load(&header->balance);
    }
    if (host->matched < host->team->size || host->balance + call->signature.balance != 0) {
        watch_compare(&host->watch, host->sequence);
        return task_end(task,
                        team_fail(host->team, SHMCCL_ERR_MISMATCH, "a header in shared memory is damaged"));
    }
    if (call->is_tiny && call->output && call->bytes > 0)
        take_payloads(host, call);
    store(lane_counter(host->lane, host->team->rank, COUNTER_FINISHED), host->sequence);
    return task_end(task, SHMCCL_OK);
}

static enum task_state advance(struct task *task)
{
    struct host *host = task->executor;
    struct call *call = task->work;
    if (!task->has_started) {
        if (team_has_failed(host->team))
            return task_end(task, team_status(host->team));
        task->has_started = true;
        begin(host, call);
    }
    return host->is_walking ? walk_on(task, host, call) : match_and_end(task, host, call);
}

void host_prepare(struct host *host, struct call *call, struct task *task)
{
    *task = (struct task){.advance = advance, .executor = host, .work = call};
}
