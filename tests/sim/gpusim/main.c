/* gpusim runs a command and its children against the simulated CUDA runtime. */
#include "gpusim/command.h"
#include "gpusim/run_file.h"

#include <dirent.h>
#include <err.h>
#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    STATUS_USAGE = 2,
    STATUS_SIMULATOR = 125
};

typedef struct {
    const char *box_name, *stats_path;
    FILE *stats;
    box box;
    char **command;
} request;

/* ../sim, relative to this program's folder. It holds the simulated runtime and the boxes. */
static char *sim_folder;

static void find_sim_folder(void)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program) ||
        asprintf(&sim_folder, "%s/sim", dirname(dirname(program))) < 0)
        err(STATUS_SIMULATOR, "cannot find this program's own file");
}

static void print_boxes(FILE *output)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/boxes", sim_folder);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (fnmatch("*.box", name, 0) == 0)
            fprintf(output, "  %.*s\n", (int)(strlen(name) - strlen(".box")), name);
        free(entries[i]);
    }
    free(entries);
}

static void print_help(void)
{
    puts("Usage: gpusim --box NAME [--set KEY=VALUE]... [--stats FILE] [--trace FILE] -- COMMAND "
         "[ARGUMENT]...\n"
         "Runs a CUDA program and its children on simulated GPUs. Its times are not a GPU's.\n\n"
         "  --box NAME       one of the boxes below, or the path of a box file\n"
         "  --set KEY=VALUE  changes an option of the box\n"
         "  --stats FILE     writes each GPU's bytes, launches, calls and trips as JSON\n"
         "  --trace FILE     writes each operation and what it waits for, as lines of JSON\n\n"
         "Example: gpusim --box 2x4090 --set queues=1 -- shmccl run -n 2 ./train\n\n"
         "The exit status is the command's, or 125 if that is 0 and the command broke a rule of CUDA.\n\n"
         "Boxes:");
    print_boxes(stdout);
    puts("\nOptions and their defaults:");
    box_print_options(stdout);
}

static void load_box(box *self, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/boxes/%s.box", sim_folder, name);
    bool is_built_in = access(path, F_OK) == 0;
    if (!is_built_in && !strchr(name, '/') && access(name, F_OK) != 0) {
        warnx("there is no box '%s'. Give the path of a box file, or one of:", name);
        print_boxes(stderr);
        exit(STATUS_USAGE);
    }
    box_set_defaults(self);
    box_error error;
    if (!box_read_file(self, is_built_in ? path : name, &error))
        errx(STATUS_USAGE, "%s", error.text);
}

static int next_option(int count, char **arguments)
{
    static const struct option options[] = {
        {"box", required_argument, NULL, 'b'},   {"set", required_argument, NULL, 's'},
        {"stats", required_argument, NULL, 't'}, {"trace", required_argument, NULL, 'r'},
        {"help", no_argument, NULL, 'h'},        {0}};
    return getopt_long(count, arguments, "+h", options, NULL);
}

static void start_trace(const char *path)
{
    char absolute[PATH_MAX];
    FILE *file = fopen(path, "w");
    if (!file || fclose(file) != 0 || !realpath(path, absolute) || setenv(TRACE_VARIABLE, absolute, 1) != 0)
        err(STATUS_USAGE, "cannot write %s", path);
}

static void parse_arguments(int count, char **arguments, request *wanted)
{
    const char *trace_path = NULL;
    for (int option; (option = next_option(count, arguments)) != -1;) {
        if (option == 'b') {
            wanted->box_name = optarg;
        } else if (option == 't') {
            wanted->stats_path = optarg;
        } else if (option == 'r') {
            trace_path = optarg;
        } else if (option == 'h') {
            print_help();
            exit(0);
        } else if (option != 's') {
            errx(STATUS_USAGE, "see gpusim --help");
        }
    }
    if (!wanted->box_name || optind == count)
        errx(STATUS_USAGE, "%s is missing; see gpusim --help", wanted->box_name ? "COMMAND" : "--box NAME");
    wanted->command = arguments + optind;
    load_box(&wanted->box, wanted->box_name);
    wanted->box.count_trips |= wanted->stats_path != NULL;

    /* A second pass, so that --set wins over the box wherever it stands. */
    optind = 0;
    box_error error;
    for (int option; (option = next_option(count, arguments)) != -1;)
        if (option == 's' && !box_assign(&wanted->box, optarg, &error))
            errx(STATUS_USAGE, "--set: %s", error.text);

    if (wanted->stats_path && !(wanted->stats = fopen(wanted->stats_path, "we")))
        err(STATUS_USAGE, "cannot write %s", wanted->stats_path);
    if (trace_path)
        start_trace(trace_path);
}

static bool set_environment(const char *run_path)
{
    const char *inherited = getenv("LD_LIBRARY_PATH");
    bool inherits = inherited && *inherited;
    char *path;
    if (asprintf(&path, "%s%s%s", sim_folder, inherits ? ":" : "", inherits ? inherited : "") < 0)
        return false;
    bool done = setenv("LD_LIBRARY_PATH", path, 1) == 0 && setenv(RUN_VARIABLE, run_path, 1) == 0;
    free(path);
    return done;
}

/* hwloc would fall back to the real machine silently if it could not read the file. */
static void set_topology(const char *name)
{
    if (!*name)
        return;
    char beside[PATH_MAX], path[PATH_MAX];
    snprintf(beside, sizeof beside, "%s/boxes/%s", sim_folder, name);
    if (!realpath(access(beside, F_OK) == 0 ? beside : name, path) || setenv("HWLOC_XMLFILE", path, 1) != 0)
        err(STATUS_USAGE, "cannot use the topology %s", name);
}

/* The library would otherwise time the simulator, and choose other plans in each run. */
static void set_link(const char *figures)
{
    if (*figures && setenv("SHMCCL_LINK", figures, 0) != 0)
        err(STATUS_SIMULATOR, "cannot set the environment");
}

static bool write_stats(const request *wanted, const run_state *state)
{
    json_t *gpus = json_array();
    for (uint64_t gpu = 0; gpu < state->box.gpus; gpu++) {
        json_t *counts = json_object();
#define ADD_COUNTER(name) json_object_set_new(counts, #name, json_integer((json_int_t)state->gpus[gpu].name));
        RUN_COUNTERS(ADD_COUNTER)
#undef ADD_COUNTER
        json_array_append_new(gpus, counts);
    }
    json_t *root = json_pack("{s:s, s:I, s:i, s:o}", "box", wanted->box_name, "seed",
                             (json_int_t)state->box.seed, "violations", (int)state->violations, "gpus", gpus);
    bool written = json_dumpf(root, wanted->stats, JSON_INDENT(2)) == 0 && fputc('\n', wanted->stats) != EOF;
    json_decref(root);
    if (fclose(wanted->stats) == 0 && written)
        return true;
    warn("cannot write %s", wanted->stats_path);
    return false;
}

static int run(const request *wanted, const run_file *file)
{
    file->state->box = wanted->box;
    if (!set_environment(file->path)) {
        warn("cannot set the environment");
        return STATUS_SIMULATOR;
    }
    int status = command_run(wanted->command);
    bool is_clean = !wanted->stats || write_stats(wanted, file->state);
    if (file->state->violations) {
        warnx("%u violation(s) of the simulator's rules, reported above", file->state->violations);
        is_clean = false;
    }
    if (status != 0 || file->state->violations)
        warnx("%s failed on box %s with --set seed=%" PRIu64, wanted->command[0], wanted->box_name,
              wanted->box.seed);
    return status == 0 && !is_clean ? STATUS_SIMULATOR : status;
}

int main(int count, char **arguments)
{
    request wanted = {0};
    find_sim_folder();
    parse_arguments(count, arguments, &wanted);
    set_topology(wanted.box.topology);
    set_link(wanted.box.link);
    run_file file;
    if (!run_file_create(&file))
        return STATUS_SIMULATOR;
    int status = run(&wanted, &file);
    run_file_remove(&file);
    return status;
}
