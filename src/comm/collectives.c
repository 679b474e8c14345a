/* The public collectives: check the arguments, pick a plan, hand it to an executor. */
#include "base/hash.h"
#include "comm/arguments.h"
#include "comm/group.h"
#include "cuda/nvtx.h"
#include "monitor/job_profile.h"

#include <string.h>

_Static_assert(ALGORITHM_COUNT *FORMAT_COUNT <= 64, "each plan has a bit");

/* At level info rank 0 logs each plan once, and at level debug every rank logs every call. */
static void announce(shmccl_comm *comm, const struct call *call, const struct plan *plan)
{
    const struct logger *logger = &comm->team.logger;
    uint64_t *announced = &comm->announced[call->signature.kind.collective][plan->route];
    uint64_t bit =
        UINT64_C(1) << ((plan->is_ll ? ALGORITHM_AUTO : plan->algorithm) * FORMAT_COUNT + plan->format);
    bool is_new = logger->rank == 0 && !(*announced & bit);
    *announced |= bit;
    log_write(logger, is_new ? LOG_INFO : LOG_DEBUG, "%s of %s: %s", signature_name(&call->signature).text,
              phrase_bytes(call->bytes).text, plan_describe(plan).text);
}

__attribute__((noinline)) static shmccl_status submit_as_task(shmccl_comm *comm, struct call *call)
{
    bool is_on_host = call->stream == SHMCCL_HOST;
    call->plan = plan_choose(&call->signature, comm->team.size, is_on_host ? NULL : gpu_fabric(comm->gpu),
                             &comm->team.settings);
    call->signature.kind.algorithm = call->plan.algorithm;
    call->signature.kind.route = call->plan.route;
    call->signature.kind.format = call->plan.format;
    call->probe = NULL;
    /* The program may change its device before a group ends. */
    call->is_device_current &= !group_is_open();
    if (comm->team.logger.level >= LOG_INFO)
        announce(comm, call, &call->plan);
    if (comm->team.settings.report && !call->signature.kind.is_captured)
        job_profile_count(is_on_host ? LANE_HOST : LANE_STREAM,
                          collective_count(call, comm->team.rank, comm->team.size));

    struct task task;
    if (is_on_host)
        host_prepare(&comm->host, call, &task);
    else
        gpu_prepare(comm->gpu, call, &task);
    if (group_is_open())
        return group_note(group_record(comm, &task, sizeof *call));
    nvtx_push(collective_traits[call->signature.kind.collective].name);
    shmccl_status status = task_run(&task);
    nvtx_pop();
    if (task.hold_streams)
        task.hold_streams(&task);
    return status;
}

/* `input_bytes` is the same on all ranks, as a plan takes it. */
static inline shmccl_status submit(shmccl_comm *comm, struct call *call, size_t input_bytes)
{
    if (call->stream != SHMCCL_HOST || input_bytes >= comm->shortcut_below || group_is_open())
        return submit_as_task(comm, call);
    call->signature.kind.algorithm = ALGORITHM_ONESHOT;
    call->plan.is_ll = true;
    return host_run_ll(&comm->host, call);
}

static shmccl_status refuse(shmccl_comm *comm, shmccl_stream stream, shmccl_status status)
{
    if (stream != SHMCCL_HOST)
        comm_hold_stream(comm, stream);
    return group_note(status);
}

static inline shmccl_status run(shmccl_comm *comm, const struct arguments *arguments)
{
    struct call call;
    shmccl_status status = arguments_check_even(comm, arguments, &call);
    if (status != SHMCCL_OK)
        return refuse(comm, arguments->stream, status);
    size_t shards = collective_traits[arguments->collective].input.per_rank ? comm->team.size : 1;
    return submit(comm, &call, call.bytes * shards);
}

static shmccl_status run_uneven(shmccl_comm *comm, const struct shards *sent, const struct shards *received,
                                const struct arguments *arguments)
{
    struct call call;
    shmccl_status status = arguments_check_uneven(comm, arguments, sent, received, &call);
    return status == SHMCCL_OK ? submit_as_task(comm, &call) : refuse(comm, arguments->stream, status);
}

/* Such a call gets a copy of the checks in which its collective is a constant. */
#define SPECIALISED __attribute__((flatten))

SPECIALISED shmccl_status shmccl_all_reduce(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                            shmccl_op op, shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"all_reduce", COLLECTIVE_ALL_REDUCE, send, recv, count, dtype, op,
                                         .stream = stream});
}

SPECIALISED shmccl_status shmccl_broadcast(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                           int root, shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"broadcast", COLLECTIVE_BROADCAST, send, recv, count, dtype,
                                         .root = root, .stream = stream});
}

SPECIALISED shmccl_status shmccl_reduce(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                        shmccl_op op, int root, shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"reduce", COLLECTIVE_REDUCE, send, recv, count, dtype, op, root,
                                         .stream = stream});
}

SPECIALISED shmccl_status shmccl_all_gather(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                            shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"all_gather", COLLECTIVE_ALL_GATHER, send, recv, count, dtype,
                                         .stream = stream});
}

SPECIALISED shmccl_status shmccl_reduce_scatter(const void *send, void *recv, size_t count,
                                                shmccl_dtype dtype, shmccl_op op, shmccl_comm *comm,
                                                shmccl_stream stream)
{
    return run(comm, &(struct arguments){"reduce_scatter", COLLECTIVE_REDUCE_SCATTER, send, recv, count,
                                         dtype, op, .stream = stream});
}

SPECIALISED shmccl_status shmccl_gather(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                        int root, shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"gather", COLLECTIVE_GATHER, send, recv, count, dtype, .root = root,
                                         .stream = stream});
}

SPECIALISED shmccl_status shmccl_scatter(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                         int root, shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"scatter", COLLECTIVE_SCATTER, send, recv, count, dtype,
                                         .root = root, .stream = stream});
}

SPECIALISED shmccl_status shmccl_all_to_all(const void *send, void *recv, size_t count, shmccl_dtype dtype,
                                            shmccl_comm *comm, shmccl_stream stream)
{
    return run(comm, &(struct arguments){"all_to_all", COLLECTIVE_ALL_TO_ALL, send, recv, count, dtype,
                                         .stream = stream});
}

shmccl_status shmccl_all_gather_v(const void *send, void *recv, const size_t *counts, const size_t *offsets,
                                  shmccl_dtype dtype, shmccl_comm *comm, shmccl_stream stream)
{
    struct shards shards = {counts, offsets, "counts", "offsets"};
    return run_uneven(comm, &shards, &shards,
                      &(struct arguments){"all_gather_v", COLLECTIVE_ALL_GATHER, send, recv, .dtype = dtype,
                                          .stream = stream});
}

shmccl_status shmccl_reduce_scatter_v(const void *send, void *recv, const size_t *counts,
                                      const size_t *offsets, shmccl_dtype dtype, shmccl_op op,
                                      shmccl_comm *comm, shmccl_stream stream)
{
    struct shards shards = {counts, offsets, "counts", "offsets"};
    return run_uneven(comm, &shards, &shards,
                      &(struct arguments){"reduce_scatter_v", COLLECTIVE_REDUCE_SCATTER, send, recv,
                                          .dtype = dtype, op, .stream = stream});
}

shmccl_status shmccl_all_to_all_v(const void *send, const size_t *send_counts, const size_t *send_offsets,
                                  void *recv, const size_t *recv_counts, const size_t *recv_offsets,
                                  shmccl_dtype dtype, shmccl_comm *comm, shmccl_stream stream)
{
    struct shards sent = {send_counts, send_offsets, "send_counts", "send_offsets"};
    struct shards received = {recv_counts, recv_offsets, "recv_counts", "recv_offsets"};
    return run_uneven(comm, &sent, &received,
                      &(struct arguments){"all_to_all_v", COLLECTIVE_ALL_TO_ALL, send, recv, .dtype = dtype,
                                          .stream = stream});
}

shmccl_status shmccl_barrier_named(shmccl_comm *comm, const char *name)
{
    TRY(group_note(comm_check(comm, "barrier")));
    if (!name)
        return group_note(error_set(SHMCCL_ERR_ARGUMENT, "barrier_named: name is NULL"));
    struct call call;
    call.bytes = strlen(name);
    call.signature = (struct signature){
        .kind.collective = COLLECTIVE_BARRIER,
        .count = call.bytes,
        .checksum = checksum_of_equals(hash_text(0, name), comm->team.rank, comm->team.size),
    };
    call.factor.bits = 0;
    call.input = NULL;
    call.output = NULL;
    call.stream = SHMCCL_HOST;
    call.is_device_current = false;
    memset(call.label, 0, sizeof call.label);
    memcpy(call.label, name, smaller(call.bytes, sizeof call.label));
    return submit(comm, &call, 0);
}

shmccl_status shmccl_barrier(shmccl_comm *comm)
{
    return shmccl_barrier_named(comm, "");
}
