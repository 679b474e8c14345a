#include "tools/common/loop/session.h"

#include "base/clock.h"

static shmccl_status open_control(struct session *session)
{
    const struct launch *launch = &session->launch;
    /* The user's log is about the calls that are measured. */
    shmccl_config *config;
    TRY(shmccl_config_create(&config));
    shmccl_status status = shmccl_config_set(config, "log", "off");
    if (status == SHMCCL_OK)
        status = shmccl_comm_init(launch->job, launch->rank, launch->size, config, &session->control);
    shmccl_config_destroy(config);
    return launch_explain(launch, status);
}

shmccl_status session_open(struct session *session, bool uses_gpu)
{
    memory_space_open_host(&session->memory);
    TRY(open_control(session));
    if (!uses_gpu)
        return SHMCCL_OK;
    int count = shmccl_device_count();
    return memory_space_open_gpu(count ? session->launch.local_rank % count : 0, &session->memory);
}

void session_close(struct session *session)
{
    if (session->memory.close)
        session->memory.close(&session->memory);
    shmccl_comm_destroy(session->control);
}

shmccl_status session_open_library(struct session *session, const shmccl_config *config, double *seconds)
{
    TRY(shmccl_barrier(session->control));
    double start = clock_now();
    if (session->library->open)
        TRY(session->library->open(session, config));
    *seconds = clock_now() - start;
    return session_aggregate(session, AGGREGATE_MAX, seconds);
}

shmccl_status session_close_library(struct session *session, double *seconds)
{
    TRY(shmccl_barrier(session->control));
    double start = clock_now();
    if (session->library->close)
        session->library->close();
    *seconds = clock_now() - start;
    return session_aggregate(session, AGGREGATE_MAX, seconds);
}

shmccl_status session_aggregate(const struct session *session, enum aggregation aggregation, double *value)
{
    static const shmccl_op ops[] = {
        [AGGREGATE_MEAN] = SHMCCL_AVG, [AGGREGATE_MIN] = SHMCCL_MIN, [AGGREGATE_MAX] = SHMCCL_MAX};
    if (aggregation == AGGREGATE_RANK_0)
        return shmccl_broadcast(value, value, 1, SHMCCL_FLOAT64, 0, session->control, SHMCCL_HOST);
    return shmccl_all_reduce(value, value, 1, SHMCCL_FLOAT64, ops[aggregation], session->control,
                             SHMCCL_HOST);
}
