#include "support/ranks.h"

#include "base/clock.h"
#include "support/device.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_SECONDS 120
#define GRACE_SECONDS 0.3 /* after a failed check, for the other ranks to say what they saw */
#define SHOWN_LOG_BYTES 4000

/* In memory that the test shares with its ranks. */
struct run {
    struct team team;
    rank_function *body;
    const void *argument;
    char job[64];
    pthread_barrier_t barrier;
    struct check_failures failures;
};

static struct run *run;

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        cr_assert_fail("cannot map %zu bytes", bytes);
    return memory;
}

/* ---- Inside a rank ---- */

void ranks_barrier(void)
{
    pthread_barrier_wait(&run->barrier);
}

static shmccl_config *config_from(const char *settings)
{
    shmccl_config *config = NULL;
    CHECK_OK(shmccl_config_create(&config));
    char name[32], value[64];
    for (int used = 0; settings && settings[strspn(settings, " ")]; settings += used) {
        CHECK(sscanf(settings, " %31[^= ]=%63s%n", name, value, &used) == 2, "\"%s\" is not name=value",
              settings);
        CHECK_OK(shmccl_config_set(config, name, value));
    }
    return config;
}

static void *run_rank(void *index)
{
    const struct team *team = &run->team;
    int own_index = (int)(intptr_t)index;
    check_set_rank(own_index);
    shmccl_config *config = config_from(team->settings);
    struct rank rank = {own_index, team->size, run->argument, run->job, config, .stream = SHMCCL_HOST};
    if (team->before)
        team->before(&rank);
    if (team->on_gpu) {
        int gpus = device_count();
        CHECK(gpus > 0, "there is no GPU");
        int position = rank.index % (team->gpu_limit && team->gpu_limit < gpus ? team->gpu_limit : gpus);
        rank.device = device_open(device_by_uuid_order(position));
        rank.stream = rank.device->stream;
    }
    /*
     * A real driver takes seconds for each context, one at a time. Keep that out of the library's timeouts.
     */
    if (team->on_gpu && !team->before)
        ranks_barrier();
    if (!team->without_comm)
        CHECK_OK(shmccl_comm_init(rank.job, rank.index, rank.size, config, &rank.comm));
    if (!team->without_comm && rank.device)
        CHECK_OK(shmccl_comm_attach_device(rank.comm, rank.device->ordinal));
    if (team->timeout > 0) {
        CHECK_OK(shmccl_comm_set_timeout(rank.comm, team->timeout));
        ranks_barrier();
    }
    run->body(&rank);
    shmccl_comm_destroy(rank.comm);
    if (rank.device)
        device_close(rank.device);
    shmccl_config_destroy(config);
    return NULL;
}

static void run_ranks_as_threads(void)
{
    pthread_t threads[SHMCCL_MAX_RANKS];
    const int size = run->team.size;
    for (intptr_t index = 0; index < size; index++)
        CHECK(pthread_create(&threads[index], NULL, run_rank, (void *)index) == 0, "cannot start a thread");
    for (int index = 0; index < size; index++)
        pthread_join(threads[index], NULL);
}

/* ---- Inside the test ---- */

static pid_t start_process(intptr_t index, int log)
{
    fflush(NULL);
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(log, STDERR_FILENO);
    if (run->team.as_threads)
        run_ranks_as_threads();
    else
        run_rank((void *)index);
    exit(EXIT_SUCCESS);
}

static void wait_for(pid_t *pids, int count, struct outcome *outcome)
{
    const char *given = getenv("TEST_TEAM_SECONDS");
    double usual = given ? strtod(given, NULL) : DEFAULT_SECONDS;
    double deadline = clock_now() + (run->team.seconds > 0 ? run->team.seconds : usual);
    for (int running = count; running > 0; clock_sleep(0.001)) {
        if (run->failures.has_any && !outcome->check_failed)
            deadline = clock_now() + GRACE_SECONDS;
        outcome->check_failed = run->failures.has_any;
        bool is_late = clock_now() > deadline;
        outcome->timed_out = is_late && !outcome->check_failed;
        for (int index = 0; index < count; index++) {
            if (pids[index] && is_late)
                kill(pids[index], SIGKILL);
            if (pids[index] && waitpid(pids[index], &outcome->statuses[index], WNOHANG) == pids[index]) {
                pids[index] = 0;
                running--;
            }
        }
    }
    outcome->check_failed = run->failures.has_any;
}

static void write_report(struct outcome *outcome)
{
    const struct team *team = &run->team;
    FILE *report = fmemopen(outcome->report, sizeof outcome->report - 1, "w");
    fprintf(report, "%d %s on the %s with \"%s\"%s\n", team->size, team->as_threads ? "threads" : "processes",
            team->on_gpu ? "GPU" : "host", team->settings ? team->settings : "",
            outcome->timed_out ? " did not finish in time" : "");
    outcome->passed = true;
    for (int index = 0; index < team->size; index++) {
        int status = outcome->statuses[index] = outcome->statuses[team->as_threads ? 0 : index];
        outcome->passed &= status == 0;
        if (run->failures.messages[index][0])
            fprintf(report, "rank %d: %s\n", index, run->failures.messages[index]);
        else if (WIFSIGNALED(status))
            fprintf(report, "rank %d: %s\n", index, strsignal(WTERMSIG(status)));
        else if (status != 0)
            fprintf(report, "rank %d: exit status %d\n", index, WEXITSTATUS(status));
    }
    fclose(report);
}

static char *read_log(int log)
{
    struct stat file = {0};
    fstat(log, &file);
    char *text = calloc((size_t)file.st_size + 1, 1);
    if (!text || pread(log, text, (size_t)file.st_size, 0) < 0)
        cr_assert_fail("cannot read what the ranks wrote");
    return text;
}

static void prepare_run(struct team team, rank_function *body, const void *argument)
{
    run = shared_memory(sizeof *run);
    check_report_to(&run->failures);
    run->team = team;
    run->body = body;
    run->argument = argument;
    snprintf(run->job, sizeof run->job, "test-%d-%.0f", getpid(), clock_now() * 1e6);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&run->barrier, &attributes, (unsigned)team.size);
}

const struct outcome *ranks_try(struct team team, rank_function *body, const void *argument)
{
    static struct outcome outcome;
    free(outcome.log);
    outcome = (struct outcome){0};
    cr_assert(team.size >= 1 && team.size <= SHMCCL_MAX_RANKS, "a team cannot have %d ranks", team.size);
    prepare_run(team, body, argument);
    int log = memfd_create("log", MFD_CLOEXEC);
    cr_assert(log >= 0 && fcntl(log, F_SETFL, O_APPEND) == 0, "cannot make a file for the log");

    pid_t pids[SHMCCL_MAX_RANKS];
    int process_count = team.as_threads ? 1 : team.size;
    for (int index = 0; index < process_count; index++) {
        pids[index] = start_process(index, log);
        if (pids[index] < 0)
            cr_assert_fail("cannot start rank %d", index);
    }
    wait_for(pids, process_count, &outcome);
    write_report(&outcome);
    outcome.log = read_log(log);
    close(log);
    munmap(run, sizeof *run);
    return &outcome;
}

const struct outcome *ranks_run(struct team team, rank_function *body, const void *argument)
{
    const struct outcome *outcome = ranks_try(team, body, argument);
    size_t length = strlen(outcome->log);
    cr_assert(outcome->passed, "%s%s", outcome->report,
              outcome->log + (length > SHOWN_LOG_BYTES ? length - SHOWN_LOG_BYTES : 0));
    return outcome;
}

int count_in(const char *log, const char *words)
{
    int count = 0;
    for (; (log = strstr(log, words)); log++)
        count++;
    return count;
}
