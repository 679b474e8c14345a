#include "host/sendrecv/connection.h"

#include "base/clock.h"
#include "base/hash.h"
#include "monitor/job_profile.h"

#include <stdlib.h>
#include <string.h>

#define BRIEF_SECONDS 5e-3

enum record_kind {
    RECORD_EAGER = 1,
    RECORD_RTS,
    RECORD_CTS,
    RECORD_DATA /* for the oldest unfinished message that has had its CTS */
};

struct unexpected_message {
    TAILQ_ENTRY(unexpected_message) link;
    struct table_entry by_tag;
    struct table_entry by_serial;
    struct record record;
    char payload[];
};

/* The turnstile keeps a thread that streams a long message from taking the lock back again and again. */
static void lock(struct connection *connection)
{
    pthread_mutex_lock(&connection->turnstile);
    pthread_mutex_lock(&connection->lock);
    pthread_mutex_unlock(&connection->turnstile);
}

/* For the monitor, which must not wait for a thread that is stuck in a page fault on the program's buffer. */
static bool lock_briefly(struct connection *connection)
{
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    struct timespec deadline =
        clock_timespec((double)now.tv_sec + (double)now.tv_nsec * 1e-9 + BRIEF_SECONDS);
    if (pthread_mutex_timedlock(&connection->turnstile, &deadline) != 0)
        return false;
    bool is_locked = pthread_mutex_timedlock(&connection->lock, &deadline) == 0;
    pthread_mutex_unlock(&connection->turnstile);
    return is_locked;
}

static void unlock(struct connection *connection)
{
    pthread_mutex_unlock(&connection->lock);
}

/* ---- What the profiler sees ---- */

enum activity {
    ACTIVITY_WAITING,
    ACTIVITY_MOVING,
    ACTIVITY_NONE
};

static void show_activity(struct connection *connection, struct transfer *transfer, enum activity activity)
{
    const struct message *message = &transfer->message;
    if (transfer->gauge)
        --*transfer->gauge;
    transfer->gauge = activity == ACTIVITY_NONE
                          ? NULL
                          : &connection->under_way[message->is_send][size_range_of(message->bytes)][activity];
    if (transfer->gauge)
        ++*transfer->gauge;
}

/* An unmatched request costs nothing until a thread waits for it. */
static void show_state(struct connection *connection, struct transfer *transfer)
{
    bool is_unmatched = transfer->state == TRANSFER_RTS_SENT || transfer->state == TRANSFER_RECV_POSTED;
    show_activity(connection, transfer,
                  !is_unmatched         ? ACTIVITY_MOVING
                  : transfer->remaining ? ACTIVITY_WAITING
                                        : ACTIVITY_NONE);
}

void connection_sample(const struct connection *connection, struct sample *sample)
{
    for (int index = 0; index < 2 * SIZE_RANGES; index++) {
        const _Atomic uint32_t *gauges = connection->under_way[index / SIZE_RANGES][index % SIZE_RANGES];
        int row = message_row(index / SIZE_RANGES, 0) + index % SIZE_RANGES;
        bool is_moving = gauges[ACTIVITY_MOVING] > 0;
        if (is_moving || gauges[ACTIVITY_WAITING] > 0)
            sample_add(sample, (struct sampled_row){profile_row(LANE_HOST, row),
                                                    .missing = is_moving ? 0 : rank_bit(connection->peer)});
    }
}

/* ---- The states of a transfer ---- */

void transfer_end(struct transfer *transfer, shmccl_status status)
{
    _Atomic size_t *remaining = transfer->remaining;
    transfer->status = status;
    transfer->error_text = status == SHMCCL_OK ? NULL : strdup(shmccl_last_error());
    /* From here on its owner may free it. */
    atomic_store_explicit(&transfer->has_ended, true, memory_order_release);
    if (remaining)
        atomic_fetch_sub_explicit(remaining, 1, memory_order_release);
}

shmccl_status transfer_outcome(const struct transfer *transfer)
{
    if (transfer->status == SHMCCL_OK)
        return SHMCCL_OK;
    return error_set(transfer->status, "%s",
                     transfer->error_text ? transfer->error_text : shmccl_status_name(transfer->status));
}

static void enter_state(struct connection *connection, struct transfer *transfer, enum transfer_state state)
{
    transfer->state = state;
    if (connection->is_profiled)
        show_state(connection, transfer);
    TAILQ_INSERT_TAIL(&connection->queues[state], transfer, link);
    if (state == TRANSFER_RECV_POSTED)
        table_add(&connection->receives_by_tag, &transfer->entry, transfer->message.tag);
    else if (state == TRANSFER_RTS_SENT)
        table_add(&connection->sends_by_serial, &transfer->entry, transfer->serial);
}

static void leave_state(struct connection *connection, struct transfer *transfer)
{
    TAILQ_REMOVE(&connection->queues[transfer->state], transfer, link);
    if (transfer->state == TRANSFER_RECV_POSTED)
        table_remove(&connection->receives_by_tag, &transfer->entry);
    else if (transfer->state == TRANSFER_RTS_SENT)
        table_remove(&connection->sends_by_serial, &transfer->entry);
}

static void enter_background(struct connection *connection, struct transfer *transfer)
{
    if (TAILQ_EMPTY(&connection->background))
        atomic_fetch_or(connection->background_peers, rank_bit(connection->peer));
    TAILQ_INSERT_TAIL(&connection->background, transfer, wait_link);
}

static void leave_background(struct connection *connection, struct transfer *transfer)
{
    TAILQ_REMOVE(&connection->background, transfer, wait_link);
    if (TAILQ_EMPTY(&connection->background))
        atomic_fetch_and(connection->background_peers, ~rank_bit(connection->peer));
}

static void end(struct connection *connection, struct transfer *transfer, shmccl_status status)
{
    leave_state(connection, transfer);
    if (connection->is_profiled)
        show_activity(connection, transfer, ACTIVITY_NONE);
    if (transfer->remaining)
        TAILQ_REMOVE(&connection->waited, transfer, wait_link);
    else
        leave_background(connection, transfer);
    transfer_end(transfer, status);
}

static struct transfer *first_in(const struct connection *connection, enum transfer_state state)
{
    return TAILQ_FIRST(&connection->queues[state]);
}

static void set_state(struct connection *connection, struct transfer *transfer, enum transfer_state state)
{
    leave_state(connection, transfer);
    enter_state(connection, transfer, state);
}

static void count_data(struct connection *connection, struct transfer *transfer, uint64_t bytes)
{
    connection->data_bytes += bytes;
    transfer->done += bytes;
    if (transfer->done == transfer->message.bytes)
        end(connection, transfer, SHMCCL_OK);
}

/* ---- Unexpected messages ---- */

static void keep_unexpected(struct connection *connection, struct unexpected_message *unexpected)
{
    TAILQ_INSERT_TAIL(&connection->unexpected_queue, unexpected, link);
    table_add(&connection->unexpected_by_tag, &unexpected->by_tag, unexpected->record.tag);
    if (connection->peer == connection->team->rank)
        table_add(&connection->unexpected_by_serial, &unexpected->by_serial, unexpected->record.serial);
}

static struct unexpected_message *find_unexpected(struct connection *connection, int tag)
{
    return TABLE_FIND(&connection->unexpected_by_tag, tag, struct unexpected_message, by_tag);
}

static void drop_unexpected(struct connection *connection, struct unexpected_message *unexpected)
{
    TAILQ_REMOVE(&connection->unexpected_queue, unexpected, link);
    table_remove(&connection->unexpected_by_tag, &unexpected->by_tag);
    if (connection->peer == connection->team->rank)
        table_remove(&connection->unexpected_by_serial, &unexpected->by_serial);
    free(unexpected);
}

/* ---- Reading ---- */

static shmccl_status fail_damaged(struct connection *connection)
{
    return team_fail(connection->team, SHMCCL_ERR_MISMATCH, "a message from %s is damaged in shared memory",
                     team_name_rank(connection->team, connection->peer).text);
}

static shmccl_status check_match(struct connection *connection, struct transfer *receive,
                                 const struct record *record)
{
    const struct message *message = &receive->message;
    if (connection->is_profiled)
        show_activity(connection, receive, ACTIVITY_MOVING);
    if (record->count != message->count || record->dtype != message->dtype)
        return message_fail_mismatch(connection->team, message, record->count, record->dtype);
    return record->bytes == (record->kind == RECORD_EAGER ? message->bytes : 0) ? SHMCCL_OK
                                                                                : fail_damaged(connection);
}

/* Completes an eager receive, whose payload has been copied, and returns its credit; or queues the CTS. */
static void match(struct connection *connection, struct transfer *receive, const struct record *record)
{
    if (record->kind == RECORD_RTS) {
        receive->rts_serial = record->serial;
        set_state(connection, receive, TRANSFER_RTS_MATCHED);
        return;
    }
    _Atomic uint64_t *credit = &connection->in.memory->credit;
    atomic_store_explicit(credit,
                          atomic_load_explicit(credit, memory_order_relaxed) + pipe_footprint(record->bytes),
                          memory_order_relaxed);
    end(connection, receive, SHMCCL_OK);
}

static shmccl_status read_eager_or_rts(struct connection *connection, const struct record *record)
{
    struct transfer *receive = TABLE_FIND(&connection->receives_by_tag, record->tag, struct transfer, entry);
    if (receive) {
        TRY(check_match(connection, receive, record));
        pipe_take(&connection->in, record, receive->message.buffer);
        match(connection, receive, record);
        return SHMCCL_OK;
    }
    struct unexpected_message *unexpected = malloc(sizeof *unexpected + record->bytes);
    if (!unexpected)
        return team_propagate(connection->team,
                              error_system("cannot keep a message from rank %d", connection->peer));
    unexpected->record = *record;
    pipe_take(&connection->in, record, unexpected->payload);
    keep_unexpected(connection, unexpected);
    return SHMCCL_OK;
}

static shmccl_status read_cts(struct connection *connection, const struct record *record)
{
    struct transfer *send = TABLE_FIND(&connection->sends_by_serial, record->serial, struct transfer, entry);
    if (!send || record->bytes > 0)
        return fail_damaged(connection);
    pipe_take(&connection->in, record, NULL);
    set_state(connection, send, TRANSFER_SENDING);
    count_data(connection, send, 0); /* ends an empty message */
    return SHMCCL_OK;
}

static shmccl_status read_data(struct connection *connection, const struct record *record)
{
    struct transfer *receive = first_in(connection, TRANSFER_RECEIVING);
    if (!receive || record->bytes > receive->message.bytes - receive->done)
        return fail_damaged(connection);
    pipe_take(&connection->in, record, receive->message.buffer + receive->done);
    count_data(connection, receive, record->bytes);
    return SHMCCL_OK;
}

static shmccl_status read_records(struct connection *connection)
{
    struct record record;
    pipe_poll_records(&connection->in);
    while (pipe_peek(&connection->in, &record)) {
        if (record.bytes > pipe_longest_payload(&connection->in))
            return fail_damaged(connection);
        if (record.kind == RECORD_EAGER || record.kind == RECORD_RTS)
            TRY(read_eager_or_rts(connection, &record));
        else if (record.kind == RECORD_CTS)
            TRY(read_cts(connection, &record));
        else
            TRY(record.kind == RECORD_DATA ? read_data(connection, &record) : fail_damaged(connection));
    }
    return SHMCCL_OK;
}

static void match_unexpected(struct connection *connection, struct transfer *receive)
{
    struct unexpected_message *unexpected = find_unexpected(connection, receive->message.tag);
    if (!unexpected || check_match(connection, receive, &unexpected->record) != SHMCCL_OK)
        return;
    if (unexpected->record.bytes > 0)
        memcpy(receive->message.buffer, unexpected->payload, unexpected->record.bytes);
    match(connection, receive, &unexpected->record);
    drop_unexpected(connection, unexpected);
}

/* ---- Writing. Each function tells whether it wrote a record. ---- */

static bool can_send_eager(struct connection *connection, uint64_t bytes)
{
    uint64_t pipe_bytes = sizeof *connection->out.memory + connection->out.capacity;
    uint64_t spent = connection->credit_spent + pipe_footprint(bytes);
    if (bytes > pipe_bytes / 8)
        return false;
    if (spent - connection->credit_seen > pipe_bytes / 2)
        connection->credit_seen = atomic_load_explicit(&connection->out.memory->credit, memory_order_relaxed);
    return spent - connection->credit_seen <= pipe_bytes / 2;
}

static bool write_eager_or_rts(struct connection *connection)
{
    struct transfer *send = first_in(connection, TRANSFER_SEND_POSTED);
    if (!send)
        return false;
    const struct message *message = &send->message;
    bool is_eager = can_send_eager(connection, message->bytes);
    struct record record = {.kind = is_eager ? RECORD_EAGER : RECORD_RTS,
                            .dtype = message->dtype,
                            .tag = message->tag,
                            .count = message->count,
                            .serial = send->serial,
                            .bytes = is_eager ? message->bytes : 0};
    if (!pipe_write(&connection->out, &record, message->buffer))
        return false;
    if (is_eager) {
        connection->credit_spent += pipe_footprint(record.bytes);
        end(connection, send, SHMCCL_OK);
    } else {
        set_state(connection, send, TRANSFER_RTS_SENT);
    }
    return true;
}

static bool write_cts(struct connection *connection)
{
    struct transfer *receive = first_in(connection, TRANSFER_RTS_MATCHED);
    if (!receive || !pipe_write(&connection->out,
                                &(struct record){.kind = RECORD_CTS, .serial = receive->rts_serial}, NULL))
        return false;
    set_state(connection, receive, TRANSFER_RECEIVING);
    count_data(connection, receive, 0); /* ends an empty message */
    return true;
}

static bool write_data(struct connection *connection)
{
    struct transfer *send = first_in(connection, TRANSFER_SENDING);
    if (!send)
        return false;
    struct record record = {
        .kind = RECORD_DATA,
        .bytes = smaller(send->message.bytes - send->done, pipe_longest_payload(&connection->out))};
    if (!pipe_write(&connection->out, &record, send->message.buffer + send->done))
        return false;
    count_data(connection, send, record.bytes);
    return true;
}

/* ---- Progress ---- */

static bool end_all(struct connection *connection, shmccl_status status)
{
    bool has_ended_any = false;
    for (int state = 0; state < TRANSFER_STATE_COUNT; state++)
        for (; first_in(connection, state); has_ended_any = true)
            end(connection, first_in(connection, state), status);
    return has_ended_any;
}

static bool progress(struct connection *connection)
{
    uint64_t before = connection->in.position + connection->out.position;
    if (team_has_failed(connection->team) || read_records(connection) != SHMCCL_OK)
        return end_all(connection, team_status(connection->team));
    pipe_poll_room(&connection->out);
    while (write_cts(connection) || write_eager_or_rts(connection) || write_data(connection))
        continue;
    return connection->in.position + connection->out.position != before;
}

bool connection_progress(struct connection *connection)
{
    lock(connection);
    bool has_moved = progress(connection);
    unlock(connection);
    return has_moved;
}

/* A send's serial is the time of its posting, so that a receiver can order the messages of different peers.
 */
static uint64_t next_serial(const struct connection *connection, const struct transfer *transfer)
{
    uint64_t now =
        transfer->message.is_send && connection->team->size > 2 ? (uint64_t)(clock_now() * 1e9) : 0;
    return larger(connection->serial + 1, now);
}

static void post(struct connection *connection, struct transfer *transfer)
{
    /* Set first, so that the progress thread knows this peer before any event that progress() misses. */
    if (!transfer->remaining)
        enter_background(connection, transfer);
    else
        TAILQ_INSERT_TAIL(&connection->waited, transfer, wait_link);
    transfer->is_posted = true;
    if (connection->is_profiled)
        job_profile_count(LANE_HOST, message_count(transfer->message.is_send, transfer->message.bytes));
    transfer->serial = connection->serial = next_serial(connection, transfer);
    enter_state(connection, transfer,
                transfer->message.is_send ? TRANSFER_SEND_POSTED : TRANSFER_RECV_POSTED);
    if (!transfer->message.is_send)
        match_unexpected(connection, transfer);
    progress(connection);
}

void connection_post(struct connection *connection, struct transfer *transfer)
{
    lock(connection);
    post(connection, transfer);
    unlock(connection);
}

uint64_t connection_find_arrival(struct connection *connection, int tag)
{
    lock(connection);
    progress(connection);
    const struct unexpected_message *unexpected = find_unexpected(connection, tag);
    uint64_t serial = unexpected ? unexpected->record.serial : UINT64_MAX;
    unlock(connection);
    return serial;
}

void connection_post_if_arrived(struct connection *connection, struct transfer *receive)
{
    lock(connection);
    if (find_unexpected(connection, receive->message.tag))
        post(connection, receive);
    unlock(connection);
}

void connection_begin_wait(struct connection *connection, struct transfer *transfer,
                           _Atomic size_t *remaining)
{
    lock(connection);
    if (!atomic_load(&transfer->has_ended)) {
        atomic_store(remaining, 1);
        transfer->remaining = remaining;
        leave_background(connection, transfer);
        TAILQ_INSERT_TAIL(&connection->waited, transfer, wait_link);
        if (connection->is_profiled)
            show_state(connection, transfer);
    }
    unlock(connection);
}

/* ---- Calls that cannot complete ---- */

static void withdraw_rts(struct connection *connection, const struct transfer *send)
{
    drop_unexpected(connection, TABLE_FIND(&connection->unexpected_by_serial, send->serial,
                                           struct unexpected_message, by_serial));
}

void connection_refuse_unmatched(struct connection *connection, const _Atomic size_t *remaining)
{
    lock(connection);
    bool is_idle = !progress(connection);
    for (struct transfer *transfer = TAILQ_FIRST(&connection->waited), *next; transfer && is_idle;
         transfer = next) {
        next = TAILQ_NEXT(transfer, wait_link);
        bool is_unmatched = transfer->state == TRANSFER_RTS_SENT || transfer->state == TRANSFER_RECV_POSTED;
        if (!is_unmatched || transfer->is_request || transfer->remaining != remaining)
            continue;
        if (transfer->state == TRANSFER_RTS_SENT)
            withdraw_rts(connection, transfer);
        end(connection, transfer, message_refuse_unmatched(&transfer->message));
    }
    unlock(connection);
}

/* The transfer that has been waited for the longest, or else the oldest in the background. */
static const struct transfer *find_oldest(const struct connection *connection, bool must_have_waiter)
{
    const struct transfer *waited = TAILQ_FIRST(&connection->waited);
    return waited || must_have_waiter ? waited : TAILQ_FIRST(&connection->background);
}

/* Only a transfer with a waiter times out. While it is unmatched, other tags' traffic is no progress. */
static void check_timeout(struct connection *connection, const struct transfer *transfer)
{
    bool is_matched = transfer->state >= TRANSFER_RTS_MATCHED;
    uint64_t digest = hash_word(hash_word(hash_word(0, transfer->serial), atomic_load(transfer->remaining)),
                                is_matched ? connection->data_bytes + 1 : 0);
    if (digest != connection->last_digest)
        stall_reset(&connection->stall);
    connection->last_digest = digest;
    uint64_t peer = rank_bit(connection->peer);
    stall_look(&connection->stall, connection->team, message_describe(&transfer->message).text,
               is_matched ? 0 : peer, is_matched ? peer : 0);
}

bool connection_inspect(struct connection *connection, bool is_gone)
{
    if (!lock_briefly(connection))
        return true;
    const struct transfer *transfer = find_oldest(connection, !is_gone);
    /* Records that a peer wrote before it died or left are still delivered. */
    if (transfer && is_gone && !pipe_has_unread(&connection->in))
        team_fail_lost(connection->team, rank_bit(connection->peer),
                       message_activity(connection->team, &transfer->message).text);
    else if (transfer && !is_gone)
        check_timeout(connection, transfer);
    unlock(connection);
    return transfer != NULL;
}

void connection_open(struct connection *connection)
{
    pthread_mutex_init(&connection->turnstile, NULL);
    pthread_mutex_init(&connection->lock, NULL);
    for (int state = 0; state < TRANSFER_STATE_COUNT; state++)
        TAILQ_INIT(&connection->queues[state]);
    TAILQ_INIT(&connection->waited);
    TAILQ_INIT(&connection->background);
    TAILQ_INIT(&connection->unexpected_queue);
}

void connection_close(struct connection *connection)
{
    for (int state = 0; state < TRANSFER_STATE_COUNT; state++)
        for (struct transfer *transfer; (transfer = first_in(connection, state));)
            end(connection, transfer,
                team_has_failed(connection->team)
                    ? team_status(connection->team)
                    : error_set(SHMCCL_ERR_ARGUMENT, "comm was destroyed before %s had ended",
                                message_describe(&transfer->message).text));
    for (struct unexpected_message *unexpected = TAILQ_FIRST(&connection->unexpected_queue), *next;
         unexpected; unexpected = next) {
        next = TAILQ_NEXT(unexpected, link);
        drop_unexpected(connection, unexpected);
    }
}
