#include "base/descriptors.h"
#include "base/numbers.h"
#include "tools/commands.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"exec", exec_command, "Run any command with shmccl in place of NCCL"},
    {"run", run_command, "Start the ranks of a program"},
    {"status", status_command, "Show running jobs, and who holds them up"},
    {"topo", topo_command, "Show where the GPUs sit, their ring and the plans"},
    {"settings", settings_command, "Show the settings in force"},
    {"doctor", doctor_command, "Check this machine, and say what to do about each fault"},
    {"p2p", p2p_command, "Measure and verify the links between the GPUs, and to the host"},
    {"bench", bench_command, "Time and verify collectives, as nccl-tests does"},
    {"tune", tune_command, "Find the fastest plans for this machine, as one setting"},
};

static void print_commands(FILE *stream)
{
    fputs("Usage: shmccl COMMAND [OPTION]...\n\n"
          "Collectives for the GPUs and processes of one machine.\n\n"
          "Commands:\n",
          stream);
    for (size_t index = 0; index < LENGTH_OF(commands); index++)
        fprintf(stream, "  %-10s%s\n", commands[index].name, commands[index].summary);
    fputs("\n`shmccl COMMAND --help` describes one. `shmccl --version` prints the version.\n\n"
          "Example:\n"
          "  shmccl run -n 2 ./train\n"
          "  shmccl exec -- torchrun --nproc-per-node 2 train.py\n",
          stream);
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_commands(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[0], "help") == 0)
        return argc > 1 ? dispatch(2, (char *[]){argv[1], "--help", NULL})
                        : dispatch(1, (char *[]){"--help"});
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0) {
        print_commands(stdout);
        settings_print_help();
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[0], "--version") == 0) {
        printf("shmccl %s\n", shmccl_version());
        return EXIT_SUCCESS;
    }
    for (size_t index = 0; index < LENGTH_OF(commands); index++)
        if (strcmp(argv[0], commands[index].name) == 0)
            return commands[index].run(argc, argv);
    output_error("there is no command \"%s\"; `shmccl --help` lists them", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    /* For good, since CUDA opens files whenever it likes. */
    descriptors_reserve_standard();
    int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        return output_error("cannot write the output: %s", strerror(errno));
    return status;
}
