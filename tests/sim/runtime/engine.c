#include "runtime/engine.h"

#include "runtime/idle.h"
#include "runtime/region.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    YIELDS_BEFORE_SLEEP = 2,
    SHORTEST_SLEEP_NANOSECONDS = 40000,
    LONGEST_SLEEP_NANOSECONDS = 1000000,
    TIMER_SLACK_NANOSECONDS = 5000,
};

const operation_type marker_type = {.label = "marker"};

static TAILQ_HEAD(, operation) ready = TAILQ_HEAD_INITIALIZER(ready);
static pthread_cond_t work_arrived = PTHREAD_COND_INITIALIZER;
static pthread_cond_t work_completed = PTHREAD_COND_INITIALIZER;
static uint64_t last_sequence, flushed_sequence;
static uint64_t pending_work;
static int threads_waiting_for_room;
static bool is_running, is_sleeping;

operation *operation_create(const operation_type *type, int gpu, size_t payload_size)
{
    operation *self = allocate_zeroed(sizeof *self + payload_size);
    self->type = type;
    self->label = type->label;
    self->gpu = gpu;
    self->references = 1;
    self->payload_size = payload_size;
    return self;
}

operation *operation_clone(const operation *original)
{
    operation *self = operation_create(original->type, original->gpu, original->payload_size);
    self->label = original->label;
    memcpy(self->payload, original->payload, original->payload_size);
    return self;
}

operation *operation_retain(operation *self)
{
    self->references++;
    return self;
}

void operation_release(operation *self)
{
    if (!self || --self->references > 0)
        return;
    free(self->traced.sequences);
    free(self);
}

void operation_assign(operation **variable, operation *value)
{
    operation *former = *variable;
    *variable = value ? operation_retain(value) : NULL;
    operation_release(former);
}

void operation_depend_on(operation *self, operation *earlier)
{
    if (earlier)
        trace_note_dependency(&self->traced, earlier->sequence);
    if (!operation_is_pending(earlier))
        return;
    earlier->dependents =
        reserve_one_more(earlier->dependents, earlier->dependent_count, sizeof(operation *));
    earlier->dependents[earlier->dependent_count++] = self;
    self->unmet_dependencies++;
}

step_result operation_fail(operation *self, cudaError_t error, const char *format, ...)
{
    char cause[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    report("FAULT on GPU %d (%s, seed %" PRIu64 "): %s", self->gpu, cudaGetErrorName(error), process.box.seed,
           cause);
    self->fault = error;
    return STEP_DONE;
}

/* The bell is incremented before `sleepers` is read, and a sleeper is counted before the futex compares the
 * bell, so no wake-up is lost. */
static void ring_bell(void)
{
    process.run->bell++;
    if (process.run->sleepers)
        syscall(SYS_futex, &process.run->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* A store by a CPU does not ring the bell, so the sleep has a short timeout: about an eighth of the
 * wait so far. */
static void sleep_on_bell(uint32_t bell, int64_t waited)
{
    struct timespec timeout = {.tv_nsec = SHORTEST_SLEEP_NANOSECONDS + waited / 8};
    if (timeout.tv_nsec > LONGEST_SLEEP_NANOSECONDS)
        timeout.tv_nsec = LONGEST_SLEEP_NANOSECONDS;
    process.run->sleepers++;
    syscall(SYS_futex, &process.run->bell, FUTEX_WAIT, bell, &timeout, NULL, 0);
    process.run->sleepers--;
}

static void wake_engine(void)
{
    if (is_sleeping)
        ring_bell();
    is_sleeping = false;
    pthread_cond_signal(&work_arrived);
}

static void make_ready(operation *self)
{
    TAILQ_INSERT_TAIL(&ready, self, ready_link);
    wake_engine();
}

void engine_set_sticky_error(cudaError_t error)
{
    if (process.sticky_error)
        return;
    process.sticky_error = error;
    size_t position = 0;
    for (region *import; (import = regions_next(&position, REGION_IMPORTED));)
        storage_drop_import(&import->storage);
}

/* The only operation that can observe that `self` is complete, or NULL. Any other observer (an event, a
 * stream's tail, a waiting thread) would hold a reference. */
static operation *sole_successor(const operation *self)
{
    bool has_one = self->references == 1 && self->dependent_count == 1;
    return has_one && self->dependents[0]->unmet_dependencies == 1 ? self->dependents[0] : NULL;
}

void engine_complete(operation *self)
{
    operation *next = sole_successor(self);
    if (next && next->type->takes_late_writes && !self->type->takes_late_writes)
        next->late = self->late;
    else
        late_write_land(&self->late, self->sequence);
    if (self->type->finish)
        self->type->finish(self);
    if (self->fault)
        engine_set_sticky_error(self->fault);
    pending_work -= self->type->step != NULL;
    self->is_complete = true;
    self->completed_at = now_nanoseconds();
    if (self->backlog)
        --*self->backlog;
    for (size_t i = 0; i < self->dependent_count; i++)
        if (--self->dependents[i]->unmet_dependencies == 0)
            make_ready(self->dependents[i]);
    free(self->dependents);
    if (self->is_awaited || threads_waiting_for_room)
        pthread_cond_broadcast(&work_completed);
    operation_release(self);
}

static step_result take_step(operation *self)
{
    if (process.sticky_error)
        return STEP_DONE;
    if (self->not_before && self->sequence > flushed_sequence && now_nanoseconds() < self->not_before)
        return STEP_WAITING;
    if (self->is_deferred && (self->type->step || self->type->dispatch))
        return STEP_WAITING;
    if (!self->type->step)
        return STEP_DONE;
    pthread_mutex_lock(&process.step_lock);
    pthread_mutex_unlock(&process.lock);
    step_result result = self->type->step(self);
    pthread_mutex_unlock(&process.step_lock);
    pthread_mutex_lock(&process.lock);
    return result;
}

/* Gives the first ready operation a step, and sends it to the back if it has more to do. */
static step_result take_turn(void)
{
    operation *self = TAILQ_FIRST(&ready);
    step_result result = take_step(self);
    TAILQ_REMOVE(&ready, self, ready_link);
    if (result != STEP_DONE)
        TAILQ_INSERT_TAIL(&ready, self, ready_link);
    else if (self->type->dispatch && !process.sticky_error)
        self->type->dispatch(self);
    else
        engine_complete(self);
    return result;
}

/* Steps the ready operations until none is left or all are waiting. Returns whether any made progress or was
 * submitted. `bell` gets the bell's value from before the last round of waits. */
static bool run_until_stalled(uint32_t *bell)
{
    bool progressed = false;
    const operation *first_to_wait = NULL;
    *bell = process.run->bell;
    uint64_t sequence = last_sequence;
    while (!TAILQ_EMPTY(&ready) && TAILQ_FIRST(&ready) != first_to_wait) {
        const operation *next = TAILQ_FIRST(&ready);
        bool has_effects = next->type->step != NULL;
        if (take_turn() == STEP_WAITING) {
            first_to_wait = first_to_wait ? first_to_wait : next;
            continue;
        }
        if (has_effects)
            ring_bell();
        progressed = true;
        first_to_wait = NULL;
        *bell = process.run->bell;
        sequence = last_sequence;
    }
    return progressed || sequence != last_sequence;
}

static operation *first_deferred(void)
{
    operation *each;
    TAILQ_FOREACH (each, &ready, ready_link)
        if (each->is_deferred)
            return each;
    return NULL;
}

/* For a stalled engine: lets one deferred operation start if the whole run is idle. Drops
 * the lock meanwhile. */
static bool start_deferred_if_idle(uint32_t bell)
{
    operation *deferred = first_deferred();
    if (!deferred)
        return false;
    const uint64_t sequence = last_sequence;
    pthread_mutex_unlock(&process.lock);
    bool is_idle = run_is_idle(bell);
    pthread_mutex_lock(&process.lock);
    deferred->is_deferred = !is_idle || sequence != last_sequence || bell != process.run->bell;
    return !deferred->is_deferred;
}

static void *run_engine(void *unused)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NANOSECONDS);
    int64_t stalled_since = 0;
    int yields = 0;
    pthread_mutex_lock(&process.lock);
    for (;;) {
        while (TAILQ_EMPTY(&ready))
            pthread_cond_wait(&work_arrived, &process.lock);
        uint32_t bell;
        if (run_until_stalled(&bell)) {
            stalled_since = now_nanoseconds();
            yields = 0;
        }
        if (TAILQ_EMPTY(&ready))
            continue;
        is_sleeping = true;
        if (start_deferred_if_idle(bell)) {
            is_sleeping = false;
            continue;
        }
        pthread_mutex_unlock(&process.lock);
        if (yields < YIELDS_BEFORE_SLEEP) {
            yields++;
            sched_yield();
        } else {
            sleep_on_bell(bell, now_nanoseconds() - stalled_since);
        }
        pthread_mutex_lock(&process.lock);
        is_sleeping = false;
    }
    return unused;
}

void engine_submit(operation *self)
{
    if (!is_running)
        start_thread(run_engine, "gpusim engine");
    is_running = true;
    self->sequence = ++last_sequence;
    pending_work += self->type->step != NULL;
    uint64_t half_delay = process.box.start_delay_ms * 1000000 / 2;
    if (half_delay)
        self->not_before = now_nanoseconds() + half_delay + seeded_number(self->sequence) % half_delay;
    operation_retain(self);
    if (self->type->bind)
        self->type->bind(self);
    trace_operation(self->sequence, self->gpu, self->label, &self->traced);
    if (self->unmet_dependencies == 0)
        make_ready(self);
}

uint64_t engine_last_sequence(void)
{
    return last_sequence;
}

uint64_t engine_pending_work(void)
{
    return pending_work;
}

static void start_delayed_work(void)
{
    if (process.box.start_delay_ms && flushed_sequence != last_sequence)
        wake_engine();
    flushed_sequence = last_sequence;
}

cudaError_t engine_query(const operation *self)
{
    start_delayed_work();
    return operation_is_pending(self) ? cudaErrorNotReady : process.sticky_error;
}

cudaError_t engine_wait(operation *self)
{
    start_delayed_work();
    if (operation_is_pending(self)) {
        operation_retain(self)->is_awaited = true;
        while (!self->is_complete)
            pthread_cond_wait(&work_completed, &process.lock);
        operation_release(self);
    }
    return process.sticky_error;
}

cudaError_t engine_wait_for_room(const uint64_t *backlog, uint64_t limit)
{
    threads_waiting_for_room++;
    while (*backlog && *backlog >= limit) {
        start_delayed_work();
        pthread_cond_wait(&work_completed, &process.lock);
    }
    threads_waiting_for_room--;
    return process.sticky_error;
}
