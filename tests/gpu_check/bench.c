/* The parts that run `shmccl bench`: bench, paths, wires, sanitizer and nccl. */
#include "base/coding.h"
#include "base/text.h"
#include "gpu_check/step.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first NCCL that lets ranks share a GPU. */
#define NCCL_THAT_SHARES 23000

/* Adds a verified all-reduce of each size to the command's words, and returns their new end. */
static const char **add_bench(struct command *command, const char *program, int ranks, const char *sizes,
                              bool is_timed)
{
    const char *words[] = {bundled(program),
                           "bench",
                           "--gpu",
                           "--json",
                           "--place",
                           "out",
                           "-g",
                           formatted("%d", ranks),
                           "--sizes",
                           sizes,
                           is_timed ? "--time=150ms" : "-n2"};
    const char **end = command->arguments;
    while (*end)
        end++;
    memcpy(end, words, sizeof words);
    return end + LENGTH_OF(words);
}

static struct command timed_bench(const char *program)
{
    struct command command = {.seconds = 20 + 5 * rank_count()};
    add_bench(&command, program, rank_count(), check.is_simulated ? "4K,128K" : "4K,256K,4M,25M",
              !check.is_simulated);
    return command;
}

static const json_t *rows_of(struct step *step)
{
    const json_t *document = step_json(step);
    const json_t *rows = json_object_get(document, "rows");
    if (document && json_array_size(rows) == 0)
        step_fail(step, "it measured nothing");
    return rows;
}

static const char *size_of(const json_t *row)
{
    return formatted("%s", phrase_bytes(json_integer_value(json_object_get(row, "size"))).text);
}

static const char *collective_of(const json_t *row)
{
    char *name = formatted("%s", text_of(row, "collective"));
    for (char *letter = name; (letter = strchr(letter, '_'));)
        *letter = '-';
    return name;
}

static double timing_of(const json_t *row, const char *key)
{
    return json_number_value(json_object_get(json_object_get(row, "out_of_place"), key));
}

/* Returns the best bus bandwidth. */
static double add_timings(struct step *step, const json_t *rows)
{
    double best = 0;
    for (size_t index = 0; index < json_array_size(rows); index++) {
        const json_t *row = json_array_get(rows, index);
        step_figure(step, formatted("%s of %s", collective_of(row), size_of(row)),
                    json_real(timing_of(row, "time_us")), "us");
        best = timing_of(row, "busbw") > best ? timing_of(row, "busbw") : best;
    }
    step_figure(step, "best bus bandwidth", json_real(best), "GB/s");
    return best;
}

static bool took_route(struct step *step, const struct variant *variant, const json_t *rows)
{
    for (size_t index = 0; index < json_array_size(rows); index++)
        if (!step_expect_route(step, variant, text_of(json_array_get(rows, index), "plan")))
            return false;
    return json_array_size(rows) > 0;
}

/* Adds the rates of the first GPU. Of the host link's matrices it takes the last, in which all
 * GPUs are busy. */
static void add_link_rates(struct step *step, const json_t *matrices)
{
    const json_t *host_link = NULL;
    for (size_t index = 0; index < json_array_size(matrices); index++) {
        const json_t *matrix = json_array_get(matrices, index);
        const json_t *row = json_array_get(json_object_get(matrix, "values"), 0);
        if (json_object_get(matrix, "columns"))
            host_link = matrix;
        else if (strstr(text_of(matrix, "title"), "Bidirectional P2P=Enabled"))
            step_figure(step, "p2p_both", json_incref(json_array_get(row, check.gpus > 1)), "GB/s");
    }
    const json_t *columns = json_object_get(host_link, "columns");
    const json_t *row = json_array_get(json_object_get(host_link, "values"), 0);
    for (size_t index = 0; index < json_array_size(columns); index++)
        step_figure(step, json_string_value(json_array_get(columns, index)),
                    json_incref(json_array_get(row, index)), "GB/s");
}

static void add_link(struct step *step, const struct step *link, const char *route, double bus_bandwidth)
{
    const char *name = strcmp(route, "p2p") == 0      ? "p2p_both"
                       : strcmp(route, "mapped") == 0 ? "kernel_both"
                                                      : "copy_both";
    /* Each rank sends and receives at the bus bandwidth, and the rate is the sum of both directions. */
    int ranks_on_link = check.gpus > 1 ? 1 : rank_count();
    double rate = json_number_value(step_value(link, name)) / 2 / ranks_on_link;
    if (rate <= 0)
        return;
    step_figure(step, formatted("the link's rate each way for a rank (from %s)", name), json_real(rate),
                "GB/s");
    step_figure(step, "bus bandwidth over that rate", json_real(100 * bus_bandwidth / rate), "%");
}

void check_bench(void)
{
    struct step link = step_begin("the links' rates, by shmccl p2p");
    struct command command = {
        .arguments = {bundled("shmccl"), "p2p", "--json", check.is_simulated ? NULL : "--numElems=8000000"},
        .seconds = 20 + 10 * check.gpus * check.gpus};
    if (step_run(&link, &command))
        add_link_rates(&link, json_object_get(step_json(&link), "matrices"));
    step_end(&link);

    for (const struct variant *variant = variants(); variant->name; variant++) {
        struct step step = step_begin(formatted("%d ranks over %s", rank_count(), variant->name));
        command = timed_bench("shmccl");
        memcpy(command.variables, variant->variables, sizeof variant->variables);
        command.variables[LENGTH_OF(variant->variables)] = "SHMCCL_LOG=info";
        const json_t *rows = step_run(&step, &command) ? rows_of(&step) : NULL;
        if (took_route(&step, variant, rows))
            add_link(&step, &link, variant->route, add_timings(&step, rows));
        step_end(&step);
    }
}

static void check_figures(void)
{
    struct step step = step_begin(formatted("the figures that attach measures, with %d ranks%s", rank_count(),
                                            check.gpus > 1 ? "" : " on one GPU"));
    struct command command = {
        .arguments = {bundled("shmccl"), "run", "-n", formatted("%d", rank_count()), bundled("link_figures")},
        .variables = {"SHMCCL_LINK=auto", "SHMCCL_P2P=off", "SHMCCL_ROUTE=auto",
                      check.is_simulated ? "SHMCCL_PIECE=4K" : NULL},
        .seconds = 20 + 5 * rank_count()};
    bool has_run = step_run(&step, &command);
    step_take_figures(&step);
    if (has_run && !step_value(&step, "copy"))
        step_fail(&step, "it measured nothing");
    step_end(&step);
}

#define FOUR_COLLECTIVES "all_reduce,all_gather,reduce_scatter,broadcast"

/* Buffers that are shifted by one element take the general kernel. */
static const struct path {
    const char *name;
    const char *route;
    const char *option; /* of bench; may be NULL */
    bool is_ll;
    bool is_captured;
} paths[] = {
    {"LL", "mapped", .is_ll = true},
    {"the lean kernel", .route = "mapped"},
    {"the general kernel", "mapped", .option = "--unalign=1"},
    {"mixed", .route = "mixed"},
    {"memcpy in a graph", "memcpy", "--cudagraph=3", .is_captured = true},
};

static void time_path(const struct path *path, bool spins)
{
    struct variant variant = variant_of(path->route, spins);
    struct step step =
        step_begin(formatted("%s, %d ranks%s", path->name, rank_count(), variant.name + strlen(path->route)));
    /* The figures are the typical ones, so that what is LL does not depend on the machine. */
    struct command command = {
        .variables = {variant.variables[0], variant.variables[1], "SHMCCL_LOG=info", "SHMCCL_LINK=off"},
        .seconds = 20 + 5 * rank_count()};
    const char *sizes = path->is_ll ? "256,4K" : check.is_simulated ? "96K" : "256K,25M";
    const char **end =
        add_bench(&command, "shmccl", rank_count(), sizes, !check.is_simulated && !path->is_captured);
    *end++ = FOUR_COLLECTIVES;
    *end = path->option;
    const json_t *rows = step_run(&step, &command) ? rows_of(&step) : NULL;
    if (!rows && path->is_captured && strstr(step.err, "gated, because"))
        step_skip(&step, "the ranks were %s", rest_of_line(strstr(step.err, "gated, because")));
    if (took_route(&step, &variant, rows))
        add_timings(&step, rows);
    for (size_t index = 0; index < json_array_size(rows); index++) {
        const char *plan = text_of(json_array_get(rows, index), "plan");
        if (path->is_ll != (strstr(plan, "travel with its flag") != NULL))
            step_fail(&step, "the library did not take that path, and the plan was: %s", plan);
    }
    step_end(&step);
}

/* Gated ranks cannot be captured. */
void check_paths(void)
{
    check_figures();
    for (const struct path *path = paths; path < paths + LENGTH_OF(paths); path++) {
        if (check.gpus > 1 || !path->is_captured)
            time_path(path, false);
        if (check.gpus == 1)
            time_path(path, true);
    }
}

static void time_wire(const char *wire, const char *route)
{
    struct variant variant = variant_of(route, false);
    struct step step = step_begin(formatted("%s, %d ranks over %s", wire, rank_count(), variant.name));
    struct command command = {.variables = {variant.variables[0], variant.variables[1], "SHMCCL_LOG=info",
                                            formatted("SHMCCL_WIRE=%s", wire)},
                              .seconds = 20 + 5 * rank_count()};
    *add_bench(&command, "shmccl", rank_count(), check.is_simulated ? "260K" : "1M,25M",
               !check.is_simulated) = "--datatype=bfloat16";
    const json_t *rows = step_run(&step, &command) ? rows_of(&step) : NULL;
    if (took_route(&step, &variant, rows))
        add_timings(&step, rows);
    for (size_t index = 0; index < json_array_size(rows); index++) {
        const json_t *row = json_array_get(rows, index);
        if (strcmp(text_of(row, "wire"), wire) != 0)
            step_fail(&step, "the library did not take that wire, and the plan was: %s",
                      text_of(row, "plan"));
        step_figure(&step, formatted("error at %s", size_of(row)), json_real(100 * timing_of(row, "error")),
                    "%");
    }
    step_end(&step);
}

void check_wires(void)
{
    static const char *const wires[] = {WIRE_NAMES};
    for (size_t index = 0; index < LENGTH_OF(wires); index++) {
        time_wire(wires[index], "mapped");
        time_wire(wires[index], "memcpy");
    }
}

static const char *find_sanitizer(void)
{
    const char *home = getenv("CUDA_HOME");
    const char *path = getenv("PATH");
    char *folders = formatted("%s:%s/bin:/usr/local/cuda/bin", path ? path : "", home ? home : "");
    for (const char *folder; (folder = strsep(&folders, ":"));)
        if (*folder && access(formatted("%s/compute-sanitizer", folder), X_OK) == 0)
            return formatted("%s/compute-sanitizer", folder);
    return NULL;
}

/* The ranks are gated on one GPU, since the sanitizer may run kernels one at a time. */
static void sanitize(const char *sanitizer, const char *tool, const char *route)
{
    struct step step = step_begin(formatted("%s over %s", tool, route));
    /* The library's probes make calls that may fail, which the sanitizer must not count as errors. */
    struct command command = {
        .arguments = {sanitizer, "--tool", tool, "--target-processes", "all", "--report-api-errors", "no",
                      "--error-exitcode", "99"},
        .variables = {only_first_gpu(), formatted("SHMCCL_ROUTE=%s", route), "SHMCCL_SHARED_GPU=gated"},
        .is_external = true,
        .seconds = 60};
    add_bench(&command, "shmccl", 2, "1000,100K", false);
    if (step_run(&step, &command) && took_route(&step, &(struct variant){.route = route}, rows_of(&step))) {
        const char *summary = strstr(step.out, " SUMMARY: ");
        if (summary)
            step_figure(&step, "summary", json_string(rest_of_line(summary + strlen(" SUMMARY: "))), "");
        else
            step_fail(&step, "the sanitizer gave no summary");
    }
    step_end(&step);
}

void check_sanitizer(void)
{
    const char *sanitizer = check.sanitizer || check.is_simulated ? check.sanitizer : find_sanitizer();
    if (!sanitizer) {
        step_leave_out("compute-sanitizer", check.is_simulated ? "it needs NVIDIA's driver"
                                                               : "it is not installed; --sanitizer names it");
        return;
    }
    sanitize(sanitizer, "memcheck", "mapped");
    sanitize(sanitizer, "memcheck", "memcpy");
    sanitize(sanitizer, "synccheck", "mapped");
    sanitize(sanitizer, "racecheck", "mapped");
}

/* The library that --nccl names, or with --simulated shmccl's own. Else pip's, or the soname for the
 * loader to find. */
static const char *choose_nccl(void)
{
    if (check.nccl || check.is_simulated)
        return check.nccl ? check.nccl : formatted("%s/lib/shmccl/nccl/lib/libnccl.so.2", check.folder);
    struct command command = {.arguments = {check.python ? check.python : "python3", "-B", "-c",
                                            "import nvidia.nccl; print(list(nvidia.nccl.__path__)[0])"},
                              .is_external = true};
    struct command_result result = command_run(&command, 3);
    return result.status == 0 ? formatted("%s/lib/libnccl.so.2", rest_of_line(result.out)) : "libnccl.so.2";
}

/* Returns a folder whose only file is that library, or NULL if it cannot run here. */
static const char *find_nccl(void)
{
    struct step step = step_begin("the library");
    step_run(&step, &(struct command){.arguments = {bundled("gpu_experiments"), "nccl", choose_nccl()},
                                      .seconds = 20});
    step_take_figures(&step);
    const char *folder = formatted("%s/nccl", check.scratch);
    const char *path = json_string_value(step_value(&step, "file"));
    const char *missing = json_string_value(step_value(&step, "the loader's error"));
    bool is_ours = step_value(&step, "maker");
    if (missing)
        (check.nccl ? step_fail : step_skip)(&step, "no NCCL can be loaded; --nccl names one");
    else if (path && is_ours && !check.is_simulated)
        step_skip(&step, "it is shmccl's own, and not NVIDIA's");
    else if (path && !is_ours && check.is_simulated)
        step_skip(&step, "NVIDIA's NCCL needs NVIDIA's driver");
    else if (path && !is_ours && check.gpus == 1 &&
             json_integer_value(step_value(&step, "version")) < NCCL_THAT_SHARES)
        step_skip(&step, "ranks can share a GPU only from NCCL 2.30 on");
    else if (path && (mkdir(folder, 0700) != 0 || symlink(path, formatted("%s/libnccl.so.2", folder)) != 0))
        step_fail(&step, "no link to it can be made in %s", folder);
    return step_end(&step) ? folder : NULL;
}

void check_nccl(void)
{
    const char *folder = find_nccl();
    if (!folder)
        return;
    struct step step = step_begin(formatted("%d ranks of NCCL", rank_count()));
    struct command command = timed_bench("bench_any_nccl");
    command.libraries = folder;
    command.variables[0] = check.gpus == 1 ? "NCCL_MULTI_RANK_GPU_ENABLE=1" : NULL;
    const json_t *theirs = step_run(&step, &command) ? rows_of(&step) : NULL;
    if (theirs)
        add_timings(&step, theirs);
    if (!step_end(&step))
        return;

    step = step_begin(formatted("%d ranks of shmccl with its default plans", rank_count()));
    command = timed_bench("shmccl");
    const json_t *ours = step_run(&step, &command) ? rows_of(&step) : NULL;
    if (ours)
        add_timings(&step, ours);
    for (size_t index = 0; index < json_array_size(ours); index++) {
        const json_t *row = json_array_get(ours, index);
        step_figure(
            &step, formatted("time over NCCL's at %s", size_of(row)),
            json_real(timing_of(row, "time_us") / timing_of(json_array_get(theirs, index), "time_us")), "");
    }
    step_end(&step);
}
