#include "monitor/profiler.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/launch.h"
#include "base/self.h"
#include "monitor/job_profile.h"
#include "monitor/report.h"

#include <stdlib.h>

#define MEAN_PAUSE_SECONDS 1e-3
/* With many communicators the pauses grow, so that sampling them takes about 2% of a core. */
#define PAUSE_SECONDS_EACH 20e-6
/* A longer time between two samples means that the process was stopped, and did nothing in its calls. */
#define LONGEST_SAMPLE_SECONDS 0.1
#define ROUNDS_PER_MERGE 16
#define EXIT_WAIT_SECONDS 1

static struct profiler {
    pthread_mutex_t life_lock; /* for starting and joining the thread; taken first */
    pthread_t thread;
    atomic_bool should_stop;
    struct bell bell;

    pthread_mutex_t lock; /* guards the rest, and the calls of job_profile.h */
    LIST_HEAD(, profiled) all;
    size_t count;
    enum report_form form;
    bool has_failure; /* in a communicator that was removed since the last was added */
    bool has_left;
} profiler = {.life_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Sampling ---- */

static void publish_profile(const struct team *team)
{
    struct status_record *record = &team->control->rank_states[team->rank].status_record;
    if (record->profile_identity == job_profile()->identity)
        return;
    record->profile_offset = job_profile_offset();
    record->profile_identity = job_profile()->identity;
}

static void take_samples(double seconds)
{
    struct sample_round round = {job_profile(), .nanoseconds = (uint64_t)(seconds * 1e9)};
    struct sample sample;
    for (const struct profiled *each = LIST_FIRST(&profiler.all); each; each = LIST_NEXT(each, link)) {
        sample.team = each->team;
        sample.count = 0;
        publish_profile(each->team);
        if (each->collect)
            each->collect(each->subject);
        /* A failed call stays published for good. */
        if (!team_has_failed(each->team))
            each->sample(each->subject, &sample);
        sample_round_add(&round, &sample);
    }
    sample_round_end(&round);
}

/* The pauses vary at random, so that the samples do not keep step with a program that is periodic. */
static void *run(void *unused)
{
    (void)unused;
    self_count_asleep(1);
    double last = clock_now();
    for (uint64_t rounds = 0;; rounds++) {
        uint32_t rings = atomic_load(&profiler.bell.rings);
        if (profiler.should_stop)
            break;
        pthread_mutex_lock(&profiler.lock);
        double now = clock_now();
        if (job_profile() && !profiler.has_left) {
            if (rounds % ROUNDS_PER_MERGE == 0)
                job_profile_merge();
            take_samples(now - last < LONGEST_SAMPLE_SECONDS ? now - last : LONGEST_SAMPLE_SECONDS);
        }
        double pause = MEAN_PAUSE_SECONDS + PAUSE_SECONDS_EACH * (double)profiler.count;
        pthread_mutex_unlock(&profiler.lock);
        last = now;
        bell_sleep(&profiler.bell, rings,
                   pause * (0.5 + (double)(hash_word(self_token_now, rounds) % 1024) / 1024));
    }
    self_count_asleep(-1);
    return NULL;
}

/* ---- The end of the job. These run under the lock ---- */

static void take_last_look(const struct profiled *profiled)
{
    const struct team *team = profiled->team;
    if (profiled->collect)
        profiled->collect(profiled->subject);
    profiler.has_failure |=
        team_has_failed(team) || control_find_ranks(team->control, team->size, PRESENCE_DEAD);
}

static void print_once(void)
{
    struct profile *profile = job_profile();
    if (!profile || !report_has_calls(profile) || atomic_exchange(&profile->is_printed, true))
        return;
    char *report = report_write(profile, profiler.form);
    log_text(report ? report : "shmccl: there is no memory to write the report\n");
    free(report);
}

/* A process that ends because of a failure may hold self_lock, and so does not merge. */
static void leave_job(void)
{
    if (!profiler.has_left && !profiler.has_failure)
        job_profile_merge();
    bool is_last = !profiler.has_left && job_profile_leave();
    profiler.has_left = true;
    if (is_last || profiler.has_failure)
        print_once();
    /* Otherwise the profile stays open, for peers that follow a link and for an exit with an error. */
    if (is_last && profiler.count == 0)
        job_profile_close();
}

/* The wait is bounded, since a signal's handler may call exit on the thread that has the lock. */
static void end_process(int status, void *unused)
{
    (void)unused;
    struct timespec deadline;
    timespec_get(&deadline, TIME_UTC);
    deadline.tv_sec += EXIT_WAIT_SECONDS;
    if (pthread_mutex_timedlock(&profiler.lock, &deadline) != 0)
        return;
    for (const struct profiled *each = LIST_FIRST(&profiler.all); each; each = LIST_NEXT(each, link))
        take_last_look(each);
    profiler.has_failure |= status != EXIT_SUCCESS;
    leave_job();
    pthread_mutex_unlock(&profiler.lock);
}

void profiler_end_with_failure(void)
{
    end_process(EXIT_FAILURE, NULL);
}

/* ---- Communicators ---- */

static void lock_for_fork(void)
{
    pthread_mutex_lock(&profiler.lock);
}

static void unlock_after_fork(void)
{
    pthread_mutex_unlock(&profiler.lock);
}

/* A forked child is not in its parent's job. */
static void start_child(void)
{
    job_profile_close();
    profiler = (struct profiler){.life_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void set_up(void)
{
    pthread_atfork(lock_for_fork, unlock_after_fork, start_child);
    on_exit(end_process, NULL);
}

shmccl_status profiler_add(struct profiled *profiled)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    pthread_mutex_lock(&profiler.life_lock);
    profiler.should_stop = false;
    bool is_first = profiler.count == 0;
    shmccl_status status =
        is_first ? self_start_thread("shmccl-report", run, NULL, &profiler.thread) : SHMCCL_OK;
    if (status == SHMCCL_OK) {
        pthread_mutex_lock(&profiler.lock);
        if (is_first) {
            job_profile_close();
            profiler.has_left = false;
        }
        profiler.has_failure = false;
        profiler.form = (enum report_form)profiled->team->settings.report;
        profiler.count++;
        LIST_INSERT_HEAD(&profiler.all, profiled, link);
        profiled->is_added = true;
        pthread_mutex_unlock(&profiler.lock);
    }
    pthread_mutex_unlock(&profiler.life_lock);
    return status;
}

void profiler_remove(struct profiled *profiled)
{
    if (!profiled->is_added)
        return;
    pthread_mutex_lock(&profiler.life_lock);
    pthread_mutex_lock(&profiler.lock);
    take_last_look(profiled);
    LIST_REMOVE(profiled, link);
    profiled->is_added = false;
    bool is_last = --profiler.count == 0;
    if (is_last)
        leave_job();
    pthread_mutex_unlock(&profiler.lock);
    if (is_last) {
        profiler.should_stop = true;
        bell_ring(&profiler.bell);
        pthread_join(profiler.thread, NULL);
    }
    pthread_mutex_unlock(&profiler.life_lock);
}

uint64_t profiler_identity(void)
{
    pthread_mutex_lock(&profiler.lock);
    job_profile_merge();
    uint64_t identity = job_profile() ? job_profile()->identity : 0;
    pthread_mutex_unlock(&profiler.lock);
    return identity;
}

shmccl_status profiler_hold(int file, uint64_t offset, uint64_t identity)
{
    pthread_mutex_lock(&profiler.lock);
    shmccl_status status = job_profile_hold(file, offset, identity);
    pthread_mutex_unlock(&profiler.lock);
    return status;
}

/* The launcher's number for a process is the one that its user knows. Else the largest communicator's is. */
static uint64_t name_of(const struct team *team)
{
    struct launch launch;
    int pid = team->control->rank_states[team->rank].pid;
    if (!team->monitor.is_thread_rank && launch_read(&launch) == SHMCCL_OK && launch.size >= team->size &&
        launch.launcher)
        return rank_name_make(SHMCCL_MAX_RANKS + 1, launch.rank, pid);
    return rank_name_make(team->size, team->rank, pid);
}

/* Where ranks are threads, those that init gave the same number are taken for one thread. */
void profiler_enter_rank(const struct team *team)
{
    uint64_t key = hash_word(team->process, team->monitor.is_thread_rank ? team->monitor.first_rank : 0) | 1;
    uint64_t name = name_of(team);
    pthread_mutex_lock(&profiler.lock);
    struct profile_rank *rank = profile_find_rank(job_profile(), key);
    if (rank)
        profile_name_rank(rank, name);
    /* A job that goes on after a failure gets another report. */
    job_profile()->is_printed = false;
    team->control->rank_states[team->rank].status_record.profile_key = key;
    publish_profile(team);
    pthread_mutex_unlock(&profiler.lock);
}
