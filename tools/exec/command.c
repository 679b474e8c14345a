/* `shmccl exec`: checks that PyTorch would run on our libnccl.so.2, and then becomes the command. */
#include "base/launch.h"
#include "plan/settings.h"
#include "tools/commands.h"
#include "tools/common/as_nccl.h"
#include "tools/common/options.h"
#include "tools/common/output.h"
#include "tools/common/pytorch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns whether the command may start. Only one that `is_python` is likely to use this PyTorch. */
static bool tell(struct verdict verdict, bool is_python)
{
    bool refuses = verdict.is_fatal && is_python;
    if (verdict.remedy)
        output_error("%s%s %s%s", refuses ? "" : "warning: ", verdict.finding, verdict.remedy,
                     refuses ? " If the command does not import torch, give --no-check." : "");
    return !refuses;
}

static bool check_pytorch(char *const *command, const char *library)
{
    char python[PATH_MAX];
    struct pytorch pytorch;
    char *const *word = command;
    while (*word && !python_find_for(*word, python))
        word++;
    bool names_python = *word != NULL;
    if (!names_python && !python_find_default(python))
        return true;
    if (pytorch_find(python, &pytorch) != SHMCCL_OK) {
        output_error("warning: PyTorch cannot be checked: %s", shmccl_last_error());
        return true;
    }
    if (!*pytorch.version.text || (!names_python && !pytorch.cuda_major))
        return true;
    return tell(pytorch_check_cuda(&pytorch), word == command) &&
           (!pytorch.cuda_major || tell(pytorch_check_symbols(&pytorch, library), word == command));
}

static shmccl_status prepare(char library[PATH_MAX])
{
    struct settings settings;
    TRY(settings_resolve(NULL, &settings));
    TRY(as_nccl_find(library));
    const char *preloaded = getenv("LD_PRELOAD");
    if (preloaded && strstr(preloaded, "libnccl.so") && !getenv(LAUNCH_EXEC_VARIABLE) &&
        !strstr(preloaded, library))
        return error_set(
            SHMCCL_ERR_ARGUMENT,
            "LD_PRELOAD names another NCCL, which would win over shmccl's; remove it from \"%s\"", preloaded);
    return SHMCCL_OK;
}

int exec_command(int argc, char **argv)
{
    bool skips_check = false;
    const struct command_option options[] = {
        {"no-check", NULL, "Do not check first that PyTorch would run on shmccl.", .flag = &skips_check},
        {0},
    };
    const struct usage usage = {
        .command = "exec",
        .operands = "[--] COMMAND [ARGUMENT]...",
        .description =
            "Runs a command, and all that it starts on this machine, with shmccl in place of NCCL. The "
            "program needs no change. When it makes its first communicator, one line on stderr says that "
            "shmccl is running; without that line it is not. The exit status is the command's.",
        .example = "shmccl exec -- torchrun --nproc-per-node 2 train.py",
        .options = options,
    };
    char **command = options_parse(&usage, argc, argv);
    if (!command[0])
        options_refuse(&usage, "exec needs a command to run");

    char library[PATH_MAX];
    if (prepare(library) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    if (!skips_check && !check_pytorch(command, library))
        return EXIT_FAILURE;
    if (as_nccl_export(library) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    python_forget_default();
    setenv(LAUNCH_EXEC_VARIABLE, phrase_format("/proc/%d", (int)getpid()).text, true);
    /*
     * After a failure, PyTorch's older watchdog sleeps four times this long before it aborts. Its default of
     * 15 s would outlast the ten seconds after which shmccl ends the process.
     */
    setenv("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "1000", false);
    execvp(command[0], command);
    int error = errno;
    output_error("cannot run \"%s\": %s", command[0], strerror(error));
    return output_status_of_exec(error);
}
