#include "tools/common/loop/trial.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/common/loop/pattern.h"

#define MOST_GROWTH 100
#define OVERSHOOT 1.2
#define HOP_BATCHES 5
#define HOPS_A_BATCH 40

shmccl_status buffers_allocate(const struct place *place, uint64_t bytes, bool is_in_place_only,
                               struct buffers *buffers)
{
    *buffers = (struct buffers){0};
    TRY(place->allocate(bytes, &buffers->recv));
    return is_in_place_only ? SHMCCL_OK : place->allocate(bytes, &buffers->send);
}

void buffers_release(const struct place *place, struct buffers *buffers)
{
    place->release(buffers->send);
    place->release(buffers->recv);
}

static void aim(struct operation *operation, const struct buffers *buffers, int offset, int rank)
{
    const struct collective_traits *traits = operation_traits(operation);
    size_t element = shmccl_dtype_size(operation->dtype);
    char *send = (char *)(operation->is_in_place ? buffers->recv : buffers->send) + offset * element;
    char *recv = (char *)buffers->recv + offset * element;
    size_t own_piece = rank * operation->count * element;
    if (operation->is_in_place && traits->input.per_rank && !traits->output.per_rank)
        recv += own_piece;
    if (operation->is_in_place && traits->output.per_rank && !traits->input.per_rank)
        send += own_piece;
    operation->send = send;
    operation->recv = recv;
}

/* How many pieces of the operation's count this rank has in a buffer. */
static int pieces(const struct session *session, const struct operation *operation,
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
    TRY(pattern_fill(&pattern, &session->place, operation->recv,
                     operation->count * pieces(session, operation, traits->output)));
    pattern.rank = session->launch.rank;
    return pattern_fill(&pattern, &session->place, operation->send,
                        operation->count * pieces(session, operation, traits->input));
}

/* Whose data belongs in a piece of this rank's output. */
static int origin(const struct session *session, const struct operation *operation, int piece)
{
    const struct collective_traits *traits = operation_traits(operation);
    if (traits->reduces)
        return PATTERN_REDUCED;
    if (operation->collective == COLLECTIVE_SENDRECV)
        return (session->launch.rank + session->launch.size - 1) % session->launch.size;
    return traits->input.root_only ? operation->root : piece;
}

static shmccl_status count_wrong(const struct session *session, const struct operation *operation,
                                 struct pattern pattern, uint64_t *wrong)
{
    const struct collective_traits *traits = operation_traits(operation);
    size_t piece_bytes = operation->count * shmccl_dtype_size(operation->dtype);
    pattern.first = traits->input.per_rank ? session->launch.rank * operation->count : 0;
    for (int piece = 0; piece < pieces(session, operation, traits->output); piece++) {
        pattern.rank = origin(session, operation, piece);
        TRY(pattern_check(&pattern, &session->place, (char *)operation->recv + piece * piece_bytes,
                          operation->count, wrong));
    }
    return SHMCCL_OK;
}

static shmccl_status finish(const struct session *session)
{
    if (session->library->finish)
        return session->library->finish();
    return session->place.synchronize ? session->place.synchronize(&session->place) : SHMCCL_OK;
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
    struct place *place = &session->place;
    if (method->graph_launches) {
        TRY(place->begin_capture(place));
        TRY(repeat(session, operation, iterations, false));
        TRY(place->end_capture(place));
    }
    TRY(shmccl_barrier(session->control));
    double start = clock_now();
    for (int launch = 0; launch < method->graph_launches; launch++)
        TRY(place->replay(place));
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
                           const struct operation *operation, uint64_t *wrong)
{
    /* What an earlier call left in a staging buffer must not pass for this call's data. */
    static uint64_t seed;
    struct pattern pattern = {.dtype = operation->dtype, .op = operation->op, .size = session->launch.size};
    if (method->checks == 0)
        return fill(session, operation, pattern);
    struct method once = {.graph_launches = method->graph_launches > 0};
    for (int done = 0; done < method->checks; done++) {
        double seconds;
        pattern.seed = ++seed << 32;
        TRY(fill(session, operation, pattern));
        TRY(time_batch(session, &once, operation, 1, &seconds));
        TRY(count_wrong(session, operation, pattern, wrong));
    }
    return shmccl_all_reduce(wrong, wrong, 1, SHMCCL_UINT64, SHMCCL_SUM, session->control, SHMCCL_HOST);
}

/* The quickest batch counts, since an interrupt would pass for distance. */
static shmccl_status time_hop(const struct session *session, const struct method *method, double *seconds)
{
    for (int batch = 0; batch < HOP_BATCHES && method->times_hops; batch++) {
        double start = clock_now();
        for (int hop = 0; hop < HOPS_A_BATCH; hop++)
            TRY(shmccl_barrier(session->control));
        double each = (clock_now() - start) / HOPS_A_BATCH;
        *seconds = batch == 0 || each < *seconds ? each : *seconds;
    }
    return SHMCCL_OK;
}

shmccl_status trial_run(struct session *session, const struct method *method, const struct buffers *buffers,
                        struct operation operation, struct timing *timing)
{
    *timing = (struct timing){.iterations = method->iterations};
    aim(&operation, buffers, method->offset, session->launch.rank);
    TRY(check(session, method, &operation, &timing->wrong));
    TRY(time_batch(session, &(struct method){0}, &operation, method->warmups, &timing->seconds));
    for (;;) {
        TRY(time_hop(session, method, &timing->hop_seconds[0]));
        TRY(time_batch(session, method, &operation, timing->iterations, &timing->seconds));
        TRY(time_hop(session, method, &timing->hop_seconds[1]));
        double longest = timing->seconds;
        TRY(session_pool(session, POOL_MOST, &longest));
        if (longest >= method->seconds)
            break;
        double growth = OVERSHOOT * method->seconds / longest;
        timing->iterations =
            (uint64_t)((double)timing->iterations * (growth < MOST_GROWTH ? growth : MOST_GROWTH)) + 1;
    }
    timing->seconds /= (double)(timing->iterations * larger(method->graph_launches, 1));
    return session_pool(session, method->pooling, &timing->seconds);
}
