#include "base/clock.h"
#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/common/launcher/descendants.h"
#include "tools/common/launcher/launcher.h"
#include "tools/common/launcher/relay.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIGNAL_FRONT_DIED SIGRTMIN
/* Time for the others to print their own last words, once a rank has failed or all have finished. */
#define SECONDS_TO_SETTLE 0.5
#define NOBODY (-1)

enum stage {
    RUNNING,
    SETTLING, /* until the deadline, when all are asked to end */
    ENDING,   /* until the deadline, when all are killed */
    OVER,
};

struct keeper {
    const struct job *job;
    pid_t group; /* the ranks' */
    pid_t processes[SHMCCL_MAX_RANKS];
    int wait_statuses[SHMCCL_MAX_RANKS];
    enum stage stage;
    double deadline;
    int interruption; /* the signal that came from outside and ended the job */

    int culprit;
    /* Sets of ranks. */
    uint64_t running;
    uint64_t failed;   /* by themselves */
    uint64_t dying;    /* already when the first failure was seen */
    uint64_t told;     /* to end, by us */
    uint64_t stubborn; /* still running after the grace */
};

static void enter(struct keeper *keeper, enum stage stage)
{
    keeper->stage = stage;
    keeper->deadline = clock_now() + (stage == SETTLING ? SECONDS_TO_SETTLE : keeper->job->grace);
}

static int rank_of(const struct keeper *keeper, pid_t process)
{
    for (int rank = 0; rank < keeper->job->size; rank++)
        if (keeper->running & rank_bit(rank) && keeper->processes[rank] == process)
            return rank;
    return NOBODY;
}

/* The terminal has signalled the ranks' group itself, and twice would mean more than once. */
static void send(const struct keeper *keeper, pid_t process, int signal, bool from_keyboard)
{
    if (!from_keyboard || getpgid(process) != keeper->group)
        kill(process, signal);
}

static void signal_ranks(const struct keeper *keeper, int signal, bool from_keyboard)
{
    for (int rank = 0; rank < keeper->job->size; rank++)
        if (keeper->running & rank_bit(rank))
            send(keeper, keeper->processes[rank], signal, from_keyboard);
}

/* A rank may be a shell, which would not pass the signal on to the program. */
static void signal_all(const struct keeper *keeper, int signal, bool from_keyboard)
{
    struct processes all = descendants_list(NULL);
    signal_ranks(keeper, signal, from_keyboard);
    for (size_t index = 0; index < all.count; index++)
        if (rank_of(keeper, all.ids[index]) == NOBODY)
            send(keeper, all.ids[index], signal, from_keyboard);
    free(all.ids);
}

/*
 * A rank that crashes can take long to go, with a core to dump or a GPU to release, and its peers may notice
 * and exit first. So a crash that was under way then takes the blame from an exit status.
 */
static void note_failure(struct keeper *keeper, int rank)
{
    keeper->failed |= rank_bit(rank);
    if (keeper->culprit == NOBODY) {
        keeper->culprit = rank;
        for (int other = 0; other < keeper->job->size; other++)
            if (keeper->running & rank_bit(other) && process_is_dying(keeper->processes[other]))
                keeper->dying |= rank_bit(other);
        return;
    }
    int wait_status = keeper->wait_statuses[rank];
    if (keeper->dying & rank_bit(rank) && WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGABRT &&
        WIFEXITED(keeper->wait_statuses[keeper->culprit]))
        keeper->culprit = rank;
}

static void note_exit(struct keeper *keeper, pid_t process, int wait_status)
{
    int rank = rank_of(keeper, process);
    if (rank == NOBODY)
        return;
    keeper->running &= ~rank_bit(rank);
    keeper->wait_statuses[rank] = wait_status;
    if (wait_status != 0 && (!(keeper->told & rank_bit(rank)) || keeper->dying & rank_bit(rank)))
        note_failure(keeper, rank);
    /* What a shell started in the background ignores Ctrl-C, and is yet to be asked to end. */
    bool leaves_orphans = !keeper->running && (keeper->stage == RUNNING || keeper->interruption == SIGINT);
    if (leaves_orphans || (keeper->stage == RUNNING && keeper->failed))
        enter(keeper, SETTLING);
}

/* SIGCHLDs merge into the first, so `first` ended before any other that waits to be reaped. */
static void reap(struct keeper *keeper, pid_t first)
{
    int wait_status;
    if (waitpid(first, &wait_status, WNOHANG) > 0)
        note_exit(keeper, first, wait_status);
    pid_t process;
    while ((process = waitpid(-1, &wait_status, WNOHANG)) > 0)
        note_exit(keeper, process, wait_status);
    if (process < 0)
        keeper->stage = OVER;
}

static void pass_on(struct keeper *keeper, int signal, bool from_keyboard)
{
    if (signal == SIGUSR1 || signal == SIGUSR2) {
        signal_ranks(keeper, signal, false);
    } else if (from_keyboard && keeper->interruption) {
        keeper->stage = OVER;
    } else {
        signal_all(keeper, signal, from_keyboard);
        keeper->interruption = signal;
        if (keeper->running && keeper->stage != ENDING)
            enter(keeper, ENDING);
    }
}

static void pass_deadline(struct keeper *keeper)
{
    if (keeper->stage == ENDING) {
        keeper->stubborn = keeper->running;
        keeper->stage = OVER;
        return;
    }
    keeper->told = keeper->running;
    signal_all(keeper, SIGTERM, false);
    signal_all(keeper, SIGCONT, false);
    enter(keeper, ENDING);
}

static void watch(struct keeper *keeper, const sigset_t *signals)
{
    while (keeper->stage != OVER) {
        double left = keeper->deadline - clock_now();
        if (keeper->stage != RUNNING && left <= 0) {
            pass_deadline(keeper);
            continue;
        }
        struct timespec patience = clock_timespec(left);
        siginfo_t received;
        int signal = sigtimedwait(signals, &received, keeper->stage == RUNNING ? NULL : &patience);
        if (signal == SIGCHLD)
            reap(keeper, received.si_pid);
        else if (signal == SIGNAL_FRONT_DIED)
            keeper->stage = OVER;
        else if (signal == SIGNAL_MESSAGE)
            pass_on(keeper, abs(received.si_value.sival_int), received.si_value.sival_int < 0);
        else if (signal > 0 && !signal_is_from_keyboard(&received)) /* else the front has it too */
            pass_on(keeper, signal, false);
    }
}

/* Ranks can die of a signal to their whole group before the front has told of it. */
static void catch_up_with_front(struct keeper *keeper, pid_t front, const sigset_t *signals)
{
    kill(front, SIGNAL_MESSAGE);
    siginfo_t received;
    for (int signal; (signal = sigwaitinfo(signals, &received)) != SIGNAL_FRONT_DIED;) {
        if (signal != SIGNAL_MESSAGE)
            continue;
        if (received.si_value.sival_int == 0)
            return;
        if (!keeper->interruption)
            keeper->interruption = abs(received.si_value.sival_int);
    }
}

static struct phrase describe_end(int wait_status)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    if (WIFEXITED(wait_status))
        text_add(&text, "exited with status %d", WEXITSTATUS(wait_status));
    else
        text_add(&text, "was killed by signal %d (%s%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)), WCOREDUMP(wait_status) ? ", core dumped" : "");
    return phrase;
}

/* The first cause comes last, where it is seen. Returns the exit status. */
static int report(const struct keeper *keeper)
{
    if (keeper->stubborn)
        output_error("%s did not end within %g s, and had to be killed", phrase_ranks(keeper->stubborn).text,
                     keeper->job->grace);
    if (keeper->culprit == NOBODY)
        return keeper->running ? EXIT_SIGNALLED + keeper->interruption : EXIT_SUCCESS;

    int wait_status = keeper->wait_statuses[keeper->culprit];
    int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    char buffer[ERROR_TEXT_BYTES];
    struct text message = text_over(buffer, sizeof buffer);
    text_add(&message, "rank %d (pid %d) %s", keeper->culprit, (int)keeper->processes[keeper->culprit],
             describe_end(wait_status).text);
    if (keeper->failed != rank_bit(keeper->culprit))
        text_add(&message, "; then %s failed too",
                 phrase_ranks(keeper->failed & ~rank_bit(keeper->culprit)).text);
    if (keeper->told & ~keeper->failed)
        text_add(&message, "; ended %s", phrase_ranks(keeper->told & ~keeper->failed).text);
    /* Like a shell, say nothing of the user's own signal, or of a reader that has had enough. */
    if (signal == 0 || (signal != keeper->interruption && signal != SIGPIPE))
        output_error("%s", buffer);
    return signal ? EXIT_SIGNALLED + signal : WEXITSTATUS(wait_status);
}

/* Returns 0, or the exit status of a failure that it has reported. */
static int start_ranks(struct keeper *keeper, struct relay *relay)
{
    for (int rank = 0; rank < keeper->job->size; rank++) {
        int output[2] = {STDOUT_FILENO, STDERR_FILENO};
        if (relay && relay_add_rank(relay, output) != SHMCCL_OK)
            return output_error("%s", shmccl_last_error());
        int status = job_start_rank(keeper->job, rank, output, &keeper->processes[rank]);
        if (status != 0)
            return status;
        keeper->running |= rank_bit(rank);
        if (relay) {
            close(output[0]);
            close(output[1]);
        }
    }
    if (relay && relay_start(relay) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    return 0;
}

int launcher_keeper(const struct job *job, pid_t front, sigset_t signals)
{
    sigaddset(&signals, SIGNAL_FRONT_DIED);
    sigset_t blocked = signals;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTOU);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGNAL_FRONT_DIED);
    if (getppid() != front)
        return EXIT_FAILURE;
    /* A rank that was stopped has not ended, so it must not pass for the first that did. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);

    static struct relay relay;
    struct keeper keeper = {.job = job, .group = getpgrp(), .culprit = NOBODY};
    int status = start_ranks(&keeper, job->tags_output ? &relay : NULL);
    setpgid(0, 0);
    if (status == 0)
        watch(&keeper, &signals);
    signal_ranks(&keeper, SIGKILL, false);
    descendants_kill(NULL);
    if (status != 0 || getppid() != front)
        return status;
    catch_up_with_front(&keeper, front, &signals);

    /* Nothing is left to guard, so a signal may now cut short the wait for a reader that has stalled. */
    if (job->tags_output) {
        sigprocmask(SIG_UNBLOCK, &signals, NULL);
        if (getppid() == front && relay_finish(&relay) != SHMCCL_OK)
            status = output_error("%s", shmccl_last_error());
    }
    int job_status = report(&keeper);
    return job_status != 0 ? job_status : status;
}
