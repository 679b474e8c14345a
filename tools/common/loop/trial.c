#include "tools/common/loop/trial.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/common/loop/pattern.h"

#include <math.h>

#define MOST_GROWTH 100
#define OVERSHOOT 1.2
#define BARRIER_BATCHES 5
#define BARRIERS_PER_BATCH 40

shmccl_status buffers_allocate(const struct memory_space *memory, uint64_t bytes, bool is_in_place_only,
                               struct buffers *buffers)
{
    *buffers = (struct buffers){0};
    TRY(memory->allocate(bytes, &buffers->recv));
    return is_in_place_only ? SHMCCL_OK : memory->allocate(bytes, &buffers->send);
}

void buffers_release(const struct memory_space *memory, struct buffers *buffers)
{
    memory->release(buffers->send);
    memory->release(buffers->recv);
}

static void set_pointers(struct operation *operation, const struct buffers *buffers, int offset, int rank)
{
    const struct collective_traits *traits = operation_traits(operation);
    size_t element = shmccl_dtype_size(operation->dtype);
    char *send = (char *)(operation->is_in_place ? buffers->recv : buffers->send) + offset * element;
    char *recv = (char *)buffers->recv + offset * element;
    size_t own_shard = rank * operation->count * element;
    if (operation->is_in_place && traits->input.per_rank && !traits->output.per_rank)
        recv += own_shard;
    if (operation->is_in_place && traits->output.per_rank && !traits->input.per_rank)
        send += own_shard;
    operation->send = send;
    operation->recv = recv;
}

/* How many shards of `operation->count` elements this rank has in a buffer. */
static int shard_count(const struct session *session, const struct operation *operation,
                       struct buffer_traits buffer)
{
    if (buffer.root_only && session->launch.rank != operation->root)
        return 0;
    return buffer.per_rank ? session->launch.size : 1;
}

static shmccl_status fill(const struct session *session, const struct operation *operation,
                          struct pattern pattern)
{
    const struct collective_traits *traits = operation_traits(operation);
    pattern.rank = PATTERN_JUNK;
    TRY(pattern_fill(&pattern, &session->memory, operation->recv,
                     operation->count * shard_count(session, operation, traits->output)));
    pattern.rank = session->launch.rank;
    return pattern_fill(&pattern, &session->memory, operation->send,
                        operation->count * shard_count(session, operation, traits->input));
}

/* The rank whose data belongs in a shard of this rank's output. */
static int source_rank(const struct session *session, const struct operation *operation, int shard)
{
    const struct collective_traits *traits = operation_traits(operation);
    if (traits->reduces)
        return PATTERN_REDUCED;
    if (operation->collective == COLLECTIVE_SENDRECV)
        return (session->launch.rank + session->launch.size - 1) % session->launch.size;
    return traits->input.root_only ? operation->root : shard;
}

static shmccl_status count_wrong(const struct session *session, const struct operation *operation,
                                 struct pattern pattern, struct deviation *deviation)
{
    const struct collective_traits *traits = operation_traits(operation);
    size_t shard_bytes = operation->count * shmccl_dtype_size(operation->dtype);
    pattern.first = traits->input.per_rank ? session->launch.rank * operation->count : 0;
    for (int shard = 0; shard < shard_count(session, operation, traits->output); shard++) {
        pattern.rank = source_rank(session, operation, shard);
        TRY(pattern_check(&pattern, &session->memory, (char *)operation->recv + shard * shard_bytes,
                          operation->count, deviation));
    }
    return SHMCCL_OK;
}

static shmccl_status finish(const struct session *session)
{
    if (session->library->finish)
        return session->library->finish();
    return session->memory.synchronize ? session->memory.synchronize(&session->memory) : SHMCCL_OK;
}

static shmccl_status repeat(const struct session *session, const struct operation *operation, uint64_t times,
                            bool is_blocking)
{
    for (uint64_t done = 0; done < times; done++) {
        TRY(session->library->run(operation));
        if (is_blocking)
            TRY(finish(session));
    }
    return SHMCCL_OK;
}

/* Gives this rank's own seconds for the whole batch. */
static shmccl_status time_batch(struct session *session, const struct method *method,
                                const struct operation *operation, uint64_t iterations, double *seconds)
{
    struct memory_space *memory = &session->memory;
    if (method->graph_launches) {
        TRY(memory->begin_capture(memory));
        TRY(repeat(session, operation, iterations, false));
        TRY(memory->end_capture(memory));
    }
    TRY(shmccl_barrier(session->control));
    double start = clock_now();
    for (int launch = 0; launch < method->graph_launches; launch++)
        TRY(memory->replay(memory));
    if (!method->graph_launches)
        TRY(repeat(session, operation, iterations, method->is_blocking));
    TRY(finish(session));
    *seconds = clock_now() - start;
    if (session->library->drain)
        session->library->drain();
    return SHMCCL_OK;
}

/* Leaves valid data in the buffers, also if there are no checks. */
static shmccl_status check(struct session *session, const struct method *method,
                           const struct operation *operation, struct timing *timing)
{
    /* Each check has a new seed, so that stale data in a staging buffer does not verify. */
    static uint64_t seed;
    struct pattern pattern = {.dtype = operation->dtype,
                              .op = operation->op,
                              .size = session->launch.size,
                              .format = timing->format};
    struct deviation deviation = {0};
    if (method->checks == 0)
        return fill(session, operation, pattern);
    struct method once = {.graph_launches = method->graph_launches > 0};
    for (int done = 0; done < method->checks; done++) {
        double seconds;
        pattern.seed = ++seed << 32;
        TRY(fill(session, operation, pattern));
        TRY(time_batch(session, &once, operation, 1, &seconds));
        TRY(count_wrong(session, operation, pattern, &deviation));
    }
    double sums[] = {(double)deviation.wrong, deviation.squared_error, deviation.squared_norm};
    TRY(shmccl_all_reduce(sums, sums, LENGTH_OF(sums), SHMCCL_FLOAT64, SHMCCL_SUM, session->control,
                          SHMCCL_HOST));
    timing->wrong = (uint64_t)sums[0];
    timing->error = sums[2] > 0 ? sqrt(sums[1] / sums[2]) : 0;
    return SHMCCL_OK;
}

/* Takes the quickest batch, since an interrupt would make the cores look farther apart than they are. */
static shmccl_status time_barrier(const struct session *session, const struct method *method, double *seconds)
{
    for (int batch = 0; batch < BARRIER_BATCHES && method->times_barriers; batch++) {
        double start = clock_now();
        for (int done = 0; done < BARRIERS_PER_BATCH; done++)
            TRY(shmccl_barrier(session->control));
        double each = (clock_now() - start) / BARRIERS_PER_BATCH;
        *seconds = batch == 0 || each < *seconds ? each : *seconds;
    }
    return SHMCCL_OK;
}

shmccl_status trial_run(struct session *session, const struct method *method, const struct buffers *buffers,
                        struct operation operation, struct timing *timing)
{
    *timing = (struct timing){.iterations = method->iterations};
    set_pointers(&operation, buffers, method->offset, session->launch.rank);
    timing->format = session->library->format_of ? session->library->format_of(&operation) : FORMAT_EXACT;
    TRY(check(session, method, &operation, timing));
    TRY(time_batch(session, &(struct method){0}, &operation, method->warmups, &timing->seconds));
    for (;;) {
        TRY(time_barrier(session, method, &timing->barrier_seconds[0]));
        TRY(time_batch(session, method, &operation, timing->iterations, &timing->seconds));
        TRY(time_barrier(session, method, &timing->barrier_seconds[1]));
        double longest = timing->seconds;
        TRY(session_aggregate(session, AGGREGATE_MAX, &longest));
        if (longest >= method->seconds)
            break;
        double growth = OVERSHOOT * method->seconds / longest;
        timing->iterations =
            (uint64_t)((double)timing->iterations * (growth < MOST_GROWTH ? growth : MOST_GROWTH)) + 1;
    }
    timing->seconds /= (double)(timing->iterations * larger(method->graph_launches, 1));
    return session_aggregate(session, method->aggregation, &timing->seconds);
}
