#include "cuda/runtime/hold.h"

#include "base/clock.h"
#include "base/self.h"
#include "cuda/gpu.h"
#include "monitor/profiler.h"
#include "monitor/stall.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define GRACE_SECONDS 10.0
#define INTERRUPT_SECONDS 1.0
#define BLOCKED_SECONDS 1.0
#define POLL_SECONDS 200e-6

/* The communicators in mode `stop`, under self_lock. A forked child has the list, but not their memory. */
static LIST_HEAD(, hold) stopping;
static uint64_t process_of_list;
/* How many of them have `since` set. While it is 0, which is almost always, no poll need search the list. */
static atomic_int seen_holding;

static struct hold *first_stopping(void)
{
    return process_of_list == self_token_now ? LIST_FIRST(&stopping) : NULL;
}

bool hold_is_in_force(const struct hold *hold)
{
    return hold->id && !hold->context->team->is_abandoned;
}

static bool is_holding(const struct hold *hold)
{
    return hold_is_in_force(hold) &&
           (hold->is_seen_on_host ||
            atomic_load(lane_counter(hold->context->staging.lane, hold->context->team->rank, STREAM_HELD)));
}

/* Under self_lock. */
static struct hold *find(bool (*matches)(const struct hold *))
{
    struct hold *hold = first_stopping();
    while (hold && !matches(hold))
        hold = LIST_NEXT(hold, link);
    return hold;
}

static bool any(bool (*matches)(const struct hold *))
{
    self_lock();
    bool is_found = find(matches) != NULL;
    self_unlock();
    return is_found;
}

/* ---- Ending the process ---- */

/* Exit handlers are skipped: they might wait for the held streams, or save what was computed. */
static _Noreturn void end_process(const struct hold *hold, const char *reason)
{
    const struct team *team = hold->context->team;
    bool is_logged = team->logger.level >= LOG_WARN;
    log_allow_waiting(true);
    team_status(team);
    log_write(
        &(struct logger){LOG_WARN, team->rank}, LOG_WARN,
        "ending the process with status 1 (SHMCCL_ON_FAILURE=stop): a stream call failed, and the program "
        "%s%s%s",
        reason, is_logged ? "" : ". The cause: ", is_logged ? "" : shmccl_last_error());
    profiler_end_with_failure();
    _exit(EXIT_FAILURE);
}

static void refuse_clean_exit(int status, void *unused)
{
    (void)unused;
    self_lock();
    const struct hold *hold = status == EXIT_SUCCESS ? find(is_holding) : NULL;
    if (hold) {
        fflush(NULL);
        end_process(hold, "exited without aborting or destroying the communicator");
    }
    self_unlock();
}

void hold_open(struct hold *hold)
{
    static uintptr_t last_id;
    static bool has_exit_handler;
    if (hold->context->team->settings.on_failure != ON_FAILURE_STOP)
        return;
    self_lock();
    has_exit_handler = has_exit_handler || on_exit(refuse_clean_exit, NULL) == 0;
    hold->id = ++last_id;
    if (!first_stopping())
        LIST_INIT(&stopping);
    LIST_INSERT_HEAD(&stopping, hold, link);
    process_of_list = self_token_now;
    self_unlock();
}

void hold_close(struct hold *hold)
{
    if (!hold->id)
        return;
    self_lock();
    LIST_REMOVE(hold, link);
    seen_holding -= hold->since > 0;
    self_unlock();
}

/* ---- Ending waits ---- */

/* A stream wait cannot be cancelled, so its counter is set far ahead. What then runs is garbage. */
void hold_end_waits(const struct hold *hold)
{
    const uint64_t far = UINT64_C(1) << 61;
    struct lane lane = hold->context->staging.lane;
    if (!hold_is_in_force(hold)) {
        atomic_store(lane_counter(lane, hold->context->team->rank, STREAM_STOP), STOP_RELEASE);
        atomic_store(lane_counter(lane, hold->context->team->rank, STREAM_HELD), 0);
    }
    for (int rank = 0; rank < hold->context->team->size; rank++) {
        atomic_store(lane_counter(lane, rank, STREAM_ARRIVED), far);
        for (int index = 0; index < 2 * COPY_CHANNEL_COUNT; index++)
            atomic_store(lane_counter(lane, rank, STREAM_COPIED + index),
                         hold->context->copy_bases[index % COPY_CHANNEL_COUNT] + far);
    }
}

static void set_stop_words(const struct hold *hold)
{
    for (int rank = 0; rank < hold->context->team->size; rank++)
        atomic_compare_exchange_strong(lane_counter(hold->context->staging.lane, rank, STREAM_STOP),
                                       &(uint64_t){STOP_NONE}, STOP_HOLD);
}

/* ---- Other communicators on the same device ---- */

static void fail_behind(const struct hold *hold)
{
    team_fail(hold->context->team, SHMCCL_ERR_ABORTED,
              "%s has stream calls that may be queued behind a failed call of another communicator",
              team_name_rank(hold->context->team, hold->context->team->rank).text);
    set_stop_words(hold);
}

static bool is_idle(const struct hold *hold)
{
    bool has_ended;
    return call_order_query(&hold->context->order, hold->context->device, &has_ended) != SHMCCL_OK ||
           has_ended;
}

static bool is_neighbour(const struct hold *hold, const struct hold *other)
{
    return other != hold && other->context->device == hold->context->device && hold_is_in_force(other) &&
           !team_has_failed(other->context->team);
}

/* Under self_lock. Without CUDA, which the monitor may not call, every neighbour counts as having calls. */
static void fail_neighbours(const struct hold *hold, bool may_call_cuda)
{
    for (struct hold *other = first_stopping(); other; other = LIST_NEXT(other, link)) {
        if (!is_neighbour(hold, other))
            continue;
        if (may_call_cuda && !is_holding(hold) && is_idle(hold))
            break;
        if (!may_call_cuda || !is_idle(other))
            fail_behind(other);
    }
}

/* A call that fails after the release is not held, so the calls are awaited first. */
void hold_fail_dependents(const struct hold *hold)
{
    if (!hold_is_in_force(hold))
        return;
    for (; !team_has_failed(hold->context->team) && !is_idle(hold); clock_sleep(POLL_SECONDS))
        hold_fail_if_blocked(hold);
    self_lock();
    fail_neighbours(hold, true);
    self_unlock();
}

void hold_fail_if_blocked(const struct hold *hold)
{
    if (seen_holding == 0)
        return;
    self_lock();
    for (const struct hold *other = first_stopping(); other; other = LIST_NEXT(other, link))
        if (is_neighbour(other, hold) && is_holding(other) && other->since > 0 &&
            clock_now() - other->since > BLOCKED_SECONDS)
            fail_behind(hold);
    self_unlock();
}

/* ---- The monitor ---- */

/* An interrupt counts as the program's own abort, unless a stream was already held for another cause. */
static bool is_interrupted(const struct hold *hold)
{
    double interrupt = stall_last_interrupt();
    return interrupt > hold->since - INTERRUPT_SECONDS &&
           (interrupt < hold->since || team_status(hold->context->team) == SHMCCL_ERR_ABORTED);
}

/* Every rank's stop word is set before any counter, so the kernel behind a wait that was ended sees it. */
void hold_watch(struct hold *hold)
{
    set_stop_words(hold);
    hold_end_waits(hold);
    if (!is_holding(hold))
        return;
    if (hold->since == 0) {
        seen_holding++;
        hold->since = clock_now();
    }
    if (is_interrupted(hold)) {
        /* The lock's holder may be in a CUDA call; then the next tick tries again. */
        if (!self_try_lock())
            return;
        fail_neighbours(hold, false);
        self_unlock();
        team_abandon(hold->context->team);
    } else if (clock_now() - hold->since > GRACE_SECONDS) {
        end_process(hold, "has neither aborted nor destroyed the communicator within ten seconds");
    }
}

/* ---- Calls that fail on the host ---- */

/* The host function is given an id and no pointer, since it may run after the communicator is gone. */
static void await_release(void *id)
{
    for (;; clock_sleep(POLL_SECONDS)) {
        self_lock();
        const struct hold *hold = first_stopping();
        while (hold && hold->id != (uintptr_t)id)
            hold = LIST_NEXT(hold, link);
        bool is_held = hold && hold_is_in_force(hold);
        self_unlock();
        if (!is_held)
            return;
    }
}

/* If CUDA refuses the host function, a fault has usually broken it, and then nothing runs anyway. */
void hold_stream(struct hold *hold, cudaStream_t stream, const struct task *task)
{
    shmccl_status status = task && !task->has_ended ? task->status : SHMCCL_OK;
    if (!hold_is_in_force(hold) || (status == SHMCCL_OK && !team_has_failed(hold->context->team)))
        return;
    char message[ERROR_TEXT_BYTES];
    snprintf(message, sizeof message, "%s", shmccl_last_error());
    team_propagate(hold->context->team, status);
    hold->is_seen_on_host = true;
    struct device_guard guard;
    if (device_guard_enter(hold->context->device, &guard) == SHMCCL_OK) {
        CUDA_CHECK(cudaLaunchHostFunc(stream, await_release, (void *)hold->id)); // NOLINT(*-int-to-ptr)
        device_guard_leave(&guard);
    }
    error_record("%s", message);
}

/* ---- Destroying a communicator while another holds its streams ---- */

struct teardown {
    void (*work)(void *);
    void *argument;
    atomic_flag is_left; /* by its thread or by its caller; the second to leave frees it */
    atomic_bool has_ended;
};

static atomic_int unattended_teardowns;

static bool is_any_seen_holding(void)
{
    return seen_holding > 0 && any(is_holding);
}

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
    while (!teardown->has_ended && !is_any_seen_holding())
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
    while (unattended_teardowns > 0 && !is_any_seen_holding())
        clock_sleep(POLL_SECONDS);
}
