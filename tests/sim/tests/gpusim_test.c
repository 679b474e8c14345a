/* The gpusim program, run as a user would. */
#include "support.h"

#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/gpusim-test.XXXXXX";
static char output[8192];

static void enter_folder(void)
{
    cr_assert(mkdtemp(folder));
    OK(chdir(folder));
    setenv("TMPDIR", folder, 1);
    setenv("gpusim", GPUSIM, 1);
    setenv("sample", SAMPLE, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

static void remove_folder(void)
{
    cr_expect_eq(rmdir(folder), 0, "something was left in %s", folder);
}

TestSuite(gpusim, .init = enter_folder, .fini = remove_folder, .timeout = 60);

static void check_script(const char *script, int status, const char *printed)
{
    char command[1024];
    snprintf(command, sizeof command, "exec 2>&1; %s", script);
    FILE *pipe = popen(command, "r");
    cr_assert(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = 0;
    int result = pclose(pipe);
    cr_assert_eq(WEXITSTATUS(result), status, "%s: status %d after\n%s", script, WEXITSTATUS(result), output);
    cr_assert(strstr(output, printed), "%s printed\n%s", script, output);
}

Test(gpusim, runs_an_unmodified_program_even_as_a_grandchild)
{
    check_script("\"$gpusim\" --box 4x3090-p2p -- sh -c '\"$sample\"; true'", 0,
                 "4 x NVIDIA GeForce RTX 3090 (simulated): 333833500\n");
}

Test(gpusim, every_box_loads)
{
    glob_t boxes;
    OK(glob(BOXES "/*.box", 0, NULL, &boxes));
    for (size_t i = 0; i < boxes.gl_pathc; i++) {
        setenv("box", boxes.gl_pathv[i], 1);
        check_script("\"$gpusim\" --box \"$box\" \"$sample\"", 0, "(simulated): 333833500\n");
    }
    globfree(&boxes);
}

Test(gpusim, a_file_of_ptx_must_be_readable_and_leaves_other_modules_alone)
{
    check_script("GPUSIM_PTX=absent \"$gpusim\" --box 1x4090 \"$sample\"; true", 0,
                 "GPUSIM_PTX names cannot be read");
    check_script("echo .entry other | GPUSIM_PTX=/dev/stdin \"$gpusim\" --box 1x4090 \"$sample\"", 0,
                 "333833500\n");
}

Test(gpusim, set_wins_over_the_box)
{
    check_script("\"$gpusim\" --set gpus=3 --box 1x4090 --set name=Card \"$sample\"", 0,
                 "3 x Card (simulated)");
}

Test(gpusim, exports_the_links_figures_unless_they_are_set)
{
    unsetenv("SHMCCL_LINK");
    check_script("\"$gpusim\" --box 1x4090 printenv SHMCCL_LINK", 0,
                 "copy:22,duplex:14,read:18,write:20,trip:1.2,call:3,cpu:8\n");
    check_script("\"$gpusim\" --box 4x4090-slow-reads printenv SHMCCL_LINK", 0, ",read:2,");
    check_script("SHMCCL_LINK=mine \"$gpusim\" --box 4x4090-x4 printenv SHMCCL_LINK", 0, "mine\n");
    check_script("\"$gpusim\" --box 1x4090 --set link= printenv SHMCCL_LINK", 1, "");
}

Test(gpusim, returns_the_commands_status_and_then_prints_the_seed)
{
    check_script("\"$gpusim\" --box 1x4090 --set seed=77 -- sh -c 'exit 9'", 9, "seed=77");
    check_script("\"$gpusim\" --box 1x4090 -- sh -c 'kill -KILL $$'", 137, "seed=1");
    check_script("\"$gpusim\" --box 1x4090 -- ./missing", 127, "cannot run ./missing");
}

Test(gpusim, fails_after_a_violation_that_the_program_ignored)
{
    check_script("\"$gpusim\" --box 1x4090 -- \"$sample\" unknown", 125, "cudaFreeArray is not simulated");
}

Test(gpusim, passes_signals_on)
{
    check_script("\"$gpusim\" --box 1x4090 -- sh -c "
                 "'trap \"echo caught; exit 5\" TERM; kill $PPID; while :; do sleep 0.01; done'",
                 5, "caught");
}

Test(gpusim, if_it_is_killed_the_command_dies_and_the_next_run_tidies_up)
{
    check_script("\"$gpusim\" --box 1x4090 -- sh -c 'kill -KILL $PPID; exec sleep 100'; ls", 0,
                 "gpusim-run.");
    check_script("\"$gpusim\" --box 1x4090 true; echo \"[$(ls)]\"", 0, "[]");
}

Test(gpusim, names_what_is_wrong_with_its_input)
{
    check_script("\"$gpusim\" true", 2, "--box NAME is missing");
    check_script("\"$gpusim\" --box 1x4090", 2, "COMMAND is missing");
    check_script("\"$gpusim\" --box 3x4090 true", 2, "  2x4090-broken-p2p\n");
    check_script("\"$gpusim\" --box ./none true", 2, "cannot open ./none");
    check_script("\"$gpusim\" --box 1x4090 --set colour=red true", 2, "no option 'colour'");
    check_script("\"$gpusim\" --box 1x4090 --set gpus=17 true", 2, "gpus must be a number from 0 to 16");
    check_script("\"$gpusim\" --box 1x4090 --set p2p=0-1,2 true", 2, "p2p must be");
    check_script("\"$gpusim\" --box 1x4090 --stats no/file true", 2, "cannot write no/file");
    check_script("printf '# Mine\\ngpus = 2\\nmemory\\n' | \"$gpusim\" --box /dev/stdin true", 2,
                 "/dev/stdin:3: 'memory' is not of the form KEY=VALUE");
}

Test(gpusim, stats_add_up_over_all_processes)
{
    check_script("\"$gpusim\" --box 2x4090 --stats stats.json -- sh -c '\"$sample\" && \"$sample\"'", 0, "");
    json_t *stats = json_load_file("stats.json", 0, NULL);
    OK(unlink("stats.json"));
    int idle_up, up, down, launches, calls;
    OK(json_unpack(stats, "{s:[{s:i}, {s:i, s:i, s:i, s:i}!]}", "gpus", "bytes_up", &idle_up, "bytes_up", &up,
                   "bytes_down", &down, "launches", &launches, "runtime_calls", &calls));
    json_decref(stats);
    cr_assert_eq(idle_up, 0);
    cr_assert_eq(up, 2 * 4000);
    cr_assert_eq(down, 2 * 4000);
    cr_assert_eq(launches, 2);
    cr_assert_eq(calls, 2 * 6);
}

Test(gpusim, the_trace_shows_what_each_operation_follows)
{
    check_script("\"$gpusim\" --box 2x4090 --trace trace -- \"$sample\" && cat trace && rm trace", 0,
                 "{\"process\": 1, \"id\": 2, \"gpu\": 1, \"kind\": \"copy down\", \"after\": [1]}\n"
                 "{\"process\": 1, \"id\": 3, \"gpu\": 1, \"kind\": \"kernel\", \"after\": [2]}\n"
                 "{\"process\": 1, \"id\": 4, \"gpu\": 1, \"kind\": \"copy up\", \"after\": [3]}\n");
}
