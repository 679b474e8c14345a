#include "base/clock.h"
#include "base/self.h"
#include "cuda/runtime/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define GRACE_SECONDS 10.0
#define INTERRUPT_SECONDS 1.0
#define BLOCKED_SECONDS 1.0
#define POLL_SECONDS 200e-6

/* The communicators that stop, under self_lock. A forked child inherits the list, but not their memory. */
static struct gpu *stopping;
static uint64_t process_of_list;

static struct gpu *first_stopping(void)
{
    return process_of_list == self_token_now ? stopping : NULL;
}

bool hold_is_in_force(const struct gpu *gpu)
{
    return gpu->hold.id && !gpu->team->is_abandoned;
}

static bool is_holding(const struct gpu *gpu)
{
    return hold_is_in_force(gpu) &&
           (gpu->hold.is_seen_on_host ||
            atomic_load(lane_counter(gpu->staging.lane, gpu->team->rank, STREAM_HELD)));
}

/* Under self_lock. */
static struct gpu *find(bool (*matches)(const struct gpu *))
{
    struct gpu *gpu = first_stopping();
    while (gpu && !matches(gpu))
        gpu = gpu->hold.next;
    return gpu;
}

static bool any(bool (*matches)(const struct gpu *))
{
    self_lock();
    bool is_found = find(matches) != NULL;
    self_unlock();
    return is_found;
}

/* ---- Ending the process ---- */

/* Exit handlers are skipped: they might wait for the held streams, or save what was computed. */
static _Noreturn void end_process(const struct gpu *gpu, const char *reason)
{
    const struct team *team = gpu->team;
    bool is_logged = team->logger.level >= LOG_WARN;
    team_status(team);
    log_write(
        &(struct logger){LOG_WARN, team->rank}, LOG_WARN,
        "ending the process with status 1 (SHMCCL_ON_FAILURE=stop): a stream call failed, and the program "
        "%s%s%s",
        reason, is_logged ? "" : ". The cause: ", is_logged ? "" : shmccl_last_error());
    _exit(EXIT_FAILURE);
}

static void refuse_clean_exit(int status, void *unused)
{
    (void)unused;
    self_lock();
    const struct gpu *gpu = status == EXIT_SUCCESS ? find(is_holding) : NULL;
    if (gpu) {
        fflush(NULL);
        end_process(gpu, "exited without aborting or destroying the communicator");
    }
    self_unlock();
}

void hold_open(struct gpu *gpu)
{
    static uintptr_t last_id;
    static bool has_exit_handler;
    if (gpu->team->settings.on_failure != ON_FAILURE_STOP)
        return;
    self_lock();
    has_exit_handler = has_exit_handler || on_exit(refuse_clean_exit, NULL) == 0;
    gpu->hold.id = ++last_id;
    gpu->hold.next = first_stopping();
    stopping = gpu;
    process_of_list = self_token_now;
    self_unlock();
}

void hold_close(struct gpu *gpu)
{
    if (!gpu->hold.id)
        return;
    self_lock();
    struct gpu **link = &stopping;
    while (*link != gpu)
        link = &(*link)->hold.next;
    *link = gpu->hold.next;
    self_unlock();
}

/* ---- The monitor ---- */

/* A stream wait cannot be cancelled, so its counter is set far ahead. What then runs is garbage. */
void hold_end_waits(struct gpu *gpu)
{
    const uint64_t far = UINT64_C(1) << 61;
    struct lane lane = gpu->staging.lane;
    uint64_t base = atomic_load(&gpu->copier.base_for_monitor);
    if (!hold_is_in_force(gpu)) {
        atomic_store(lane_counter(lane, gpu->team->rank, STREAM_STOP), STOP_RELEASE);
        atomic_store(lane_counter(lane, gpu->team->rank, STREAM_HELD), 0);
    }
    for (int rank = 0; rank < gpu->team->size; rank++) {
        atomic_store(lane_counter(lane, rank, STREAM_ARRIVED), far);
        for (int counter = STREAM_POSTED; counter <= STREAM_REDUCED; counter++)
            atomic_store(lane_counter(lane, rank, counter), base + far);
    }
}

static void set_stop_words(struct gpu *gpu)
{
    for (int rank = 0; rank < gpu->team->size; rank++)
        atomic_compare_exchange_strong(lane_counter(gpu->staging.lane, rank, STREAM_STOP),
                                       &(uint64_t){STOP_NONE}, STOP_HOLD);
}

/* An interrupt is the program's own abort, unless it comes when a stream is held already for another cause.
 */
static bool is_interrupted(const struct gpu *gpu)
{
    double interrupt = stall_last_interrupt();
    return interrupt > gpu->hold.since - INTERRUPT_SECONDS &&
           (interrupt < gpu->hold.since || team_status(gpu->team) == SHMCCL_ERR_ABORTED);
}

/* Every rank's stop word is set before any counter, so the kernel behind a wait that was ended sees it. */
void hold_watch(struct gpu *gpu)
{
    set_stop_words(gpu);
    hold_end_waits(gpu);
    if (!is_holding(gpu))
        return;
    if (gpu->hold.since == 0)
        gpu->hold.since = clock_now();
    if (is_interrupted(gpu))
        team_abandon(gpu->team);
    else if (clock_now() - gpu->hold.since > GRACE_SECONDS)
        end_process(gpu, "has neither aborted nor destroyed the communicator within ten seconds");
}

/* ---- Other communicators on the same device ---- */

static void fail_behind(struct gpu *gpu)
{
    team_fail(gpu->team, SHMCCL_ERR_ABORTED,
              "%s has stream calls that may be queued behind a failed call of another communicator",
              team_name_rank(gpu->team, gpu->team->rank).text);
    set_stop_words(gpu);
}

static bool is_idle(const struct gpu *gpu)
{
    bool has_ended;
    return chain_query(gpu, &has_ended) != SHMCCL_OK || has_ended;
}

static bool is_neighbour(const struct gpu *gpu, const struct gpu *other)
{
    return other != gpu && other->device == gpu->device && hold_is_in_force(other) &&
           !team_has_failed(other->team);
}

void gpu_fail_dependents(struct gpu *gpu)
{
    if (!hold_is_in_force(gpu))
        return;
    self_lock();
    for (struct gpu *other = first_stopping(); other; other = other->hold.next)
        if (is_neighbour(gpu, other) && (is_holding(gpu) || !is_idle(gpu)) && !is_idle(other))
            fail_behind(other);
    self_unlock();
}

void hold_fail_if_blocked(struct gpu *gpu)
{
    self_lock();
    for (const struct gpu *other = first_stopping(); other; other = other->hold.next)
        if (is_neighbour(other, gpu) && is_holding(other) && other->hold.since > 0 &&
            clock_now() - other->hold.since > BLOCKED_SECONDS)
            fail_behind(gpu);
    self_unlock();
}

/* ---- Calls that fail on the host ---- */

/* It is given an id and no pointer, since it may run after the communicator is gone. */
static void await_release(void *id)
{
    for (;; clock_sleep(POLL_SECONDS)) {
        self_lock();
        const struct gpu *gpu = first_stopping();
        while (gpu && gpu->hold.id != (uintptr_t)id)
            gpu = gpu->hold.next;
        bool is_held = gpu && hold_is_in_force(gpu);
        self_unlock();
        if (!is_held)
            return;
    }
}

/* If CUDA refuses the host function, a fault has usually broken it, and then nothing runs anyway. */
static void hold_stream(struct gpu *gpu, cudaStream_t stream, shmccl_status status)
{
    if (!hold_is_in_force(gpu) || (status == SHMCCL_OK && !team_has_failed(gpu->team)))
        return;
    char message[ERROR_TEXT_BYTES];
    snprintf(message, sizeof message, "%s", shmccl_last_error());
    team_propagate(gpu->team, status);
    gpu->hold.is_seen_on_host = true;
    struct device_guard guard;
    if (device_guard_enter(gpu->device, &guard) == SHMCCL_OK) {
        CUDA_CHECK(cudaLaunchHostFunc(stream, await_release, (void *)gpu->hold.id)); // NOLINT(*-int-to-ptr)
        device_guard_leave(&guard);
    }
    error_record("%s", message);
}

void gpu_hold_stream(struct gpu *gpu, shmccl_stream stream)
{
    hold_stream(gpu, stream, SHMCCL_OK);
}

void hold_stream_of_task(struct gpu *gpu, const struct task *task, cudaStream_t stream)
{
    hold_stream(gpu, stream, task->has_ended ? SHMCCL_OK : task->status);
}

/* ---- Destroying a communicator while another holds its streams ---- */

struct teardown {
    void (*work)(void *);
    void *argument;
    atomic_flag is_left; /* by its thread or by its caller; the second to leave frees it */
    atomic_bool has_ended;
};

static atomic_int unattended_teardowns;

static void *run_teardown(void *argument)
{
    struct teardown *teardown = argument;
    teardown->work(teardown->argument);
    teardown->has_ended = true;
    if (atomic_flag_test_and_set(&teardown->is_left)) {
        free(teardown);
        unattended_teardowns--;
    }
    return NULL;
}

/* False if no thread could be started. */
static bool run_until_held(void (*work)(void *), void *argument)
{
    pthread_t thread;
    struct teardown *teardown = malloc(sizeof *teardown);
    if (teardown)
        *teardown = (struct teardown){work, argument, ATOMIC_FLAG_INIT, false};
    if (!teardown || self_start_thread("shmccl-destroy", run_teardown, teardown, &thread) != SHMCCL_OK) {
        free(teardown);
        return false;
    }
    while (!teardown->has_ended && !any(is_holding))
        clock_sleep(POLL_SECONDS);
    if (!teardown->has_ended && !atomic_flag_test_and_set(&teardown->is_left)) {
        unattended_teardowns++;
        pthread_detach(thread);
        return true;
    }
    pthread_join(thread, NULL);
    free(teardown);
    return true;
}

void gpu_run_past_holds(void (*work)(void *), void *argument)
{
    if (!any(hold_is_in_force) || !run_until_held(work, argument))
        work(argument);
    while (unattended_teardowns > 0 && !any(is_holding))
        clock_sleep(POLL_SECONDS);
}
