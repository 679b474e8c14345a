#include "tools/common/launcher/supervisor.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "tools/common/launcher/descendants.h"
#include "tools/common/launcher/relay.h"
#include "tools/common/output.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIGNAL_FRONT_DIED SIGRTMIN
/* Time for the other processes to print their own errors, once a rank has failed or all have finished. */
#define SECONDS_TO_SETTLE 0.5
/* No signal tells a parent that its child has begun to dump its core. */
#define SECONDS_BETWEEN_LOOKS 0.1
/* A rank that has dumped its core has yet to give back its memory and its GPU. */
#define SECONDS_TO_EXIT_AFTER_DUMP 30
#define NO_RANK (-1)

enum stage {
    RUNNING,
    SETTLING, /* until the deadline, when all are asked to end */
    ENDING,   /* until the deadline, when all are killed */
    OVER,
};

struct supervisor {
    const struct job *job;
    pid_t group; /* the ranks' process group */
    pid_t processes[SHMCCL_MAX_RANKS];
    int wait_statuses[SHMCCL_MAX_RANKS];
    enum stage stage;
    double deadline;
    double last_dump_seen;
    int interruption; /* the signal that came from outside and ended the job */

    int culprit;
    int first_to_dump; /* if no other rank had failed or was ending when its dump was seen */
    /* Sets of ranks. */
    uint64_t running;
    uint64_t failed;     /* not because of our signal */
    uint64_t dying;      /* were crashing already when the first failure was seen */
    uint64_t dumping;    /* were seen to dump their cores */
    uint64_t terminated; /* were sent SIGTERM by us */
    uint64_t killed;     /* were still running after the grace period */
};

static void enter(struct supervisor *supervisor, enum stage stage)
{
    supervisor->stage = stage;
    supervisor->deadline = clock_now() + (stage == SETTLING ? SECONDS_TO_SETTLE : supervisor->job->grace);
}

static int poll_output(int stream)
{
    struct pollfd watched = {.fd = stream, .events = POLLOUT};
    poll(&watched, 1, 0);
    return watched.revents;
}

static int rank_of(const struct supervisor *supervisor, pid_t process)
{
    for (int rank = 0; rank < supervisor->job->size; rank++)
        if (supervisor->running & rank_bit(rank) && supervisor->processes[rank] == process)
            return rank;
    return NO_RANK;
}

/* The terminal sends a keyboard signal to the ranks' group itself, and they must not get it twice. */
static void send(const struct supervisor *supervisor, pid_t process, int signal, bool from_keyboard)
{
    if (!from_keyboard || getpgid(process) != supervisor->group)
        kill(process, signal);
}

static void signal_ranks(const struct supervisor *supervisor, int signal, bool from_keyboard)
{
    for (int rank = 0; rank < supervisor->job->size; rank++)
        if (supervisor->running & rank_bit(rank))
            send(supervisor, supervisor->processes[rank], signal, from_keyboard);
}

/* A rank may be a shell, which would not pass the signal on to the program. */
static void signal_all(const struct supervisor *supervisor, int signal, bool from_keyboard)
{
    struct processes all = descendants_list(NULL);
    signal_ranks(supervisor, signal, from_keyboard);
    for (size_t index = 0; index < all.count; index++)
        if (rank_of(supervisor, all.ids[index]) == NO_RANK)
            send(supervisor, all.ids[index], signal, from_keyboard);
    free(all.ids);
}

static uint64_t find_ranks(const struct supervisor *supervisor, bool (*matches)(pid_t process))
{
    uint64_t found = 0;
    for (int rank = 0; rank < supervisor->job->size; rank++)
        if (supervisor->running & rank_bit(rank) && matches(supervisor->processes[rank]))
            found |= rank_bit(rank);
    return found;
}

static void announce_dumps(struct supervisor *supervisor)
{
    uint64_t dumping = find_ranks(supervisor, process_is_dumping_core);
    if (dumping)
        supervisor->last_dump_seen = clock_now();
    for (uint64_t begun = dumping & ~supervisor->dumping; begun; begun &= begun - 1) {
        int rank = __builtin_ctzll(begun);
        if (!supervisor->failed && !supervisor->dumping &&
            find_ranks(supervisor, process_is_dying) == rank_bit(rank))
            supervisor->first_to_dump = rank;
        supervisor->dumping |= rank_bit(rank);
        /* A reader of stderr that has stalled must not hold up the signals and deadlines. */
        if (poll_output(STDERR_FILENO) == POLLOUT)
            output_error("rank %d (pid %d) has crashed, and is dumping its core", rank,
                         (int)supervisor->processes[rank]);
    }
}

/*
 * A rank that crashes can take long to exit, with a core to dump or a GPU to release, and its peers may
 * notice and exit first. So a crash that was under way at the first exit is reported as the cause instead.
 */
static void note_failure(struct supervisor *supervisor, int rank)
{
    announce_dumps(supervisor);
    supervisor->failed |= rank_bit(rank);
    if (supervisor->culprit == NO_RANK) {
        supervisor->culprit = rank;
        supervisor->dying = find_ranks(supervisor, process_is_dying);
        return;
    }
    int wait_status = supervisor->wait_statuses[rank];
    bool outranks = supervisor->dying & rank_bit(rank) && WIFSIGNALED(wait_status) &&
                    WTERMSIG(wait_status) != SIGABRT &&
                    WIFEXITED(supervisor->wait_statuses[supervisor->culprit]);
    if (rank == supervisor->first_to_dump || (outranks && supervisor->first_to_dump == NO_RANK))
        supervisor->culprit = rank;
}

/* SIGKILL would cut a core file short, and the job would end without the crashed rank's status. */
static bool must_wait_for_dump(struct supervisor *supervisor)
{
    announce_dumps(supervisor);
    if (supervisor->dumping & supervisor->running &&
        clock_now() < supervisor->last_dump_seen + SECONDS_TO_EXIT_AFTER_DUMP)
        return true;
    struct processes all = descendants_list(NULL);
    bool dumps = false;
    for (size_t index = 0; index < all.count; index++)
        dumps |= process_is_dumping_core(all.ids[index]);
    free(all.ids);
    return dumps;
}

static void note_exit(struct supervisor *supervisor, pid_t process, int wait_status)
{
    int rank = rank_of(supervisor, process);
    if (rank == NO_RANK)
        return;
    supervisor->running &= ~rank_bit(rank);
    supervisor->wait_statuses[rank] = wait_status;
    if (wait_status != 0 &&
        (!(supervisor->terminated & rank_bit(rank)) || supervisor->dying & rank_bit(rank)))
        note_failure(supervisor, rank);
    /* What a shell started in the background ignores Ctrl-C, and is yet to be asked to end. */
    bool leaves_orphans =
        !supervisor->running && (supervisor->stage == RUNNING || supervisor->interruption == SIGINT);
    if (leaves_orphans || (supervisor->stage == RUNNING && supervisor->failed))
        enter(supervisor, SETTLING);
}

/*
 * Pending SIGCHLDs merge into the earliest, so `first` ended before any other child that is yet to be reaped.
 */
static void reap(struct supervisor *supervisor, pid_t first)
{
    int wait_status;
    if (waitpid(first, &wait_status, WNOHANG) > 0)
        note_exit(supervisor, first, wait_status);
    pid_t process;
    while ((process = waitpid(-1, &wait_status, WNOHANG)) > 0)
        note_exit(supervisor, process, wait_status);
    if (process < 0)
        supervisor->stage = OVER;
}

static void forward_signal(struct supervisor *supervisor, int signal, bool from_keyboard)
{
    if (signal == SIGUSR1 || signal == SIGUSR2) {
        signal_ranks(supervisor, signal, false);
    } else if (from_keyboard && supervisor->interruption) {
        supervisor->stage = OVER;
    } else {
        signal_all(supervisor, signal, from_keyboard);
        supervisor->interruption = signal;
        if (supervisor->running && supervisor->stage != ENDING)
            enter(supervisor, ENDING);
    }
}

static void handle_deadline(struct supervisor *supervisor)
{
    if (supervisor->stage == ENDING && !supervisor->interruption && must_wait_for_dump(supervisor)) {
        supervisor->deadline = clock_now() + SECONDS_BETWEEN_LOOKS;
        return;
    }
    if (supervisor->stage == ENDING) {
        supervisor->killed = supervisor->running;
        supervisor->stage = OVER;
        return;
    }
    supervisor->terminated = supervisor->running;
    signal_all(supervisor, SIGTERM, false);
    signal_all(supervisor, SIGCONT, false);
    enter(supervisor, ENDING);
}

static void watch(struct supervisor *supervisor, const sigset_t *signals)
{
    while (supervisor->stage != OVER) {
        double left =
            supervisor->stage == RUNNING ? SECONDS_BETWEEN_LOOKS : supervisor->deadline - clock_now();
        if (left <= 0) {
            handle_deadline(supervisor);
            continue;
        }
        struct timespec timeout = clock_timespec(left < SECONDS_BETWEEN_LOOKS ? left : SECONDS_BETWEEN_LOOKS);
        siginfo_t received;
        int signal = sigtimedwait(signals, &received, &timeout);
        if (signal < 0)
            announce_dumps(supervisor);
        else if (signal == SIGCHLD)
            reap(supervisor, received.si_pid);
        else if (signal == SIGNAL_FRONT_DIED)
            supervisor->stage = OVER;
        else if (signal == SIGNAL_MESSAGE)
            forward_signal(supervisor, abs(received.si_value.sival_int), received.si_value.sival_int < 0);
        else if (!signal_is_from_keyboard(&received)) /* else the front has it too */
            forward_signal(supervisor, signal, false);
    }
}

/* Ranks can die of a signal to their whole group before the front has forwarded it. */
static void catch_up_with_front(struct supervisor *supervisor, pid_t front, const sigset_t *signals)
{
    kill(front, SIGNAL_MESSAGE);
    siginfo_t received;
    for (int signal; (signal = sigwaitinfo(signals, &received)) != SIGNAL_FRONT_DIED;) {
        if (signal != SIGNAL_MESSAGE)
            continue;
        if (received.si_value.sival_int == 0)
            return;
        if (!supervisor->interruption)
            supervisor->interruption = abs(received.si_value.sival_int);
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

/* Prints how the job ended, with the root cause last, where it is easiest to see. Returns the exit status. */
static int report(const struct supervisor *supervisor)
{
    if (supervisor->killed)
        output_error("%s did not end within %g s, and had to be killed",
                     phrase_ranks(supervisor->killed).text, supervisor->job->grace);
    if (supervisor->culprit == NO_RANK)
        return supervisor->running ? EXIT_SIGNALLED + supervisor->interruption : EXIT_SUCCESS;

    int wait_status = supervisor->wait_statuses[supervisor->culprit];
    int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    char buffer[ERROR_TEXT_BYTES];
    struct text message = text_over(buffer, sizeof buffer);
    text_add(&message, "rank %d (pid %d) %s", supervisor->culprit,
             (int)supervisor->processes[supervisor->culprit], describe_end(wait_status).text);
    if (supervisor->failed != rank_bit(supervisor->culprit))
        text_add(&message, "; then %s failed too",
                 phrase_ranks(supervisor->failed & ~rank_bit(supervisor->culprit)).text);
    if (supervisor->terminated & ~supervisor->failed)
        text_add(&message, "; ended %s", phrase_ranks(supervisor->terminated & ~supervisor->failed).text);
    /* Like a shell, say nothing of the user's own signal, or of a reader such as `head` that has had enough.
     */
    bool reader_has_left = (poll_output(STDOUT_FILENO) | poll_output(STDERR_FILENO)) & (POLLERR | POLLHUP);
    if (signal == 0 || (signal != supervisor->interruption && (signal != SIGPIPE || !reader_has_left)))
        output_error("%s", buffer);
    return signal ? EXIT_SIGNALLED + signal : WEXITSTATUS(wait_status);
}

/* Returns 0, or the exit status of a failure that it has reported. */
static int start_ranks(struct supervisor *supervisor, struct relay *relay)
{
    for (int rank = 0; rank < supervisor->job->size; rank++) {
        int output[2] = {STDOUT_FILENO, STDERR_FILENO};
        if (relay && relay_add_rank(relay, output) != SHMCCL_OK)
            return output_error("%s", shmccl_last_error());
        int status = job_start_rank(supervisor->job, rank, output, &supervisor->processes[rank]);
        if (status != 0)
            return status;
        supervisor->running |= rank_bit(rank);
        if (relay) {
            close(output[0]);
            close(output[1]);
        }
    }
    if (relay && relay_start(relay) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    return 0;
}

int supervisor_run(const struct job *job, pid_t front, sigset_t signals)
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
    /* Without SA_NOCLDSTOP, a stopped rank's SIGCHLD would be taken for that of the first rank to exit. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);

    static struct relay relay;
    struct supervisor supervisor = {
        .job = job, .group = getpgrp(), .culprit = NO_RANK, .first_to_dump = NO_RANK};
    int status = start_ranks(&supervisor, job->tags_output ? &relay : NULL);
    setpgid(0, 0);
    if (status == 0)
        watch(&supervisor, &signals);
    signal_ranks(&supervisor, SIGKILL, false);
    descendants_kill(NULL);
    if (status != 0 || getppid() != front)
        return status;
    catch_up_with_front(&supervisor, front, &signals);

    /* All ranks are gone, so a signal may now interrupt the wait for a stalled reader of the output. */
    if (job->tags_output) {
        sigprocmask(SIG_UNBLOCK, &signals, NULL);
        if (getppid() == front && relay_finish(&relay) != SHMCCL_OK)
            status = output_error("%s", shmccl_last_error());
    }
    int job_status = report(&supervisor);
    return job_status != 0 ? job_status : status;
}
