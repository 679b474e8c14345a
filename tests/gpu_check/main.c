#include "base/clock.h"
#include "base/descriptors.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "gpu_check/report.h"
#include "gpu_check/step.h"

#include <err.h>
#include <fnmatch.h>
#include <ftw.h>
#include <getopt.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXIT_USAGE 2
#define DEFAULT_SECONDS 480
#define LEAST_SECONDS 15

/* The most informative parts come first, in case the time runs out. */
static struct part {
    const char *name;
    void (*run)(void);
    const char *help;
    bool is_chosen;
} parts[] = {
    {"doctor", check_doctor, "shmccl doctor and shmccl topo", false},
    {"train", check_training, "the trainer on each route, against the CPU's loss curve", false},
    {"tests", check_first_tests, "the most telling GPU tests, with ranks on one GPU: gated and spinning",
     false},
    {"costs", check_costs, "a launch, a read of host memory, a fence, and so on", false},
    {"rules", check_rules, "what the simulator assumes about the driver", false},
    {"bench", check_bench, "all-reduce on each route, beside the link's rate", false},
    {"paths", check_paths, "the figures of attach, LL, both kinds of kernel, mixed, and copies in a graph",
     false},
    {"wires", check_wires, "all-reduce of bfloat16 on each wire, with its error", false},
    {"nccl", check_nccl, "all-reduce beside NCCL's, if that is installed", false},
    {"sanitizer", check_sanitizer, "the kernels under compute-sanitizer, if that is installed", false},
    {"pytorch", check_pytorch, "DDP on our backend, if PyTorch and a C++ compiler are installed", false},
    {"more-tests", check_more_tests, "the other GPU tests, as far as the time allows", false},
};

static const char *report_stem;

static _Noreturn void print_help(void)
{
    puts("Usage: gpu-check [OPTION]... [PART]...\n"
         "Tries shmccl on this machine's GPUs, and writes a report as it goes. It needs no root and no "
         "network.\n\n"
         "Parts, in the order in which they run; all of them unless some are named:");
    for (size_t index = 0; index < LENGTH_OF(parts); index++)
        printf("  %-21s%s\n", parts[index].name, parts[index].help);
    puts("\nOptions:\n"
         "  --time TIME          ends within this time, such as 90s or 20min; 8min by default\n"
         "  --all                has no time limit, and so runs every test\n"
         "  --report STEM        writes STEM.txt and STEM.json; gpu-check by default\n"
         "  -R REGEX, -E REGEX   runs only the tests that match, or leaves them out: PROGRAM/SUITE/NAME\n"
         "  --data FOLDER        trains on the IDX files there\n"
         "  --nccl FILE          NVIDIA's libnccl.so.2; by default pip's, or else the system's\n"
         "  --sanitizer PROGRAM  compute-sanitizer; by default from PATH or the toolkit\n"
         "  --python PROGRAM     the Python that has PyTorch; python3 by default\n"
         "  --simulated          rehearses on simulated GPUs, with small sizes and without more-tests\n"
         "  --box NAME           the simulated box; 1x4090 by default\n\n"
         "Example: ./gpu-check --time 3min doctor train bench\n\n"
         "The exit status is 0 if steps passed and none failed, 2 after wrong usage, and else 1.");
    exit(EXIT_SUCCESS);
}

static const regex_t *compiled(const char *pattern, regex_t *regex)
{
    if (regcomp(regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        errx(EXIT_USAGE, "\"%s\" is no regular expression", pattern);
    return regex;
}

static double seconds_of(const char *text)
{
    uint64_t nanoseconds;
    if (!parse_duration(text, &nanoseconds) || nanoseconds < LEAST_SECONDS * UINT64_C(1000000000))
        errx(EXIT_USAGE, "--time takes %d s or more, such as 90s or 20min, and not \"%s\"", LEAST_SECONDS,
             text);
    return (double)nanoseconds * 1e-9;
}

static void read_options(int argc, char **argv)
{
    static const struct option options[] = {{"time", required_argument, NULL, 't'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"report", required_argument, NULL, 'o'},
                                            {"tests-regex", required_argument, NULL, 'R'},
                                            {"exclude-regex", required_argument, NULL, 'E'},
                                            {"data", required_argument, NULL, 'd'},
                                            {"nccl", required_argument, NULL, 'n'},
                                            {"sanitizer", required_argument, NULL, 'z'},
                                            {"python", required_argument, NULL, 'p'},
                                            {"simulated", no_argument, NULL, 's'},
                                            {"box", required_argument, NULL, 'b'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    static regex_t wanted, unwanted;
    for (int option; (option = getopt_long(argc, argv, "hR:E:", options, NULL)) != -1;) {
        switch (option) {
        case 't':
            check.seconds = seconds_of(optarg);
            break;
        case 'a':
            check.seconds = INFINITY;
            break;
        case 'o':
            report_stem = optarg;
            break;
        case 'R':
            check.wanted_tests = compiled(optarg, &wanted);
            break;
        case 'E':
            check.unwanted_tests = compiled(optarg, &unwanted);
            break;
        case 'd':
            check.data = optarg;
            break;
        case 'n':
            check.nccl = optarg;
            break;
        case 'z':
            check.sanitizer = optarg;
            break;
        case 'p':
            check.python = optarg;
            break;
        case 's':
            check.is_simulated = true;
            break;
        case 'b':
            check.box = optarg;
            break;
        case 'h':
            print_help();
        default:
            errx(EXIT_USAGE, "see gpu-check --help");
        }
    }
    if (check.box && !check.is_simulated)
        errx(EXIT_USAGE, "--box needs --simulated");
}

static void choose_parts(char **names)
{
    bool is_short_rehearsal = check.is_simulated && isfinite(check.seconds);
    for (size_t index = 0; index < LENGTH_OF(parts); index++)
        parts[index].is_chosen = !*names && !(is_short_rehearsal && parts[index].run == check_more_tests);
    for (; *names; names++) {
        size_t index = 0;
        while (index < LENGTH_OF(parts) && strcmp(*names, parts[index].name) != 0)
            index++;
        if (index == LENGTH_OF(parts))
            errx(EXIT_USAGE, "there is no part \"%s\"; see gpu-check --help", *names);
        parts[index].is_chosen = true;
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(check.scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void unset_all(const char *pattern)
{
    for (size_t index = 0; environ[index];) {
        const char *name = formatted("%.*s", (int)strcspn(environ[index], "="), environ[index]);
        bool is_removed =
            strchr(environ[index], '=') && fnmatch(pattern, name, FNM_EXTMATCH) == 0 && unsetenv(name) == 0;
        index += !is_removed;
    }
}

static void clean_environment(void)
{
    /* In a shell of `srun --pty`, say, each program would take itself for a rank of that launcher's job. */
    unset_all("@(?(LOCAL_)@(RANK|WORLD_SIZE)|@(MASTER|TORCHELASTIC|SLURM|OMPI|PMI|PMIX|MPI)_*|SHMCCL_JOB)");
    /* These variables would override what a step is meant to run. */
    unset_all("@(TEST_MODE|TEST_BOX_TOKEN|SHMCCL_ROUTE)");
    if (check.is_simulated)
        unsetenv("CUDA_VISIBLE_DEVICES"); /* it names the machine's GPUs, and not the box's */
}

static void prepare(void)
{
    descriptors_reserve_standard();
    umask(umask(0) & (S_IRWXG | S_IRWXO)); /* the scratch folder must be writable */
    char *program = realpath("/proc/self/exe", NULL);
    if (!program)
        err(EXIT_FAILURE, "cannot find this program's own file in /proc");
    check.folder = dirname(program);
    if (strpbrk(check.folder, ":;"))
        errx(EXIT_FAILURE, "LD_LIBRARY_PATH cannot hold \"%s\"; move it to a path without : and ;",
             check.folder);
    check.data = check.data ? check.data : formatted("%s/data", check.folder);
    check.box = check.box ? check.box : "1x4090";

    const char *temporary = getenv("TMPDIR") ? getenv("TMPDIR") : P_tmpdir;
    check.scratch = mkdtemp(formatted("%s/gpu-check-XXXXXX", temporary));
    if (!check.scratch)
        err(EXIT_FAILURE, "cannot make a folder in %s; TMPDIR names another place", temporary);
    atexit(remove_scratch);
    if (report_stem && !report_open(report_stem))
        err(EXIT_USAGE, "cannot write %s.txt and .json", report_stem);
    if (!report_stem && !report_open("gpu-check") && !report_open(check.scratch))
        err(EXIT_FAILURE, "cannot write a report, here or in %s", temporary);

    clean_environment();
    commands_prepare();
}

static int conclude(void)
{
    int failed = report_count(NULL, FAILED);
    int passed = report_count(NULL, PASSED) - report_count("machine", PASSED);
    const char *place =
        check.is_simulated ? "in the simulator, which says nothing about a GPU" : "on real GPUs";
    const char *conclusion = formatted("Steps %s: %d passed, %d failed, %d not run.", place, passed, failed,
                                       report_count(NULL, NOT_RUN));
    if (commands_are_interrupted())
        conclusion = formatted("The check was interrupted. %s", conclusion);
    else if (check.gpus == 0)
        conclusion = "No GPU could be used, so nothing was checked. --simulated rehearses without one.";
    report_close(conclusion);
    return passed > 0 && failed == 0 && !commands_are_interrupted() ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    check.start = clock_now();
    check.seconds = DEFAULT_SECONDS;
    read_options(argc, argv);
    choose_parts(argv + optind);
    prepare();

    check.part = "machine";
    check_machine();
    for (size_t index = 0; index < LENGTH_OF(parts) && !commands_are_interrupted(); index++) {
        check.part = parts[index].name;
        /* Doctor says why there is no GPU. */
        if (parts[index].is_chosen && (check.gpus > 0 || parts[index].run == check_doctor))
            parts[index].run();
    }
    return conclude();
}
