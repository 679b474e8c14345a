/* shmccl as a library to measure. */
#include "comm/comm.h"
#include "tools/common/loop/session.h"

#include <stdio.h>

static shmccl_comm *comm;
static shmccl_stream stream;

static shmccl_status open_library(struct session *session, const shmccl_config *config)
{
    static int generation;
    const struct launch *launch = &session->launch;
    char job[sizeof launch->job + 32];
    snprintf(job, sizeof job, "%s-measured-%d", launch->job, generation++);
    snprintf(session->version.text, sizeof session->version.text, "shmccl %s", shmccl_version());
    stream = session->memory.stream;
    TRY(shmccl_comm_init(job, launch->rank, launch->size, config, &comm));
    return stream == SHMCCL_HOST ? SHMCCL_OK : shmccl_comm_attach_device(comm, session->memory.device);
}

static shmccl_status send_and_receive(const struct operation *it)
{
    int rank = shmccl_comm_rank(comm);
    int size = shmccl_comm_size(comm);
    TRY(shmccl_group_start());
    /* The end of a group reports the failures of its calls. */
    shmccl_send(it->send, it->count, it->dtype, (rank + 1) % size, comm, stream);
    shmccl_recv(it->recv, it->count, it->dtype, (rank + size - 1) % size, comm, stream);
    return shmccl_group_end();
}

static shmccl_status run(const struct operation *it)
{
    switch (it->collective) {
    case COLLECTIVE_ALL_REDUCE:
        return shmccl_all_reduce(it->send, it->recv, it->count, it->dtype, it->op, comm, stream);
    case COLLECTIVE_BROADCAST:
        return shmccl_broadcast(it->send, it->recv, it->count, it->dtype, it->root, comm, stream);
    case COLLECTIVE_REDUCE:
        return shmccl_reduce(it->send, it->recv, it->count, it->dtype, it->op, it->root, comm, stream);
    case COLLECTIVE_ALL_GATHER:
        return shmccl_all_gather(it->send, it->recv, it->count, it->dtype, comm, stream);
    case COLLECTIVE_REDUCE_SCATTER:
        return shmccl_reduce_scatter(it->send, it->recv, it->count, it->dtype, it->op, comm, stream);
    case COLLECTIVE_GATHER:
        return shmccl_gather(it->send, it->recv, it->count, it->dtype, it->root, comm, stream);
    case COLLECTIVE_SCATTER:
        return shmccl_scatter(it->send, it->recv, it->count, it->dtype, it->root, comm, stream);
    case COLLECTIVE_ALL_TO_ALL:
        return shmccl_all_to_all(it->send, it->recv, it->count, it->dtype, comm, stream);
    case COLLECTIVE_BARRIER:
        return shmccl_barrier(comm);
    default:
        return send_and_receive(it);
    }
}

static shmccl_status finish(void)
{
    return stream == SHMCCL_HOST ? SHMCCL_OK : shmccl_comm_synchronize(comm, stream);
}

static struct plan plan_of(const struct operation *it)
{
    struct signature signature = {.kind = {.collective = it->collective,
                                           .dtype = it->dtype,
                                           .op = it->op,
                                           .is_captured = it->is_captured},
                                  .count = it->count};
    return plan_choose(&signature, comm->team.size, comm->gpu ? gpu_fabric(comm->gpu) : NULL,
                       &comm->team.settings);
}

static struct phrase explain(const struct operation *it)
{
    if (it->collective == COLLECTIVE_SENDRECV)
        return (struct phrase){""};
    struct plan plan = plan_of(it);
    return plan_describe(&plan);
}

static enum slot_format format_of(const struct operation *it)
{
    const struct team *team = &comm->team;
    if (it->collective != COLLECTIVE_SENDRECV)
        return plan_of(it).format;
    return comm->gpu ? plan_format_for_message(it->dtype, it->count * dtype_size(it->dtype), team->rank,
                                               (team->rank + 1) % team->size, team->size,
                                               gpu_fabric(comm->gpu), &team->settings)
                     : FORMAT_EXACT;
}

static void close_library(void)
{
    shmccl_comm_destroy(comm);
    comm = NULL;
}

const struct library shmccl_library = {.open = open_library,
                                       .run = run,
                                       .finish = finish,
                                       .explain = explain,
                                       .format_of = format_of,
                                       .close = close_library};

shmccl_comm *shmccl_library_comm(void)
{
    return comm;
}
