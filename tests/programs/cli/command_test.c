#include "plan/settings.h"
#include "support/shell.h"
#include "tools/common/isolate.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

TestSuite(command, .timeout = 120);

Test(command, help_has_an_example_and_every_setting)
{
    const struct shell *help = shell_run("shmccl --help");
    cr_assert_eq(help->status, 0);
    cr_assert(strstr(help->out, "Example:\n  shmccl run"));
    for (size_t index = 0; index < setting_count; index++)
        cr_expect(strstr(help->out, setting_table[index].name), "%s", setting_table[index].name);
    shell_expect("shmccl help run", 0, shell_run("shmccl run --help")->out);
    shell_expect("{ shmccl -h; shmccl run -h; } | awk 'length > 80'", 0, "");
}

Test(command, the_version_is_that_of_the_project)
{
    shell_expect("shmccl --version", 0, "shmccl " PROJECT_VERSION "\n");
}

Test(command, wrong_usage_is_named_with_status_2)
{
    shell_expect_error("shmccl", 2, "Usage: shmccl COMMAND");
    shell_expect_error("shmccl walk", 2, "there is no command \"walk\"");
    shell_expect_error("shmccl run -n 2", 2, "run needs a program to start\nTry `shmccl run --help`.");
    shell_expect_error("shmccl run -n", 2, "-n needs a value");
    shell_expect_error("shmccl run --fast true", 2, "run has no option --fast");
    shell_expect_error("shmccl run -n 0 true", 2,
                       "--ranks is \"0\", but it takes a whole number from 1 to 64");
    shell_expect_error("shmccl run -n 65 true", 2, "--ranks is \"65\"");
    shell_expect_error("shmccl run -n 2x true", 2, "--ranks is \"2x\"");
    shell_expect_error("shmccl run --grace=soon true", 2, "--grace is \"soon\"");
    shell_expect_error("shmccl settings all", 2, "\"all\" is none");
}

Test(command, output_that_is_lost_is_a_failure)
{
    shell_expect_error("shmccl settings >/dev/full", 1, "No space left on device");
}

Test(command, settings_shows_the_values_in_force)
{
    shell_expect("SHMCCL_TIMEOUT=2min shmccl settings | head -n 2", 0,
                 "SHMCCL_TIMEOUT          120         (default: 600)\n"
                 "SHMCCL_LOG              warn\n");

    json_t *settings = shell_json("SHMCCL_MEMORY='4 MiB' shmccl settings --json");
    cr_assert_eq(json_object_size(settings), setting_count);
    const json_t *memory = json_object_get(settings, "SHMCCL_MEMORY");
    cr_assert_str_eq(json_string_value(json_object_get(memory, "value")), "4194304");
    cr_assert(json_is_true(json_object_get(memory, "set")));
    json_decref(settings);
}

Test(command, settings_reports_nonsense_and_misspelt_names)
{
    shell_expect_error("SHMCCL_P2P=maybe shmccl settings", 1,
                       "SHMCCL_P2P is \"maybe\", but it takes on or off");
    shell_expect_error("SHMCCL_TIMOUT=5 shmccl settings >/dev/null", 0,
                       "SHMCCL_TIMOUT is set, but there is no");
}

Test(command, the_manual_has_the_table_of_settings)
{
    const struct shell *table = shell_run("shmccl settings --markdown");
    cr_assert(strstr(table->out, "SHMCCL_TIMEOUT"));
    cr_assert(strstr(shell_run("cat docs/settings.md")->out, table->out),
              "put the output of `shmccl settings --markdown` into docs/settings.md");
}

enum ending {
    RETURNS,
    FAILS,
    CRASHES,
    HANGS
};

struct trial {
    enum ending ending;
    pid_t process;
};

static shmccl_status probe(void *data)
{
    struct trial *trial = data;
    trial->process = getpid();
    if (trial->ending == CRASHES)
        raise(SIGKILL);
    while (trial->ending == HANGS)
        pause();
    return trial->ending == FAILS ? error_set(SHMCCL_ERR_CUDA, "no luck") : SHMCCL_OK;
}

Test(command, an_isolated_probe_returns_its_results_however_it_ends)
{
    struct trial trial = {.ending = RETURNS};
    cr_assert_eq(isolate("the probe", 60, probe, &trial, sizeof trial), SHMCCL_OK);
    cr_assert(trial.process > 0 && trial.process != getpid());

    trial = (struct trial){.ending = FAILS};
    cr_assert_eq(isolate("the probe", 60, probe, &trial, sizeof trial), SHMCCL_ERR_CUDA);
    cr_assert_str_eq(shmccl_last_error(), "no luck");

    trial = (struct trial){.ending = CRASHES};
    signal(SIGCHLD, SIG_IGN);
    cr_assert_eq(isolate("the probe", 60, probe, &trial, sizeof trial), SHMCCL_ERR_SYSTEM);
    cr_assert_str_eq(shmccl_last_error(), "the probe crashed (Killed)");
    cr_assert_gt(trial.process, 0);

    trial = (struct trial){.ending = HANGS};
    cr_assert_eq(isolate("the probe", 0.05, probe, &trial, sizeof trial), SHMCCL_ERR_TIMEOUT);
    cr_assert_str_eq(shmccl_last_error(), "the probe did not finish within 0.05 s");
}
