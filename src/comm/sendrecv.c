/* The public sends and receives: check the arguments, and hand them to an executor or to the open group. */
#include "comm/arguments.h"
#include "comm/group.h"

#include <stdlib.h>

struct shmccl_request {
    struct transfer transfer;       /* first, so that either is freed as the other */
    struct host_sendrecv *sendrecv; /* gone with its communicator, but by then the transfer has ended */
    uint64_t process;
};

static shmccl_status check(shmccl_comm *comm, const char *name, struct message *message, bool *is_captured)
{
    size_t bytes;
    TRY(comm_check(comm, name));
    TRY(arguments_check_dtype(name, message->dtype));
    TRY(arguments_check_rank(comm, name, "peer", message->peer));
    TRY(arguments_check_count(name, "count", message->count, message->dtype, 1, &bytes));
    message->bytes = bytes;
    struct stream_facts facts;
    TRY(arguments_check_stream(comm, name, message->stream, &facts));
    *is_captured = facts.is_captured;
    TRY(arguments_check_buffer(comm, name, message->is_send ? "send" : "recv", message->buffer, bytes,
                               message->dtype, message->stream, *is_captured));
    if (comm->team.logger.level >= LOG_DEBUG)
        log_write(&comm->team.logger, LOG_DEBUG, "%s", message_describe(message).text);
    return SHMCCL_OK;
}

static void free_transfer(struct transfer *transfer)
{
    free(transfer->error_text);
    free(transfer);
}

/* ---- In a group, a communicator's host messages are one batch ---- */

static shmccl_status conclude_batch(void *work)
{
    struct batch *batch = work;
    for (struct transfer *transfer = batch->first, *next; transfer; transfer = next) {
        next = transfer->next;
        /* A request is still in the list only if the group was refused, and this thread's error says why. */
        if (transfer->is_request)
            transfer_end(transfer, SHMCCL_ERR_ARGUMENT);
        else
            free_transfer(transfer);
    }
    return SHMCCL_OK;
}

static shmccl_status record(shmccl_comm *comm, struct transfer *transfer)
{
    struct task task;
    sendrecv_prepare(&comm->sendrecv, &(struct batch){0}, &task);
    struct batch *batch = group_find_or_record(comm, &task, sizeof *batch, conclude_batch);
    if (!batch)
        return SHMCCL_ERR_SYSTEM;
    batch_add(batch, transfer);
    return SHMCCL_OK;
}

static shmccl_status run_alone(shmccl_comm *comm, struct transfer *transfer)
{
    struct batch batch = {0};
    struct task task;
    batch_add(&batch, transfer);
    sendrecv_prepare(&comm->sendrecv, &batch, &task);
    return task_run(&task);
}

/* ---- Its stream messages are one GPU batch. A call outside a group is a group of its own. ---- */

static shmccl_status add_to_gpu_batch(shmccl_comm *comm, const struct message *message, bool is_captured)
{
    struct task task;
    bool is_alone = !group_is_open();
    if (is_alone)
        shmccl_group_start();
    gpu_prepare_batch(comm->gpu, &(struct gpu_batch){0}, &task);
    struct gpu_batch *gpu_batch = group_find_or_record(comm, &task, sizeof *gpu_batch, gpu_conclude_batch);
    shmccl_status status =
        group_note(gpu_batch ? gpu_batch_add(gpu_batch, message, is_captured) : SHMCCL_ERR_SYSTEM);
    return is_alone ? shmccl_group_end() : status;
}

/* ---- Blocking calls ---- */

static shmccl_status submit(shmccl_comm *comm, const char *name, struct message *message)
{
    bool is_captured;
    shmccl_status refusal = check(comm, name, message, &is_captured);
    if (refusal != SHMCCL_OK && message->stream != SHMCCL_HOST)
        comm_hold_stream(comm, message->stream);
    TRY(refusal);
    if (message->stream != SHMCCL_HOST)
        return add_to_gpu_batch(comm, message, is_captured);
    struct transfer transfer = {.message = *message};
    if (!group_is_open()) {
        shmccl_status status = run_alone(comm, &transfer);
        free(transfer.error_text);
        return status;
    }
    struct transfer *copy = malloc(sizeof *copy);
    if (!copy)
        return error_system("cannot record a call in the group");
    *copy = transfer;
    shmccl_status status = record(comm, copy);
    if (status != SHMCCL_OK)
        free(copy);
    return status;
}

shmccl_status shmccl_send(const void *send, size_t count, shmccl_dtype dtype, int peer, shmccl_comm *comm,
                          shmccl_stream stream)
{
    struct message message = {true, peer, 0, dtype, count, .buffer = (char *)send, stream};
    return group_note(submit(comm, "send", &message));
}

shmccl_status shmccl_recv(void *recv, size_t count, shmccl_dtype dtype, int peer, shmccl_comm *comm,
                          shmccl_stream stream)
{
    struct message message = {false, peer, 0, dtype, count, .buffer = recv, stream};
    return group_note(submit(comm, "recv", &message));
}

shmccl_status shmccl_recv_any(void *recv, size_t count, shmccl_dtype dtype, int tag, shmccl_comm *comm,
                              int *peer)
{
    struct transfer transfer = {.message = {false, 0, tag, dtype, count, .buffer = recv, SHMCCL_HOST}};
    bool is_captured;
    TRY(group_refuse("recv_any"));
    TRY(check(comm, "recv_any", &transfer.message, &is_captured));
    if (!peer || comm->team.size == 1)
        return error_set(SHMCCL_ERR_ARGUMENT, "recv_any: %s",
                         peer ? "comm has no other rank" : "peer is NULL");
    shmccl_status status = sendrecv_receive_any(&comm->sendrecv, &transfer);
    free(transfer.error_text);
    if (status == SHMCCL_OK)
        *peer = transfer.message.peer;
    return status;
}

/* ---- Requests ---- */

static shmccl_status start(shmccl_comm *comm, const char *name, struct message *message,
                           shmccl_request **request)
{
    bool is_captured;
    TRY(check(comm, name, message, &is_captured));
    if (!request)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: request is NULL, so there is nowhere to return it", name);
    shmccl_request *made = malloc(sizeof *made);
    if (!made)
        return error_system("%s: cannot allocate a request", name);
    *made = (shmccl_request){{.message = *message, .is_request = true}, &comm->sendrecv, comm->team.process};
    shmccl_status status = (group_is_open() ? record : run_alone)(comm, &made->transfer);
    if (status != SHMCCL_OK) {
        free(made);
        return status;
    }
    *request = made;
    return SHMCCL_OK;
}

shmccl_status shmccl_isend(const void *send, size_t count, shmccl_dtype dtype, int peer, int tag,
                           shmccl_comm *comm, shmccl_request **request)
{
    struct message message = {true, peer, tag, dtype, count, .buffer = (char *)send, SHMCCL_HOST};
    return group_note(start(comm, "isend", &message, request));
}

shmccl_status shmccl_irecv(void *recv, size_t count, shmccl_dtype dtype, int peer, int tag, shmccl_comm *comm,
                           shmccl_request **request)
{
    struct message message = {false, peer, tag, dtype, count, .buffer = recv, SHMCCL_HOST};
    return group_note(start(comm, "irecv", &message, request));
}

static shmccl_status check_request(const shmccl_request *request, const char *name)
{
    if (!request)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: request is NULL", name);
    if (request->process != self_token_now)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "%s: request belongs to the parent of this forked process",
                         name);
    if (!request->transfer.has_ended && !request->transfer.is_posted)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "%s: request was made in a group that is still open; call shmccl_group_end first",
                         name);
    return SHMCCL_OK;
}

shmccl_status shmccl_request_wait(shmccl_request *request)
{
    TRY(check_request(request, "request_wait"));
    if (!request->transfer.has_ended)
        sendrecv_wait(request->sendrecv, &request->transfer);
    shmccl_status status = transfer_outcome(&request->transfer);
    free_transfer(&request->transfer);
    return status;
}

shmccl_status shmccl_request_test(shmccl_request *request, int *has_ended)
{
    TRY(check_request(request, "request_test"));
    if (!has_ended)
        return error_set(SHMCCL_ERR_ARGUMENT, "request_test: has_ended is NULL");
    if (!request->transfer.has_ended)
        sendrecv_poll(request->sendrecv, &request->transfer);
    *has_ended = request->transfer.has_ended;
    return *has_ended ? transfer_outcome(&request->transfer) : SHMCCL_OK;
}
