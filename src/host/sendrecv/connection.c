#include "host/sendrecv/connection.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

enum record_kind {
    RECORD_WHOLE = 1,
    RECORD_OFFER,
    RECORD_ACCEPT,
    RECORD_DATA /* of the oldest accepted message that is not complete */
};

struct arrival {
    TAILQ_ENTRY(arrival) link;
    struct record record;
    char payload[];
};

/* The turnstile keeps a thread that streams a long message from taking the lock back again and again. */
static void lock(struct pair *pair)
{
    pthread_mutex_lock(&pair->turnstile);
    pthread_mutex_lock(&pair->lock);
    pthread_mutex_unlock(&pair->turnstile);
}

static void unlock(struct pair *pair)
{
    pthread_mutex_unlock(&pair->lock);
}

/* ---- The life of a transfer ---- */

void transfer_end(struct transfer *transfer, shmccl_status status)
{
    _Atomic size_t *remaining = transfer->remaining;
    transfer->status = status;
    transfer->account = status == SHMCCL_OK ? NULL : strdup(shmccl_last_error());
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
                     transfer->account ? transfer->account : shmccl_status_name(transfer->status));
}

static void drop_unattended(struct pair *pair)
{
    if (--pair->unattended == 0)
        atomic_fetch_and(pair->unattended_peers, ~rank_bit(pair->peer));
}

static void end(struct pair *pair, struct transfer *transfer, shmccl_status status)
{
    TAILQ_REMOVE(&pair->stages[transfer->stage], transfer, link);
    if (!transfer->remaining)
        drop_unattended(pair);
    transfer_end(transfer, status);
}

static struct transfer *first_in(const struct pair *pair, enum stage stage)
{
    return TAILQ_FIRST(&pair->stages[stage]);
}

static void promote(struct pair *pair, struct transfer *transfer, enum stage stage)
{
    TAILQ_REMOVE(&pair->stages[transfer->stage], transfer, link);
    transfer->stage = stage;
    TAILQ_INSERT_TAIL(&pair->stages[stage], transfer, link);
}

static void count_data(struct pair *pair, struct transfer *transfer, uint64_t bytes)
{
    pair->data_bytes += bytes;
    transfer->done += bytes;
    if (transfer->done == transfer->message.bytes)
        end(pair, transfer, SHMCCL_OK);
}

/* ---- Reading ---- */

static shmccl_status fail_damaged(struct pair *pair)
{
    return team_fail(pair->team, SHMCCL_ERR_MISMATCH, "a message from %s is damaged in shared memory",
                     team_name_rank(pair->team, pair->peer).text);
}

static shmccl_status check_match(struct pair *pair, const struct transfer *receive,
                                 const struct record *record)
{
    const struct message *message = &receive->message;
    if (record->count != message->count || record->dtype != message->dtype)
        return message_fail_mismatch(pair->team, message, record->count, record->dtype);
    return record->bytes == (record->kind == RECORD_WHOLE ? message->bytes : 0) ? SHMCCL_OK
                                                                                : fail_damaged(pair);
}

/* The record's payload, if it has one, is in the buffer. */
static void match(struct pair *pair, struct transfer *receive, const struct record *record)
{
    if (record->kind == RECORD_OFFER) {
        receive->offer = record->serial;
        promote(pair, receive, STAGE_ACCEPTING);
        return;
    }
    _Atomic uint64_t *credit = &pair->in.memory->credit;
    atomic_store_explicit(credit,
                          atomic_load_explicit(credit, memory_order_relaxed) + pipe_footprint(record->bytes),
                          memory_order_relaxed);
    end(pair, receive, SHMCCL_OK);
}

static shmccl_status read_announcement(struct pair *pair, const struct record *record)
{
    struct transfer *receive = first_in(pair, STAGE_POSTED);
    while (receive && receive->message.tag != record->tag)
        receive = TAILQ_NEXT(receive, link);
    if (receive) {
        TRY(check_match(pair, receive, record));
        pipe_take(&pair->in, record, receive->message.buffer);
        match(pair, receive, record);
        return SHMCCL_OK;
    }
    struct arrival *arrival = malloc(sizeof *arrival + record->bytes);
    if (!arrival)
        return team_spread(pair->team, error_system("cannot keep a message from rank %d", pair->peer));
    arrival->record = *record;
    pipe_take(&pair->in, record, arrival->payload);
    TAILQ_INSERT_TAIL(&pair->arrivals, arrival, link);
    return SHMCCL_OK;
}

static shmccl_status read_acceptance(struct pair *pair, const struct record *record)
{
    struct transfer *send = first_in(pair, STAGE_OFFERED);
    while (send && send->serial != record->serial)
        send = TAILQ_NEXT(send, link);
    if (!send || record->bytes > 0)
        return fail_damaged(pair);
    pipe_take(&pair->in, record, NULL);
    promote(pair, send, STAGE_SENDING);
    if (send->message.bytes == 0)
        end(pair, send, SHMCCL_OK);
    return SHMCCL_OK;
}

static shmccl_status read_data(struct pair *pair, const struct record *record)
{
    struct transfer *receive = first_in(pair, STAGE_RECEIVING);
    if (!receive || record->bytes > receive->message.bytes - receive->done)
        return fail_damaged(pair);
    pipe_take(&pair->in, record, receive->message.buffer + receive->done);
    count_data(pair, receive, record->bytes);
    return SHMCCL_OK;
}

static shmccl_status read_records(struct pair *pair)
{
    struct record record;
    pipe_look_for_records(&pair->in);
    while (pipe_peek(&pair->in, &record)) {
        if (record.bytes > pipe_longest_payload(&pair->in))
            return fail_damaged(pair);
        if (record.kind == RECORD_WHOLE || record.kind == RECORD_OFFER)
            TRY(read_announcement(pair, &record));
        else if (record.kind == RECORD_ACCEPT)
            TRY(read_acceptance(pair, &record));
        else
            TRY(record.kind == RECORD_DATA ? read_data(pair, &record) : fail_damaged(pair));
    }
    return SHMCCL_OK;
}

static struct arrival *find_arrival(const struct pair *pair, int tag)
{
    struct arrival *arrival = TAILQ_FIRST(&pair->arrivals);
    while (arrival && arrival->record.tag != tag)
        arrival = TAILQ_NEXT(arrival, link);
    return arrival;
}

static void claim_arrival(struct pair *pair, struct transfer *receive)
{
    struct arrival *arrival = find_arrival(pair, receive->message.tag);
    if (!arrival || check_match(pair, receive, &arrival->record) != SHMCCL_OK)
        return;
    if (arrival->record.bytes > 0)
        memcpy(receive->message.buffer, arrival->payload, arrival->record.bytes);
    match(pair, receive, &arrival->record);
    TAILQ_REMOVE(&pair->arrivals, arrival, link);
    free(arrival);
}

/* ---- Writing. Each function tells whether it wrote a record. ---- */

static bool can_go_whole(struct pair *pair, uint64_t bytes)
{
    uint64_t pipe_bytes = sizeof *pair->out.memory + pair->out.capacity;
    uint64_t spent = pair->credit_spent + pipe_footprint(bytes);
    if (bytes > pipe_bytes / 8)
        return false;
    if (spent - pair->credit_seen > pipe_bytes / 2)
        pair->credit_seen = atomic_load_explicit(&pair->out.memory->credit, memory_order_relaxed);
    return spent - pair->credit_seen <= pipe_bytes / 2;
}

static bool write_announcement(struct pair *pair)
{
    struct transfer *send = first_in(pair, STAGE_UNSENT);
    if (!send)
        return false;
    const struct message *message = &send->message;
    bool is_whole = can_go_whole(pair, message->bytes);
    struct record record = {.kind = is_whole ? RECORD_WHOLE : RECORD_OFFER,
                            .dtype = message->dtype,
                            .tag = message->tag,
                            .count = message->count,
                            .serial = send->serial,
                            .bytes = is_whole ? message->bytes : 0};
    if (!pipe_write(&pair->out, &record, message->buffer))
        return false;
    if (is_whole) {
        pair->credit_spent += pipe_footprint(record.bytes);
        end(pair, send, SHMCCL_OK);
    } else {
        promote(pair, send, STAGE_OFFERED);
    }
    return true;
}

static bool write_acceptance(struct pair *pair)
{
    struct transfer *receive = first_in(pair, STAGE_ACCEPTING);
    if (!receive ||
        !pipe_write(&pair->out, &(struct record){.kind = RECORD_ACCEPT, .serial = receive->offer}, NULL))
        return false;
    promote(pair, receive, STAGE_RECEIVING);
    if (receive->message.bytes == 0)
        end(pair, receive, SHMCCL_OK);
    return true;
}

static bool write_data(struct pair *pair)
{
    struct transfer *send = first_in(pair, STAGE_SENDING);
    if (!send)
        return false;
    struct record record = {.kind = RECORD_DATA,
                            .bytes =
                                smaller(send->message.bytes - send->done, pipe_longest_payload(&pair->out))};
    if (!pipe_write(&pair->out, &record, send->message.buffer + send->done))
        return false;
    count_data(pair, send, record.bytes);
    return true;
}

/* ---- Turns ---- */

static bool end_all(struct pair *pair, shmccl_status status)
{
    bool has_ended_any = false;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        for (; first_in(pair, stage); has_ended_any = true)
            end(pair, first_in(pair, stage), status);
    return has_ended_any;
}

static void write_records(struct pair *pair)
{
    pipe_look_for_room(&pair->out);
    while (write_acceptance(pair) || write_announcement(pair) || write_data(pair))
        continue;
}

static bool pump(struct pair *pair)
{
    uint64_t before = pair->in.position + pair->out.position;
    if (team_has_failed(pair->team) || read_records(pair) != SHMCCL_OK)
        return end_all(pair, team_status(pair->team));
    write_records(pair);
    return pair->in.position + pair->out.position != before;
}

bool pair_pump(struct pair *pair)
{
    lock(pair);
    bool has_moved = pump(pair);
    unlock(pair);
    return has_moved;
}

static void post(struct pair *pair, struct transfer *transfer)
{
    /* Before the pump: the progress thread must know of this peer before any knock that the pump misses. */
    if (!transfer->remaining && pair->unattended++ == 0)
        atomic_fetch_or(pair->unattended_peers, rank_bit(pair->peer));
    transfer->is_posted = true;
    transfer->serial = ++pair->serial;
    transfer->stage = transfer->message.is_send ? STAGE_UNSENT : STAGE_POSTED;
    TAILQ_INSERT_TAIL(&pair->stages[transfer->stage], transfer, link);
    if (!transfer->message.is_send)
        claim_arrival(pair, transfer);
    pump(pair);
}

void pair_post(struct pair *pair, struct transfer *transfer)
{
    lock(pair);
    post(pair, transfer);
    unlock(pair);
}

void pair_post_if_sent(struct pair *pair, struct transfer *receive)
{
    lock(pair);
    pump(pair);
    if (find_arrival(pair, receive->message.tag))
        post(pair, receive);
    unlock(pair);
}

void pair_attend(struct pair *pair, struct transfer *transfer, _Atomic size_t *remaining)
{
    lock(pair);
    if (!atomic_load(&transfer->has_ended)) {
        atomic_store(remaining, 1);
        transfer->remaining = remaining;
        drop_unattended(pair);
    }
    unlock(pair);
}

/* ---- Calls that cannot end ---- */

static void withdraw_offer(struct pair *pair, const struct transfer *send)
{
    struct arrival *arrival = TAILQ_FIRST(&pair->arrivals);
    while (arrival->record.serial != send->serial)
        arrival = TAILQ_NEXT(arrival, link);
    TAILQ_REMOVE(&pair->arrivals, arrival, link);
    free(arrival);
}

void pair_refuse_lonely(struct pair *pair, const _Atomic size_t *remaining)
{
    lock(pair);
    bool is_at_rest = !pump(pair);
    for (int stage = STAGE_OFFERED; stage <= STAGE_POSTED && is_at_rest; stage++) {
        for (struct transfer *transfer = first_in(pair, stage), *next; transfer; transfer = next) {
            next = TAILQ_NEXT(transfer, link);
            if (transfer->is_request || transfer->remaining != remaining)
                continue;
            if (stage == STAGE_OFFERED)
                withdraw_offer(pair, transfer);
            end(pair, transfer, message_refuse_lonely(&transfer->message));
        }
    }
    unlock(pair);
}

static const struct transfer *find_oldest(const struct pair *pair, bool must_be_attended)
{
    const struct transfer *oldest = NULL;
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        for (const struct transfer *each = first_in(pair, stage); each; each = TAILQ_NEXT(each, link))
            if ((each->remaining || !must_be_attended) && (!oldest || each->serial < oldest->serial))
                oldest = each;
    return oldest;
}

/* Only a wait has a timeout. Traffic under other tags is no progress for a message that has not been met. */
static void time_wait(struct pair *pair, const struct transfer *transfer)
{
    bool is_met = transfer->stage >= STAGE_ACCEPTING;
    uint64_t sign = hash_word(hash_word(hash_word(0, transfer->serial), atomic_load(transfer->remaining)),
                              is_met ? pair->data_bytes + 1 : 0);
    if (sign != pair->last_sign)
        stall_reset(&pair->stall);
    pair->last_sign = sign;
    uint64_t peer = rank_bit(pair->peer);
    stall_look(&pair->stall, pair->team, message_describe(&transfer->message).text, is_met ? 0 : peer,
               is_met ? peer : 0);
}

void pair_inspect(struct pair *pair, bool is_gone)
{
    lock(pair);
    const struct transfer *transfer = find_oldest(pair, !is_gone);
    /* What a peer wrote before it went is still good. */
    if (transfer && is_gone && !pipe_has_unread(&pair->in))
        team_fail_lost(pair->team, rank_bit(pair->peer),
                       message_activity(pair->team, &transfer->message).text);
    else if (transfer && !is_gone)
        time_wait(pair, transfer);
    unlock(pair);
}

void pair_open(struct pair *pair)
{
    pthread_mutex_init(&pair->turnstile, NULL);
    pthread_mutex_init(&pair->lock, NULL);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        TAILQ_INIT(&pair->stages[stage]);
    TAILQ_INIT(&pair->arrivals);
}

void pair_close(struct pair *pair)
{
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        for (struct transfer *transfer; (transfer = first_in(pair, stage));)
            end(pair, transfer,
                team_has_failed(pair->team)
                    ? team_status(pair->team)
                    : error_set(SHMCCL_ERR_ARGUMENT, "comm was destroyed before %s had ended",
                                message_describe(&transfer->message).text));
    for (struct arrival *arrival = TAILQ_FIRST(&pair->arrivals), *next; arrival; arrival = next) {
        next = TAILQ_NEXT(arrival, link);
        free(arrival);
    }
}
