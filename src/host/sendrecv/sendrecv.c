#include "host/sendrecv/sendrecv.h"

#include "base/self.h"

#include <stdlib.h>

/* A pipe of this size stays within the second-level cache, as the slots of a collective do. */
#define MOST_PIPE_BYTES (256 * KIB)
#define LEAST_PIPE_BYTES (32 * KIB)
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

static struct doorbell *doorbell_of(const struct mail *mail, int rank)
{
    return (struct doorbell *)(mail->doorbells + rank * doorbell_bytes(mail->team->size));
}

/* Every rank that uses a part allocates it, since that does nothing to pages that are there already. */
static shmccl_status map_part(const struct mail *mail, size_t offset, size_t bytes, void **address)
{
    struct extent extent = {mail->extent.offset + offset, bytes};
    TRY(region_commit(mail->team->file, extent));
    return region_map(mail->team->file, extent, address);
}

static shmccl_status map_pipe(const struct mail *mail, int from, int to, struct pipe *pipe)
{
    int size = mail->team->size;
    pipe->capacity = mail->pipe_bytes - sizeof *pipe->memory;
    pipe->written = &doorbell_of(mail, to)->written[from];
    pipe->other_end = doorbell_of(mail, from == mail->team->rank ? to : from);
    return map_part(mail, all_doorbells_bytes(size) + (from * size + to) * mail->pipe_bytes, mail->pipe_bytes,
                    (void **)&pipe->memory);
}

static void free_pair(struct pair *pair)
{
    region_unmap(pair->out.memory);
    region_unmap(pair->in.memory);
    free(pair);
}

static shmccl_status make_pair(struct mail *mail, int peer)
{
    struct pair *pair = malloc(sizeof *pair);
    if (!pair)
        return error_system("cannot prepare for messages with rank %d", peer);
    *pair = (struct pair){.team = mail->team, .peer = peer, .unattended_peers = &mail->unattended_peers};
    shmccl_status status = map_pipe(mail, mail->team->rank, peer, &pair->out);
    if (status == SHMCCL_OK)
        status = map_pipe(mail, peer, mail->team->rank, &pair->in);
    if (status != SHMCCL_OK) {
        free_pair(pair);
        return error_set(status, "the first message with rank %d: %s", peer, shmccl_last_error());
    }
    pair_open(pair);
    mail->pairs[peer] = pair;
    return SHMCCL_OK;
}

/* ---- Moving and waiting ---- */

static bool pump_peers(struct mail *mail, uint64_t peers)
{
    bool has_moved = false;
    for (; peers; peers &= peers - 1)
        has_moved |= pair_pump(mail->pairs[__builtin_ctzll(peers)]);
    return has_moved;
}

/* To be called before a pump, so that it covers whatever the pump comes too early for. */
static struct awaited next_knock(const struct mail *mail)
{
    struct doorbell *doorbell = doorbell_of(mail, mail->team->rank);
    return (struct awaited){.counter = &doorbell->knocks,
                            .target = atomic_load(&doorbell->knocks) + 1,
                            .bell = &doorbell->bell,
                            .failure = &mail->team->lobby->failure,
                            .is_crowded = mail->team->is_crowded};
}

/*
 * This thread takes its time from the caller's work, so it stays awake only while data flows. When it is idle
 * it keeps off the doorbell, where a sleeper costs each sender a system call.
 */
static void *make_progress(void *argument)
{
    struct mail *mail = argument;
    struct patience patience = {0};
    bool is_flowing = false;
    for (;;) {
        struct awaited request = {&mail->requests_posted, atomic_load(&mail->requests_posted) + 1,
                                  &mail->idle_bell, &mail->should_stop, .is_crowded = true};
        struct awaited knock = next_knock(mail);
        uint64_t peers = atomic_load(&mail->unattended_peers);
        if (atomic_load(&mail->should_stop))
            return NULL;
        if (!peers) {
            is_flowing = false;
            wait_asleep(&request);
        } else if (pump_peers(mail, peers)) {
            is_flowing = true;
            patience.since = 0;
        } else if (is_flowing) {
            wait_a_while(&knock, &patience);
        } else {
            wait_asleep(&knock);
        }
    }
}

/* Makes what the transfer is the first to need. The peer would wait for it, so a failure is everybody's. */
static shmccl_status provide(struct mail *mail, const struct transfer *transfer)
{
    int peer = transfer->message.peer;
    if (mail->pairs[peer] && (mail->has_thread || !transfer->is_request))
        return SHMCCL_OK;
    pthread_mutex_lock(&mail->lock);
    shmccl_status status = mail->pairs[peer] ? SHMCCL_OK : make_pair(mail, peer);
    if (status == SHMCCL_OK && transfer->is_request && !mail->has_thread) {
        status = self_start_thread("shmccl-messages", make_progress, mail, &mail->thread);
        mail->has_thread = status == SHMCCL_OK;
    }
    pthread_mutex_unlock(&mail->lock);
    return team_spread(mail->team, status);
}

void batch_add(struct batch *batch, struct transfer *transfer)
{
    *(batch->last ? &batch->last->next : &batch->first) = transfer;
    batch->last = transfer;
}

static void post(struct mail *mail, struct batch *batch, struct transfer *transfer)
{
    int peer = transfer->message.peer;
    bool is_request = transfer->is_request;
    if (!is_request) {
        batch_add(batch, transfer);
        transfer->remaining = &batch->remaining;
        atomic_fetch_add_explicit(&batch->remaining, 1, memory_order_relaxed);
    }
    shmccl_status status = provide(mail, transfer);
    if (status != SHMCCL_OK) {
        transfer_end(transfer, status);
        return;
    }
    pair_post(mail->pairs[peer], transfer);
    if (!is_request) {
        batch->peers |= rank_bit(peer);
    } else if (atomic_load(&mail->unattended_peers)) {
        atomic_fetch_add(&mail->requests_posted, 1);
        bell_notify(&mail->idle_bell);
    }
}

static void post_all(struct mail *mail, struct batch *batch)
{
    struct transfer *transfer = batch->first;
    batch->first = batch->last = NULL;
    while (transfer) {
        struct transfer *next = transfer->next;
        transfer->next = NULL;
        post(mail, batch, transfer);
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
    struct mail *mail = task->executor;
    struct batch *batch = task->work;
    if (!task->has_started)
        post_all(mail, batch);
    task->has_started = true;
    if (atomic_load_explicit(&batch->remaining, memory_order_acquire) == 0)
        return task_end(task, first_failure(batch));
    task->awaited = next_knock(mail);
    if (pump_peers(mail, batch->peers))
        return TASK_MOVED;
    if (batch->peers & rank_bit(mail->team->rank))
        pair_refuse_lonely(mail->pairs[mail->team->rank], &batch->remaining);
    /* Another thread may have ended the last transfer since the look above, on a knock that is past. */
    return atomic_load(&batch->remaining) == 0 ? TASK_MOVED : TASK_BLOCKED;
}

void mail_prepare(struct mail *mail, struct batch *batch, struct task *task)
{
    *task = (struct task){.advance = advance, .executor = mail, .work = batch};
}

void mail_poll(struct mail *mail, struct transfer *request)
{
    pair_pump(mail->pairs[request->message.peer]);
}

void mail_wait(struct mail *mail, struct transfer *request)
{
    struct batch batch = {.peers = rank_bit(request->message.peer)};
    struct task task;
    mail_prepare(mail, &batch, &task);
    pair_attend(mail->pairs[request->message.peer], request, &batch.remaining);
    task_run(&task);
}

/* ---- Receiving from any rank ---- */

/* Posts the receive to a rank that has sent for it, if there is one. */
static shmccl_status offer_around(struct mail *mail, struct transfer *receive)
{
    const struct team *team = mail->team;
    for (int peer = 0; peer < team->size && !receive->is_posted; peer++) {
        if (peer == team->rank || !atomic_load(&doorbell_of(mail, team->rank)->written[peer]))
            continue;
        receive->message.peer = peer;
        TRY(provide(mail, receive));
        pair_post_if_sent(mail->pairs[peer], receive);
    }
    return SHMCCL_OK;
}

/* No pair holds the receive yet, so this thread keeps the clock itself, and sleeps on no bell. */
static shmccl_status await_sender(struct mail *mail, struct transfer *receive)
{
    struct team *team = mail->team;
    uint64_t others = all_ranks(team->size) & ~rank_bit(team->rank);
    const char *activity = "a recv from any rank";
    struct patience patience = {0};
    struct stall stall;
    stall_reset(&stall);
    for (;;) {
        struct awaited knock = next_knock(mail);
        knock.bell = NULL;
        uint64_t gone = team_find_gone(team);
        TRY(team_status(team));
        TRY(offer_around(mail, receive));
        if (receive->is_posted)
            return SHMCCL_OK;
        if (gone == others)
            return team_fail_lost(team, gone, activity);
        TRY(stall_look(&stall, team, activity, others & ~gone, 0));
        wait_a_while(&knock, &patience);
    }
}

shmccl_status mail_receive_any(struct mail *mail, struct transfer *receive)
{
    struct batch batch = {.remaining = 1};
    struct task task;
    receive->remaining = &batch.remaining;
    shmccl_status status = await_sender(mail, receive);
    if (status == SHMCCL_OK) {
        batch.peers = rank_bit(receive->message.peer);
        mail_prepare(mail, &batch, &task);
        task_run(&task);
        status = transfer_outcome(receive);
    }
    receive->remaining = NULL;
    return status;
}

/* ---- Opening and closing ---- */

static void inspect(void *subject)
{
    struct mail *mail = subject;
    for (int peer = 0; peer < mail->team->size; peer++)
        if (mail->pairs[peer])
            pair_inspect(mail->pairs[peer], seat_presence(&mail->team->lobby->seats[peer]) > PRESENCE_HERE);
}

static void release(void *subject)
{
    struct mail *mail = subject;
    bell_notify(&doorbell_of(mail, mail->team->rank)->bell);
}

shmccl_status mail_open(struct team *team, struct mail *mail)
{
    mail->team = team;
    pthread_mutex_init(&mail->lock, NULL);
    size_t pipe_count = (size_t)team->size * team->size;
    size_t fixed = all_doorbells_bytes(team->size);
    size_t affordable = round_down(team_budget(team) / pipe_count, LEAST_PIPE_BYTES);
    size_t pipe_bytes = region_round(larger(LEAST_PIPE_BYTES, smaller(MOST_PIPE_BYTES, affordable)));
    TRY(team_reserve_sparse(team, ACTIVITY, fixed + pipe_count * pipe_bytes, &mail->extent));
    mail->pipe_bytes = (mail->extent.bytes - fixed) / pipe_count; /* as rank 0 chose */
    TRY(team_spread(team, map_part(mail, 0, fixed, (void **)&mail->doorbells)));
    mail->watcher = (struct watcher){.inspect = inspect, .release = release, .subject = mail};
    monitor_add(&team->monitor, &mail->watcher);
    return SHMCCL_OK;
}

void mail_close(struct mail *mail)
{
    if (!mail->team)
        return;
    if (mail->has_thread) {
        atomic_store(&mail->should_stop, 1);
        bell_ring(&mail->idle_bell);
        doorbell_knock(doorbell_of(mail, mail->team->rank));
        pthread_join(mail->thread, NULL);
    }
    monitor_remove(&mail->team->monitor, &mail->watcher);
    for (int peer = 0; peer < mail->team->size; peer++) {
        if (!mail->pairs[peer])
            continue;
        pair_close(mail->pairs[peer]);
        free_pair(mail->pairs[peer]);
    }
    region_unmap(mail->doorbells);
}
