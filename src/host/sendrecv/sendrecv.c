#include "host/sendrecv/sendrecv.h"

#include "base/clock.h"
#include "base/self.h"
#include "bootstrap/setup.h"

#include <stdlib.h>

/* A pipe of this size stays within the second-level cache, as the slots of a collective do. */
#define MOST_PIPE_BYTES (256 * KIB)
#define LEAST_PIPE_BYTES (32 * KIB)
#define UNTIMED_SECONDS 500e-6
#define ACTIVITY "the set-up of host messages"

/* ---- Memory: the doorbells, and then a pipe for each ordered pair ---- */

static size_t doorbell_bytes(int size)
{
    return round_up(sizeof(struct doorbell) + size * sizeof(uint64_t), LINE_BYTES);
}

static size_t all_doorbells_bytes(int size)
{
    return region_round(size * doorbell_bytes(size));
}

static struct doorbell *doorbell_of(const struct host_sendrecv *sendrecv, int rank)
{
    return (struct doorbell *)(sendrecv->doorbells + rank * doorbell_bytes(sendrecv->team->size));
}

/* Each rank that maps a range also commits it, which does nothing to pages that exist already. */
static shmccl_status map_range(const struct host_sendrecv *sendrecv, size_t offset, size_t bytes,
                               void **address)
{
    struct extent extent = {sendrecv->extent.offset + offset, bytes};
    TRY(region_commit(sendrecv->team->file, extent));
    return region_map(sendrecv->team->file, extent, address);
}

static shmccl_status map_pipe(const struct host_sendrecv *sendrecv, int from, int to, struct pipe *pipe)
{
    int size = sendrecv->team->size;
    pipe->capacity = sendrecv->pipe_bytes - sizeof *pipe->memory;
    pipe->written = &doorbell_of(sendrecv, to)->written[from];
    pipe->other_end = doorbell_of(sendrecv, from == sendrecv->team->rank ? to : from);
    return map_range(sendrecv, all_doorbells_bytes(size) + (from * size + to) * sendrecv->pipe_bytes,
                     sendrecv->pipe_bytes, (void **)&pipe->memory);
}

static void free_connection(struct connection *connection)
{
    region_unmap(connection->out.memory);
    region_unmap(connection->in.memory);
    free(connection);
}

static shmccl_status make_connection(struct host_sendrecv *sendrecv, int peer)
{
    struct connection *connection = malloc(sizeof *connection);
    if (!connection)
        return error_system("cannot prepare for messages with rank %d", peer);
    *connection =
        (struct connection){.team = sendrecv->team,
                            .peer = peer,
                            .background_peers = &sendrecv->background_peers,
                            .is_profiled = sendrecv->team->settings.report && peer != sendrecv->team->rank};
    shmccl_status status = map_pipe(sendrecv, sendrecv->team->rank, peer, &connection->out);
    if (status == SHMCCL_OK)
        status = map_pipe(sendrecv, peer, sendrecv->team->rank, &connection->in);
    if (status != SHMCCL_OK) {
        free_connection(connection);
        return error_set(status, "the first message with rank %d: %s", peer, shmccl_last_error());
    }
    connection_open(connection);
    sendrecv->connections[peer] = connection;
    return SHMCCL_OK;
}

/* ---- Progress and waiting ---- */

static bool progress_peers(struct host_sendrecv *sendrecv, uint64_t peers)
{
    bool has_moved = false;
    for (; peers; peers &= peers - 1)
        has_moved |= connection_progress(sendrecv->connections[__builtin_ctzll(peers)]);
    return has_moved;
}

/* Call it before making progress, so that any record that arrives too late for that ends the wait. */
static struct awaited next_event(const struct host_sendrecv *sendrecv)
{
    struct doorbell *doorbell = doorbell_of(sendrecv, sendrecv->team->rank);
    return (struct awaited){.counter = &doorbell->events,
                            .target = atomic_load(&doorbell->events) + 1,
                            .bell = &doorbell->bell,
                            .failure = &sendrecv->team->control->failure,
                            .is_crowded = sendrecv->team->is_crowded};
}

/*
 * The progress thread competes with the program for cores, so it spins only while data flows. Without
 * requests it sleeps on idle_bell, since a sleeper on the doorbell costs each sender a system call.
 */
static void *run_progress_thread(void *argument)
{
    struct host_sendrecv *sendrecv = argument;
    struct patience patience = {0};
    bool is_flowing = false;
    for (;;) {
        struct awaited request = {&sendrecv->requests_posted, atomic_load(&sendrecv->requests_posted) + 1,
                                  &sendrecv->idle_bell,       &sendrecv->should_stop,
                                  .is_crowded = true,         .is_private = true};
        struct awaited event = next_event(sendrecv);
        uint64_t peers = atomic_load(&sendrecv->background_peers);
        if (atomic_load(&sendrecv->should_stop))
            return NULL;
        if (!peers) {
            is_flowing = false;
            wait_asleep(&request);
        } else if (progress_peers(sendrecv, peers)) {
            is_flowing = true;
            patience.since = 0;
        } else if (is_flowing) {
            wait_a_while(&event, &patience);
        } else {
            wait_asleep(&event);
        }
    }
}

/* Creates the connection and progress thread on first use. A failure fails all ranks, as the peer waits. */
static shmccl_status ensure_connection(struct host_sendrecv *sendrecv, const struct transfer *transfer)
{
    int peer = transfer->message.peer;
    if (sendrecv->connections[peer] && (sendrecv->has_thread || !transfer->is_request))
        return SHMCCL_OK;
    pthread_mutex_lock(&sendrecv->lock);
    shmccl_status status = sendrecv->connections[peer] ? SHMCCL_OK : make_connection(sendrecv, peer);
    if (status == SHMCCL_OK && transfer->is_request && !sendrecv->has_thread) {
        status = self_start_thread("shmccl-messages", run_progress_thread, sendrecv, &sendrecv->thread);
        sendrecv->has_thread = status == SHMCCL_OK;
    }
    pthread_mutex_unlock(&sendrecv->lock);
    return team_propagate(sendrecv->team, status);
}

void batch_add(struct batch *batch, struct transfer *transfer)
{
    *(batch->last ? &batch->last->next : &batch->first) = transfer;
    batch->last = transfer;
}

static void post(struct host_sendrecv *sendrecv, struct batch *batch, struct transfer *transfer)
{
    int peer = transfer->message.peer;
    bool is_request = transfer->is_request;
    if (!is_request) {
        batch_add(batch, transfer);
        transfer->remaining = &batch->remaining;
        atomic_fetch_add_explicit(&batch->remaining, 1, memory_order_relaxed);
    }
    shmccl_status status = ensure_connection(sendrecv, transfer);
    if (status != SHMCCL_OK) {
        transfer_end(transfer, status);
        return;
    }
    connection_post(sendrecv->connections[peer], transfer);
    if (!is_request) {
        batch->peers |= rank_bit(peer);
    } else if (atomic_load(&sendrecv->background_peers)) {
        atomic_fetch_add(&sendrecv->requests_posted, 1);
        bell_notify(&sendrecv->idle_bell);
    }
}

static void post_all(struct host_sendrecv *sendrecv, struct batch *batch)
{
    struct transfer *transfer = batch->first;
    batch->first = batch->last = NULL;
    while (transfer) {
        struct transfer *next = transfer->next;
        transfer->next = NULL;
        post(sendrecv, batch, transfer);
        transfer = next;
    }
}

static shmccl_status first_failure(const struct batch *batch)
{
    for (const struct transfer *transfer = batch->first; transfer; transfer = transfer->next)
        TRY(transfer_outcome(transfer));
    return SHMCCL_OK;
}

static enum task_state advance(struct task *task)
{
    struct host_sendrecv *sendrecv = task->executor;
    struct batch *batch = task->work;
    if (!task->has_started)
        post_all(sendrecv, batch);
    task->has_started = true;
    if (atomic_load_explicit(&batch->remaining, memory_order_acquire) == 0)
        return task_end(task, first_failure(batch));
    monitor_attend(&sendrecv->team->monitor);
    task->awaited = next_event(sendrecv);
    if (progress_peers(sendrecv, batch->peers))
        return TASK_MOVED;
    if (batch->peers & rank_bit(sendrecv->team->rank))
        connection_refuse_unmatched(sendrecv->connections[sendrecv->team->rank], &batch->remaining);
    /* Another thread may have ended the last transfer since the check above, and no event would follow. */
    return atomic_load(&batch->remaining) == 0 ? TASK_MOVED : TASK_BLOCKED;
}

void sendrecv_prepare(struct host_sendrecv *sendrecv, struct batch *batch, struct task *task)
{
    *task = (struct task){.advance = advance, .executor = sendrecv, .work = batch};
}

void sendrecv_poll(struct host_sendrecv *sendrecv, struct transfer *request)
{
    connection_progress(sendrecv->connections[request->message.peer]);
}

void sendrecv_wait(struct host_sendrecv *sendrecv, struct transfer *request)
{
    struct batch batch = {.peers = rank_bit(request->message.peer)};
    struct task task;
    sendrecv_prepare(sendrecv, &batch, &task);
    connection_begin_wait(sendrecv->connections[request->message.peer], request, &batch.remaining);
    task_run(&task);
}

/* ---- Receiving from any rank ---- */

/* Sets `oldest` to the peer whose unexpected message with the receive's tag was sent first, if there is one.
 */
static shmccl_status find_oldest_sender(struct host_sendrecv *sendrecv, struct transfer *receive, int *oldest)
{
    const struct team *team = sendrecv->team;
    uint64_t least_serial = UINT64_MAX;
    for (int peer = 0; peer < team->size; peer++) {
        if (peer == team->rank || !atomic_load(&doorbell_of(sendrecv, team->rank)->written[peer]))
            continue;
        receive->message.peer = peer;
        TRY(ensure_connection(sendrecv, receive));
        uint64_t serial = connection_find_arrival(sendrecv->connections[peer], receive->message.tag);
        *oldest = serial < least_serial ? peer : *oldest;
        least_serial = smaller(least_serial, serial);
    }
    return SHMCCL_OK;
}

/* A second pass finds a message that came before the one found, but after its sender's turn in the first. */
static shmccl_status poll_senders(struct host_sendrecv *sendrecv, struct transfer *receive)
{
    while (!receive->is_posted) {
        int oldest = -1;
        TRY(find_oldest_sender(sendrecv, receive, &oldest));
        if (oldest < 0)
            break;
        TRY(find_oldest_sender(sendrecv, receive, &oldest));
        receive->message.peer = oldest;
        connection_post_if_arrived(sendrecv->connections[oldest], receive);
    }
    return SHMCCL_OK;
}

/* The receive is on no connection yet. A wait that outlasts the spinning gets a watcher, and then may sleep.
 */
static shmccl_status await_sender(struct host_sendrecv *sendrecv, struct transfer *receive,
                                  struct timed_wait *wait)
{
    struct team *team = sendrecv->team;
    struct patience patience = {0};
    for (;;) {
        struct awaited event = next_event(sendrecv);
        uint64_t gone = team_find_gone(team);
        TRY(team_status(team));
        TRY(poll_senders(sendrecv, receive));
        if (receive->is_posted)
            return SHMCCL_OK;
        if (gone == wait->missing)
            return team_fail_lost(team, gone, wait->activity);
        if (!wait->watcher.subject && patience.since > 0 && clock_now() - patience.since > UNTIMED_SECONDS)
            timed_wait_begin(wait);
        event.bell = wait->watcher.subject ? event.bell : NULL;
        wait_a_while(&event, &patience);
    }
}

shmccl_status sendrecv_receive_any(struct host_sendrecv *sendrecv, struct transfer *receive)
{
    struct batch batch = {.remaining = 1};
    struct task task;
    struct team *team = sendrecv->team;
    struct timed_wait wait = {team, "a recv from any rank", &doorbell_of(sendrecv, team->rank)->bell,
                              all_ranks(team->size) & ~rank_bit(team->rank), .stall.needs_any = true};
    receive->remaining = &batch.remaining;
    shmccl_status status = await_sender(sendrecv, receive, &wait);
    timed_wait_end(&wait);
    if (status == SHMCCL_OK) {
        batch.peers = rank_bit(receive->message.peer);
        sendrecv_prepare(sendrecv, &batch, &task);
        task_run(&task);
        status = transfer_outcome(receive);
    }
    receive->remaining = NULL;
    return status;
}

/* ---- Opening and closing ---- */

static bool inspect(void *subject)
{
    struct host_sendrecv *sendrecv = subject;
    bool is_busy = false;
    for (int peer = 0; peer < sendrecv->team->size; peer++)
        if (sendrecv->connections[peer])
            is_busy |= connection_inspect(sendrecv->connections[peer],
                                          rank_state_presence(&sendrecv->team->control->rank_states[peer]) >
                                              PRESENCE_HERE);
    return is_busy;
}

void host_sendrecv_sample(const struct host_sendrecv *sendrecv, struct sample *sample)
{
    for (int peer = 0; peer < sendrecv->team->size; peer++)
        if (sendrecv->connections[peer])
            connection_sample(sendrecv->connections[peer], sample);
}

static bool release(void *subject)
{
    struct host_sendrecv *sendrecv = subject;
    bell_notify(&doorbell_of(sendrecv, sendrecv->team->rank)->bell);
    return false;
}

shmccl_status host_sendrecv_open(struct team *team, struct host_sendrecv *sendrecv)
{
    sendrecv->team = team;
    pthread_mutex_init(&sendrecv->lock, NULL);
    size_t pipe_count = (size_t)team->size * team->size;
    size_t fixed = all_doorbells_bytes(team->size);
    size_t affordable = round_down(team_budget(team) / pipe_count, LEAST_PIPE_BYTES);
    size_t pipe_bytes = region_round(larger(LEAST_PIPE_BYTES, smaller(MOST_PIPE_BYTES, affordable)));
    TRY(team_reserve_sparse(team, ACTIVITY, fixed + pipe_count * pipe_bytes, &sendrecv->extent));
    sendrecv->pipe_bytes = (sendrecv->extent.bytes - fixed) / pipe_count; /* as rank 0 chose */
    TRY(team_propagate(team, map_range(sendrecv, 0, fixed, (void **)&sendrecv->doorbells)));
    sendrecv->watcher = (struct watcher){.inspect = inspect, .release = release, .subject = sendrecv};
    monitor_add(&team->monitor, &sendrecv->watcher);
    return SHMCCL_OK;
}

void host_sendrecv_close(struct host_sendrecv *sendrecv)
{
    if (!sendrecv->team)
        return;
    if (sendrecv->has_thread) {
        atomic_store(&sendrecv->should_stop, 1);
        bell_ring(&sendrecv->idle_bell);
        doorbell_notify(doorbell_of(sendrecv, sendrecv->team->rank));
        pthread_join(sendrecv->thread, NULL);
    }
    monitor_remove(&sendrecv->team->monitor, &sendrecv->watcher);
    for (int peer = 0; peer < sendrecv->team->size; peer++) {
        if (!sendrecv->connections[peer])
            continue;
        connection_close(sendrecv->connections[peer]);
        free_connection(sendrecv->connections[peer]);
    }
    region_unmap(sendrecv->doorbells);
}
