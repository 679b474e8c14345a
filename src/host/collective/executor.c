/* What every call does: publish a header, move the data, and match the peers' headers. */
#include "host/collective/executor.h"

#include "host/collective/ll.h"
#include "host/collective/moves.h"

/* The caller must notify the bell before it waits for long. */
static inline void publish(struct host *host, const struct call *call)
{
    host->sequence++;
    host->headers = (char *)lane_header(host->lane, 0, host->sequence);
    host->kind_word = kind_encode(call->signature.kind);
    host->matched = 0;
    host->checksum = call->signature.checksum;
    if (call->plan.is_ll)
        ll_post(host, call);
    struct header *header = host_header(host, host->rank);
    word_store(&header->kind, host->kind_word);
    word_store(&header->count, call->signature.count);
    word_store(&header->checksum, call->signature.checksum);
    word_store(&header->factor, call->factor.bits);
    word_store(&header->sequence, host->sequence);
}

enum match {
    MATCH_ALL,
    MATCH_LATE, /* the header of rank host->matched has not come */
    MATCH_NOT,
};

static inline enum match match_headers(struct host *host, const struct call *call, int polls)
{
    for (; host->matched < host->size; host->matched++) {
        const struct header *header = host_header(host, host->matched);
        if (host->matched == host->rank)
            continue;
        if (!wait_briefly(&header->sequence, host->sequence, polls))
            return MATCH_LATE;
        if (word_load(&header->sequence) != host->sequence || word_load(&header->kind) != host->kind_word ||
            word_load(&header->count) != call->signature.count)
            return MATCH_NOT;
        host->checksum += word_load(&header->checksum);
    }
    return host->checksum == 0 ? MATCH_ALL : MATCH_NOT;
}

static inline shmccl_status finish(struct host *host, const struct call *call)
{
    if (call->plan.is_ll)
        ll_take(host, call);
    word_store(host->finished, host->sequence);
    return SHMCCL_OK;
}

/* A walk notifies the bell after its first moves. */
static void begin(struct task *task)
{
    struct host *host = task->executor;
    struct call *call = task->work;
    task->has_started = true;
    publish(host, call);
    if (call->plan.is_ll)
        bell_notify(host->bell);
    else
        moves_begin(host, call);
}

void host_begin(struct task *task)
{
    const struct host *host = task->executor;
    begin(task);
    bell_notify(host->bell);
}

static enum task_state advance(struct task *task)
{
    struct host *host = task->executor;
    struct call *call = task->work;
    if (!task->has_started) {
        if (team_has_failed(host->team))
            return task_end(task, team_status(host->team));
        begin(task);
    }
    if (host->is_walking)
        return moves_advance(task);
    enum match match = match_headers(host, call, 1);
    if (match == MATCH_ALL)
        return task_end(task, finish(host, call));
    if (match == MATCH_LATE)
        return host_block(task, host->matched, &host_header(host, host->matched)->sequence, host->sequence);
    watch_compare(&host->watch, host->sequence);
    return task_end(task, team_fail(host->team, SHMCCL_ERR_MISMATCH, "a header in shared memory is damaged"));
}

void host_prepare(struct host *host, struct call *call, struct task *task)
{
    *task = (struct task){.advance = advance, .executor = host, .work = call};
}

__attribute__((noinline)) static shmccl_status continue_as_task(struct host *host, struct call *call)
{
    struct task task;
    host_prepare(host, call, &task);
    task.has_started = true;
    return task_run(&task);
}

static inline void prefetch_to_write(const char *line)
{
#ifdef __x86_64__
    /* The builtin would need a compiler flag to ask for ownership. CPUs that lack the instruction skip it. */
    __asm__ volatile("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
}

__attribute__((flatten)) shmccl_status host_run_ll(struct host *host, struct call *call)
{
    publish(host, call);
    enum match match = match_headers(host, call, host->team->is_crowded ? 1 : POLLS_PER_CLOCK_READ);
    /* Takes the next header's line back from its readers early. Longer payloads gain nothing by it. */
    if (call->bytes <= INLINE_PAYLOAD_BYTES)
        prefetch_to_write((char *)lane_header(host->lane, host->rank, host->sequence + 1));
    /* The bell comes last, when the stores have drained and its fence costs little. */
    bell_notify(host->bell);
    if (match != MATCH_ALL)
        return continue_as_task(host, call);
    return finish(host, call);
}
