#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "support/gvisor.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* Outlasts the test's timeout, so the test fails unless it is ended. */
#define LINGER "sleep 100"
/* Says "ready RANK" only once it runs, so that no signal can come while the shell is still starting it. */
#define READY_AND_LINGER "sh -c \"echo ready $RANK; exec " LINGER "\""

TestSuite(run, .timeout = 120);

static struct shell *start_two_ranks(const char *command)
{
    struct shell *shell = shell_start(command);
    shell_await(shell, "ready 0");
    shell_await(shell, "ready 1");
    return shell;
}

static int occurrences(const char *text, const char *word)
{
    int count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

Test(run, ranks_get_the_variables_of_torchrun)
{
    shell_expect("RANK=7 WORLD_SIZE=9 shmccl run -n 2 sh -c 'echo $RANK $WORLD_SIZE $LOCAL_RANK "
                 "$LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR $TORCHELASTIC_USE_AGENT_STORE' | sort",
                 0, "0 2 0 2 0 127.0.0.1 False\n1 2 1 2 0 127.0.0.1 False\n");
    shell_expect("shmccl run -n 3 printenv MASTER_PORT | uniq | grep -c '^[1-9][0-9]*$'", 0, "1\n");
    shell_expect("OMP_NUM_THREADS=5 shmccl run -n 2 printenv OMP_NUM_THREADS", 0, "5\n5\n");
}

/* As under gVisor: /sys describes no CPU, and hwloc's x86 back end finds itself on one CPU every time. */
Test(run, starts_quietly_where_the_cpus_cannot_be_examined)
{
    if (shell_run("unshare -rm mount -t tmpfs none /sys/devices/system")->status != 0)
        cr_skip_test("no namespace for a /sys of its own");
    gvisor_ignore_affinity();
    const struct shell *shell = shell_expect("unshare -rm sh -c 'mount -t tmpfs none /sys/devices/system && "
                                             "shmccl topo >/dev/null && shmccl run -n 2 echo started'",
                                             0, "started\nstarted\n");
    cr_expect_str_empty(shell->err, "%s", shell->err);
}

Test(run, options_after_the_program_are_the_programs)
{
    shell_expect("shmccl run -n 1 printf '<%s>' -n 3 --help 'a b' ''", 0, "<-n><3><--help><a b><>");
}

Test(run, only_rank_0_reads_the_input)
{
    shell_expect("echo hello | shmccl run -n 3 --tag cat", 0, "[0] hello\n");
    struct shell *shell = shell_start("exec shmccl run -n 2 --tag head -n 1");
    shell_type(shell, "typed\n");
    cr_assert_str_eq(shell_finish(shell)->out, "[0] typed\n");
}

Test(run, standard_streams_may_be_closed)
{
    shell_expect_error("shmccl run -n 2 --tag sh -c 'cat; echo out; echo err >&2' <&- >&-", 0, "[1] err\n");
    shell_expect_error("shmccl run -n 1 sh -c 'echo $(readlink /proc/$$/fd/[01]) >&2' <&- >&-", 0,
                       "/dev/null /dev/null\n");
}

Test(run, the_grace_may_be_centuries)
{
    shell_expect_error("shmccl run -n 2 --grace 100000days sh -c '[ $RANK = 0 ] && exit 3; exec " LINGER "'",
                       3, "exited with status 3; ended rank 1");
}

Test(run, without_gpus_there_is_one_rank)
{
    const struct shell *shell =
        shell_expect("CUDA_VISIBLE_DEVICES= shmccl run printenv WORLD_SIZE", 0, "1\n");
    cr_assert_str_eq(shell->err, "shmccl: found no GPU, so there is one rank; -n asks for more\n");
}

Test(run, there_can_be_more_ranks_than_cores)
{
    shell_expect("shmccl run -n 64 --tag printenv RANK | sort -u | wc -l", 0, "64\n");
}

Test(run, ranks_are_bound_to_separate_cpus_unless_asked_not_to)
{
    cpu_set_t allowed;
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (CPU_COUNT(&allowed) < 2)
        cr_skip_test("needs two CPUs");
    shell_expect("shmccl run -n 2 grep Cpus_allowed: /proc/self/status | uniq | wc -l", 0, "2\n");
    shell_expect("shmccl run -n 2 --no-bind grep Cpus_allowed: /proc/self/status | uniq", 0,
                 shell_run("grep Cpus_allowed: /proc/self/status")->out);
}

Test(run, tagged_lines_stay_whole)
{
    shell_expect(
        "shmccl run -n 4 --tag sh -c 'for i in $(seq 200); do printf a; printf b$RANK; echo c; done' | "
        "sort | uniq -c | tr -s ' '",
        0, " 200 [0] ab0c\n 200 [1] ab1c\n 200 [2] ab2c\n 200 [3] ab3c\n");
    shell_expect(
        "shmccl run -n 2 --tag sh -c 'head -c 300000 /dev/zero | tr \"\\0\" $RANK' | tr -s 01 | sort", 0,
        "[0] 0\n[1] 1\n");
    shell_expect("shmccl run -n 1 --tag sh -c 'head -c 3000000 /dev/zero' | tr -cd '\\0' | wc -c", 0,
                 "3000000\n");
    const struct shell *both =
        shell_expect("shmccl run -n 1 --tag sh -c 'echo; printf err >&2'", 0, "[0] \n");
    cr_assert_str_eq(both->err, "[0] err\n");
}

Test(run, a_tagged_progress_bar_is_shown_as_it_is_drawn)
{
    struct shell *shell = shell_start("exec shmccl run -n 1 --tag sh -c 'printf \"one\\r\"; read x; "
                                      "printf \"two\\rthree\"; read x; printf \" done\\r\"; read x; echo'");
    const char *const stages[] = {"[0] one\r", "[0] three", " done\r"};
    for (size_t stage = 0; stage < LENGTH_OF(stages); stage++) {
        shell_await(shell, stages[stage]);
        shell_type(shell, "\n");
    }
    cr_assert_str_eq(shell_finish(shell)->out, "[0] one\r[0] two\r[0] three done\r\n");
}

Test(run, a_line_that_comes_amid_a_progress_bar_is_not_mixed_with_it)
{
    struct shell *shell = shell_start("exec shmccl run -n 1 --tag sh -c 'printf \"\\rbar\" >&2; read x; "
                                      "echo line; read x; echo \" done\" >&2' 2>&1");
    shell_await(shell, "bar");
    shell_type(shell, "\n");
    shell_await(shell, "line");
    shell_type(shell, "\n");
    cr_assert_str_eq(shell_finish(shell)->out, "[0] \r[0] bar\n[0] line\n[0] bar done\n");
}

Test(run, a_rank_that_dies_of_a_pipe_of_its_own_is_named)
{
    shell_expect_error("shmccl run -n 2 sh -c '[ $RANK = 1 ] && kill -PIPE $$; exec " LINGER "'",
                       128 + SIGPIPE, "was killed by signal 13 (Broken pipe); ended rank 0");
    cr_assert_str_empty(shell_expect("shmccl run -n 1 yes | head -n 1", 0, "y\n")->err);
}

Test(run, a_lack_of_descriptors_is_named_whichever_call_meets_it)
{
    for (int files = 20; files < 24; files++)
        shell_expect_error(phrase_format("ulimit -n %d; shmccl run -n 64 --tag true || exit 1", files).text,
                           1, "Too many open files");
}

Test(run, the_job_ends_when_its_output_has_nowhere_to_go)
{
    cr_assert_str_empty(shell_expect("shmccl run -n 1 --tag yes | head -n 1", 0, "[0] y\n")->err);
    shell_expect_error("shmccl run -n 1 --tag echo >/dev/full", 1,
                       "cannot write the ranks' output: No space");
}

Test(run, a_program_that_cannot_be_started_is_reported_once)
{
    cr_assert_str_eq(shell_expect("shmccl run -n 4 no-such-program", 127, "")->err,
                     "shmccl: cannot start no-such-program: No such file or directory\n");
    shell_expect_error("shmccl run -n 2 --tag ./CMakeLists.txt", 126, "./CMakeLists.txt: Permission denied");
    shell_expect_error("cd \"${PATH%%:*}\"; PATH=/bin ./shmccl run -n 2 print_launch", 127,
                       "say ./print_launch");
}

Test(run, a_failure_ends_the_rest_and_gives_the_status)
{
    const struct shell *shell =
        shell_expect("shmccl run -n 3 sh -c '[ $RANK = 1 ] && exit 7; " LINGER "; true'", 7, "");
    cr_assert(strstr(shell->err, "shmccl: rank 1 (pid "), "%s", shell->err);
    cr_assert(strstr(shell->err, ") exited with status 7; ended ranks 0 and 2\n"), "%s", shell->err);
    shell_expect_error("shmccl run -n 2 sh -c '[ $RANK = 0 ] && kill -KILL $$; exec " LINGER "'", 137,
                       "was killed by signal 9 (Killed); ended rank 1");
}

/*
 * Rank 1 ends first, and rank 0 only when it sees that. The supervisor, which takes a group of its own once
 * it has started them, is stopped until both can be reaped.
 */
#define BOTH_END(first, second)                                                                      \
    "shmccl run -n 2 sh -c '"                                                                        \
    "dead() { until [ $(pgrep -c -r Z -P $PPID) = $1 ]; do :; done; }; "                             \
    "if [ $RANK = 1 ]; then while [ $(ps -o pgid= $PPID) != $PPID ]; do :; done; kill -STOP $PPID; " \
    "(dead 2; kill -CONT $PPID) & " first "; fi; dead 1; " second "'"

Test(run, the_first_failure_is_the_cause)
{
    shell_expect_error(BOTH_END("exit 7", "exit 1"), 7, "exited with status 7; then rank 0 failed too");
}

Test(run, a_crash_that_was_under_way_outranks_an_exit_status)
{
    shell_expect_error(BOTH_END("exit 1", "kill -KILL $$"), 137, "(Killed); then rank 1 failed too");
}

/* Rank 0 seems to dump its core, and outlasts SIGTERM as such a process does. Rank 1 fails meanwhile. */
Test(run, a_rank_that_dumps_its_core_is_named_at_once_and_may_finish)
{
    if (shell_run("unshare -rm sh -c 'mount --bind /dev/null /proc/$$/status'")->status != 0)
        cr_skip_test("no namespace for a /proc of its own");
    struct shell *shell = shell_start(
        "cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && printf 'CoreDumping:\\t1\\n' >status && mkfifo go && "
        "unshare -rm shmccl run -n 2 --grace 0 sh -c 'if [ $RANK = 1 ]; then read x <go; exit 1; fi; "
        "trap \"echo asked\" TERM; mount --bind status /proc/$$/status; read x; echo >go; "
        "until read x; do :; done; umount /proc/$$/status; sleep 0.3; ulimit -c 0; kill -ABRT $$' 2>&1");
    shell_await(shell, "has crashed, and is dumping its core");
    shell_type(shell, "\n");
    shell_await(shell, "asked");
    shell_type(shell, "\n");
    cr_expect_eq(shell_finish(shell)->status, 128 + SIGABRT, "%s", shell->out);
    cr_expect(strstr(shell->out, "); then rank 1 failed too"), "%s", shell->out);
}

Test(run, a_rank_that_ignores_the_request_is_killed_after_the_grace)
{
    shell_expect_error("trap '' TERM; shmccl run -n 2 --grace 100ms sh -c '[ $RANK = 0 ] && exit 3; " LINGER
                       "'",
                       3, "rank 1 did not end within 0.1 s, and had to be killed");
}

Test(run, a_rank_may_finish_long_before_the_others)
{
    shell_expect("shmccl run -n 2 --grace 0 sh -c '[ $RANK = 0 ] || sleep 1; echo $RANK'", 0, "0\n1\n");
}

Test(run, what_the_ranks_leave_running_is_ended)
{
    shell_expect("shmccl run -n 2 sh -c 'setsid " LINGER " &'", 0, "");
}

Test(run, signals_are_passed_on)
{
    struct shell *shell = start_two_ranks(
        "exec shmccl run -n 2 sh -c 'trap \"echo user $RANK\" USR1; trap \"echo saved; exit 0\" TERM; "
        "echo ready $RANK; while :; do sleep 0.05; done'");
    kill(shell->process, SIGUSR1);
    shell_await(shell, "user 0");
    shell_await(shell, "user 1");
    kill(shell->process, SIGTERM);
    cr_assert_eq(shell_finish(shell)->status, 0);
    cr_assert_eq(occurrences(shell->out, "saved"), 2);
}

Test(run, a_signal_reaches_a_program_behind_a_shell_and_spares_other_jobs)
{
    const char *command = "exec shmccl run -n 2 --grace 100 sh -c '" READY_AND_LINGER "; true'";
    struct shell *one = start_two_ranks(command);
    struct shell *other = start_two_ranks(command);
    kill(one->process, SIGTERM);
    cr_assert_eq(shell_finish(one)->status, 128 + SIGTERM);
    kill(other->process, SIGHUP);
    cr_assert_eq(shell_finish(other)->status, 128 + SIGHUP);
    cr_assert_str_empty(other->err);
}

Test(run, a_signal_that_was_ignored_stays_ignored)
{
    struct shell *shell =
        start_two_ranks("trap '' HUP; exec shmccl run -n 2 --grace 0 sh -c 'trap \"echo user; exit 0\" USR1; "
                        "echo ready $RANK; while :; do sleep 0.05; done'");
    /* Signals are forwarded in order, and without a grace the first would kill the ranks. */
    kill(shell->process, SIGHUP);
    kill(shell->process, SIGUSR1);
    cr_assert_eq(shell_finish(shell)->status, 0);
    cr_assert_eq(occurrences(shell->out, "user"), 2);
}

Test(run, control_c_ends_the_job_and_the_launcher_dies_of_it)
{
    struct shell *shell =
        start_two_ranks("exec shmccl run -n 2 --grace 100 sh -c '" LINGER " & exec " READY_AND_LINGER "'");
    shell_type(shell, "\003");
    cr_assert_eq(shell_finish(shell)->status, -SIGINT);
    cr_assert_str_empty(shell->err);
}

/*
 * The launcher is stopped, so that it sees the Ctrl-C only after the ranks have died of it. The command
 * ignores SIGHUP, which Linux sends to an orphaned process group that has a stopped member.
 */
static void expect_quiet_end_after_late_control_c(const char *command)
{
    struct shell *shell = start_two_ranks(command);
    kill(shell->process, SIGSTOP);
    shell_type(shell, "\003");
    clock_sleep(0.2);
    kill(shell->process, SIGCONT);
    cr_assert_eq(shell_finish(shell)->status, -SIGINT);
    cr_assert_str_empty(shell->err);
}

Test(run, ranks_may_die_of_control_c_before_the_launcher_has_seen_it)
{
    expect_quiet_end_after_late_control_c("trap '' HUP; exec shmccl run -n 2 sh -c 'exec " READY_AND_LINGER
                                          "'");
    expect_quiet_end_after_late_control_c("trap '' HUP; exec shmccl run -n 2 --grace 100 sh -c '" LINGER
                                          " & exec " READY_AND_LINGER "'");
}

Test(run, control_c_reaches_a_rank_once_and_a_second_one_kills)
{
    struct shell *shell =
        start_two_ranks("exec shmccl run -n 2 --grace 100 sh -c 'trap \"echo heard $RANK\" INT; "
                        "trap \"echo user $RANK\" USR1; echo ready $RANK; "
                        "while :; do sleep 0.05; done'");
    shell_type(shell, "\003");
    shell_await(shell, "heard 0");
    shell_await(shell, "heard 1");
    /* SIGUSR1 is forwarded in order, so a duplicate of the interrupt would have arrived before it. */
    kill(shell->process, SIGUSR1);
    shell_await(shell, "user 0");
    shell_await(shell, "user 1");
    cr_assert_eq(occurrences(shell->out, "heard"), 2);
    shell_type(shell, "\003");
    cr_assert_eq(shell_finish(shell)->status, -SIGINT);
}

#define HARD_TO_END \
    "exec shmccl run -n 2 sh -c 'trap \"\" TERM HUP; echo $PPID; setsid " READY_AND_LINGER " & wait'"

Test(run, nothing_outlives_a_killed_launcher)
{
    struct shell *shell = start_two_ranks(HARD_TO_END);
    kill(shell->process, SIGKILL);
    cr_assert_eq(shell_finish(shell)->status, -SIGKILL);
}

Test(run, nothing_outlives_the_killed_parent_of_the_ranks)
{
    struct shell *shell = start_two_ranks(HARD_TO_END);
    pid_t supervisor = (pid_t)strtol(shell->out, NULL, 10);
    cr_assert_gt(supervisor, 1);
    kill(supervisor, SIGKILL);
    cr_assert_eq(shell_finish(shell)->status, 128 + SIGKILL);
}

Test(run, nothing_outlives_a_killed_process_group)
{
    struct shell *shell = start_two_ranks("exec shmccl run -n 2 sh -c 'while [ $(ps -o pgid= $PPID) != $PPID "
                                          "]; do :; done; setsid " READY_AND_LINGER " & wait'");
    kill(-shell->process, SIGKILL);
    cr_assert_eq(shell_finish(shell)->status, -SIGKILL);
}

/* A parent cannot reap a killed child before its tracer has, so to the launcher that child never goes. */
Test(run, a_rank_that_outlasts_sigkill_is_named_and_the_first_cause_still_follows)
{
    struct shell *shell =
        shell_start("exec shmccl run -n 2 --grace 0.1 sh -c "
                    "'if [ $RANK = 0 ]; then read line; exit 3; fi; echo $$ ready; exec " LINGER "'");
    shell_await(shell, "ready");
    pid_t stuck = (pid_t)strtol(shell->out, NULL, 10);
    bool is_traced = ptrace(PTRACE_SEIZE, stuck, NULL, NULL) == 0;
    shell_type(shell, "\n");
    shell_finish(shell);
    if (!is_traced)
        cr_skip_test("needs to trace a process of its own");
    waitpid(stuck, NULL, WNOHANG);
    char words[64];
    snprintf(words, sizeof words, "stuck in a driver: pid %d\n", (int)stuck);
    const char *named = strstr(shell->err, words);
    cr_expect(named && strstr(named, "exited with status 3"), "%s", shell->err);
    cr_expect_eq(shell->status, 3);
}
