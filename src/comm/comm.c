/* Creating, querying and destroying a communicator, and its created operations. */
#include "comm/comm.h"

#include "base/descriptors.h"
#include "base/launch.h"
#include "bootstrap/join.h"
#include "bootstrap/profiling.h"
#include "comm/group.h"
#include "comm/inner.h"
#include "cuda/nvtx.h"
#include "plan/wire.h"

#include <math.h>
#include <stdlib.h>

static bool is_inherited(const shmccl_comm *comm)
{
    return comm->team.process != self_token_now;
}

shmccl_status comm_refuse(const shmccl_comm *comm, const char *name)
{
    if (!comm)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s: comm is NULL", name);
    if (is_inherited(comm))
        return error_set(
            SHMCCL_ERR_UNSUPPORTED,
            "%s: comm belongs to the parent of this forked process; only rank %d itself can use it", name,
            comm->team.rank);
    return team_status(&comm->team);
}

shmccl_status comm_check_attached(const shmccl_comm *comm, const char *name)
{
    if (comm->gpu)
        return SHMCCL_OK;
    return error_set(SHMCCL_ERR_ARGUMENT,
                     "%s: stream is a CUDA stream, but no device is attached; call shmccl_comm_attach_device "
                     "first, or pass SHMCCL_HOST for host buffers",
                     name);
}

void comm_hold_stream(shmccl_comm *comm, shmccl_stream stream)
{
    if (comm && !is_inherited(comm) && comm->gpu)
        gpu_hold_stream(comm->gpu, stream);
}

shmccl_status comm_allocate(shmccl_comm **comm)
{
    *comm = calloc(1, sizeof **comm);
    if (!*comm)
        return error_system("cannot allocate a communicator");
    pthread_mutex_init(&(*comm)->scaled_sums.lock, NULL);
    return SHMCCL_OK;
}

static void sample_host_calls(void *subject, struct sample *sample)
{
    shmccl_comm *comm = subject;
    watch_sample(&comm->host.watch, sample);
    host_sendrecv_sample(&comm->sendrecv, sample);
}

static shmccl_status open_lanes(shmccl_comm *comm)
{
    bool is_observed = comm->team.logger.level >= LOG_INFO || nvtx_is_active() || comm->team.settings.report;
    comm->shortcut_below = is_observed ? 0 : plan_ll_below(comm->team.size, &comm->team.settings);
    TRY(host_sendrecv_open(&comm->team, &comm->sendrecv));
    TRY(host_open(&comm->team, LANE_HOST, NULL, &comm->host));
    comm->profiled = (struct profiled){&comm->team, sample_host_calls, .subject = comm};
    if (comm->team.settings.report)
        TRY(profiling_begin(&comm->profiled));
    comm->team.logs_failure = true;
    return SHMCCL_OK;
}

/* Once in a process, and not for a subgroup that has its parent's wire. */
static void announce_lossy_wire(const struct team *team, const shmccl_comm *parent)
{
    static atomic_flag has_announced = ATOMIC_FLAG_INIT;
    uint64_t wire = team->settings.wire;
    if (format_is_lossy(wire) && team->rank == 0 && team->size > 1 && team->logger.level >= LOG_WARN &&
        !(parent && parent->team.settings.wire == wire) && !atomic_flag_test_and_set(&has_announced))
        log_write(&team->logger, LOG_WARN,
                  "the wire is %s, so sums and averages of floats above %s are not exact", format_names[wire],
                  phrase_bytes(LARGEST_UNCODED_BYTES).text);
}

shmccl_status comm_finish_setup(shmccl_comm *made, const shmccl_comm *parent, shmccl_status status,
                                shmccl_comm **comm)
{
    if (status == SHMCCL_OK && made)
        status = open_lanes(made);
    if (status == SHMCCL_OK && made)
        announce_lossy_wire(&made->team, parent);
    if (status == SHMCCL_OK)
        *comm = made;
    else
        shmccl_comm_destroy(made);
    return status;
}

static shmccl_status check_init(const char *job, int rank, int size, shmccl_comm **comm)
{
    if (!comm)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_init: comm is NULL, so there is nowhere to return it");
    if (!job || !*job)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_init: job is %s; it names the ranks that belong together",
                         job ? "empty" : "NULL");
    if (size < 1 || size > SHMCCL_MAX_RANKS)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_init: size is %d, but must be 1 to %d", size,
                         SHMCCL_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_init: rank is %d, but must be 0 to %d", rank, size - 1);
    return SHMCCL_OK;
}

shmccl_status shmccl_comm_init(const char *job, int rank, int size, const shmccl_config *config,
                               shmccl_comm **comm)
{
    struct settings settings;
    shmccl_comm *made;
    TRY(check_init(job, rank, size, comm));
    TRY(settings_resolve(config, &settings));
    TRY(comm_allocate(&made));
    return comm_finish_setup(made, NULL, team_join(job, rank, size, &settings, &made->team), comm);
}

shmccl_status shmccl_comm_init_env(const shmccl_config *config, shmccl_comm **comm)
{
    struct launch launch;
    TRY(launch_read(&launch));
    if (launch.local_size != launch.size)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "%s started %d ranks, but only %d on this machine; shmccl supports one node only",
                         launch.launcher, launch.size, launch.local_size);
    const char *job = launch.size > 1 ? launch.job : "alone";
    return launch_explain(&launch, shmccl_comm_init(job, launch.rank, launch.size, config, comm));
}

shmccl_status shmccl_comm_attach_device(shmccl_comm *comm, int device)
{
    TRY(comm_check(comm, "comm_attach_device"));
    TRY(group_refuse("comm_attach_device"));
    if (comm->gpu)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_attach_device: comm already has device %d",
                         gpu_device(comm->gpu));
    if (comm->team.size > SHMCCL_MAX_GPU_RANKS)
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "comm_attach_device: comm has %d ranks, but at most %d can use GPUs",
                         comm->team.size, SHMCCL_MAX_GPU_RANKS);
    TRY(gpu_check_device(device));
    /* The CUDA driver opens files for a new context, and keeps them. */
    descriptors_reserve_standard();
    shmccl_status status = gpu_attach(&comm->team, device, &comm->gpu);
    descriptors_release_standard();
    return status;
}

int shmccl_comm_rank(const shmccl_comm *comm)
{
    return comm ? comm->team.rank : -1;
}

int shmccl_comm_size(const shmccl_comm *comm)
{
    return comm ? comm->team.size : 0;
}

int shmccl_comm_device(const shmccl_comm *comm)
{
    return comm && comm->gpu ? gpu_device(comm->gpu) : -1;
}

size_t shmccl_comm_device_bytes(const shmccl_comm *comm)
{
    return comm && comm->gpu ? gpu_device_bytes(comm->gpu) : 0;
}

const char *shmccl_comm_wire(const shmccl_comm *comm)
{
    return comm ? format_names[comm->team.settings.wire] : NULL;
}

shmccl_status shmccl_comm_synchronize(shmccl_comm *comm, shmccl_stream stream)
{
    /* Also on a failed communicator, wait for a stream that is not held, so that buffers can be freed. */
    if (!comm || is_inherited(comm) || stream == SHMCCL_HOST)
        return comm_check(comm, "comm_synchronize");
    TRY(comm_check_attached(comm, "comm_synchronize"));
    return gpu_synchronize(comm->gpu, stream);
}

shmccl_status shmccl_comm_query(shmccl_comm *comm, int *is_idle)
{
    if (!comm || is_inherited(comm))
        return comm_check(comm, "comm_query");
    if (!is_idle)
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_query: is_idle is NULL");
    bool has_ended = true;
    shmccl_status status = comm->gpu ? gpu_query(comm->gpu, &has_ended) : SHMCCL_OK;
    *is_idle = has_ended;
    TRY(team_propagate(&comm->team, status));
    return team_status(&comm->team);
}

shmccl_status shmccl_comm_status(const shmccl_comm *comm)
{
    return comm_check(comm, "comm_status");
}

void comm_use_full_staging(shmccl_comm *subgroup)
{
    subgroup->team.has_small_staging = false;
}

void comm_narrow_float32(shmccl_comm *subgroup)
{
    subgroup->team.settings.narrows_float32 = true;
    subgroup->shortcut_below = 0;
}

void comm_follow_timeout(shmccl_comm *follower, shmccl_comm *leader)
{
    self_lock();
    follower->team.timeout = leader->team.timeout;
    follower->is_follower = true;
    LIST_INSERT_HEAD(&leader->timeout_followers, follower, follower_link);
    self_unlock();
}

/* A leader may be destroyed before its followers. */
static void unlink_timeout(shmccl_comm *comm)
{
    self_lock();
    if (comm->is_follower)
        LIST_REMOVE(comm, follower_link);
    for (shmccl_comm *each = LIST_FIRST(&comm->timeout_followers); each;
         each = LIST_NEXT(each, follower_link))
        each->is_follower = false;
    self_unlock();
}

shmccl_status shmccl_comm_set_timeout(shmccl_comm *comm, double seconds)
{
    TRY(comm_check(comm, "comm_set_timeout"));
    /* Unlike `>`, this does not trap on NaN. */
    if (!isgreater(seconds, 0))
        return error_set(SHMCCL_ERR_ARGUMENT, "comm_set_timeout: seconds is %g, but must be above 0",
                         seconds);
    self_lock();
    comm->team.timeout = seconds;
    for (shmccl_comm *each = LIST_FIRST(&comm->timeout_followers); each;
         each = LIST_NEXT(each, follower_link))
        each->team.timeout = seconds;
    self_unlock();
    return SHMCCL_OK;
}

double shmccl_comm_timeout(const shmccl_comm *comm)
{
    return comm ? comm->team.timeout : 0;
}

shmccl_status shmccl_op_create_scaled_sum(const void *factor, shmccl_dtype factor_dtype, shmccl_comm *comm,
                                          shmccl_op *op)
{
    TRY(comm_check(comm, "op_create_scaled_sum"));
    return scaled_sums_add(&comm->scaled_sums, "op_create_scaled_sum", factor, factor_dtype, false, op);
}

shmccl_status shmccl_op_create_device_scaled_sum(const void *factor, shmccl_dtype factor_dtype,
                                                 shmccl_comm *comm, shmccl_op *op)
{
    TRY(comm_check(comm, "op_create_device_scaled_sum"));
    return scaled_sums_add(&comm->scaled_sums, "op_create_device_scaled_sum", factor, factor_dtype, true, op);
}

shmccl_status shmccl_op_destroy(shmccl_op op, shmccl_comm *comm)
{
    return comm ? scaled_sums_remove(&comm->scaled_sums, "op_destroy", op) : comm_refuse(comm, "op_destroy");
}

/* A watchdog aborts the rank that waits, so the peers are also told whom it was waiting for. */
static struct phrase describe_wait(const struct team *team)
{
    struct wait_report wait;
    if (!wait_board_read(&team->control->rank_states[team->rank].status_record.wait_here, &wait) ||
        !wait.missing)
        return (struct phrase){""};
    return phrase_format(" after %.1f s of waiting for %s in %s", wait.seconds,
                         phrase_ranks(wait.missing).text, wait.activity.text);
}

void shmccl_comm_abort(shmccl_comm *comm)
{
    if (!comm || is_inherited(comm))
        return;
    /* The rank that aborts does not log the failure. */
    if (!team_has_failed(&comm->team))
        comm->team.logs_failure = false;
    team_fail(&comm->team, SHMCCL_ERR_ABORTED, "%s called shmccl_comm_abort%s",
              team_name_rank(&comm->team, comm->team.rank).text, describe_wait(&comm->team).text);
    if (comm->gpu)
        gpu_fail_dependents(comm->gpu);
    team_abandon(&comm->team);
}

static void free_comm(void *argument)
{
    shmccl_comm *comm = argument;
    gpu_detach(comm->gpu);
    profiler_remove(&comm->profiled);
    host_close(&comm->host);
    host_sendrecv_close(&comm->sendrecv);
    team_leave(&comm->team);
    scaled_sums_free(&comm->scaled_sums);
    free(comm);
}

void shmccl_comm_destroy(shmccl_comm *comm)
{
    /* A forked child has neither the mappings nor the threads, and must not mark its parent as left. */
    if (!comm || is_inherited(comm))
        return;
    group_forget(comm);
    unlink_timeout(comm);
    if (comm->gpu) {
        gpu_fail_dependents(comm->gpu);
        team_abandon(&comm->team);
        gpu_run_past_holds(free_comm, comm);
    } else {
        free_comm(comm);
    }
}
