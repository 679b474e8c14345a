/* The parts that train on the GPUs and compare with the CPU: train and pytorch. */
#include "base/numbers.h"
#include "gpu_check/report.h"
#include "gpu_check/step.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Another order of the sums moves the losses by 1e-7, and by more only where that flips a ReLU. */
#define LOSS_TOLERANCE 1e-3

static struct command trainer(const char *backend, int ranks)
{
    bool is_small = check.is_simulated;
    return (struct command){.arguments = {bundled("shmccl"), "run", "-n", formatted("%d", ranks),
                                          bundled("train_mnist"), "--verbose", "--data", check.data,
                                          "--backend", backend, "--hidden", is_small ? "24" : "128",
                                          "--batch", is_small ? "16" : "128", "--steps",
                                          is_small ? "12" : "60", "--test-rows", is_small ? "32" : "1000"},
                            .seconds = 15 + 5 * ranks};
}

/* Adds the figures of a run, and returns its losses. */
static const json_t *read_curve(struct step *step)
{
    json_t *losses = json_array();
    for (const char *at = step->out; (at = strstr(at, ": loss ")); at++)
        json_array_append_new(losses, json_real(strtod(at + strlen(": loss "), NULL)));
    step_figure(step, formatted("loss over %zu steps", json_array_size(losses)), losses, "");
    const char *accuracy = strstr(step->out, "test accuracy: ");
    if (accuracy)
        step_figure(step, "test accuracy", json_real(strtod(strchr(accuracy, ':') + 1, NULL)), "");
    if (!accuracy || json_array_size(losses) == 0)
        step_fail(step, "it printed no losses or no accuracy");
    return losses;
}

static void compare_curves(struct step *step, const json_t *losses, const json_t *on_cpu)
{
    double distance = 0;
    for (size_t index = 0; index < json_array_size(losses); index++)
        distance = fmax(distance, fabs(json_number_value(json_array_get(losses, index)) -
                                       json_number_value(json_array_get(on_cpu, index))));
    step_figure(step, "largest difference from the CPU's loss", json_real(distance), "");
    if (json_array_size(losses) != json_array_size(on_cpu))
        step_fail(step, "it made %zu steps, and the CPU %zu", json_array_size(losses),
                  json_array_size(on_cpu));
    else if (distance > LOSS_TOLERANCE)
        step_fail(step, "its loss is more than %g from the CPU's", LOSS_TOLERANCE);
}

static void compare_ranks(struct step *step)
{
    const char *first = strstr(step->out, "state checksum ");
    int alike = 0;
    for (const char *at = first; at && (at = strstr(at, rest_of_line(first))); at++)
        alike++;
    if (alike == rank_count())
        step_figure(step, "checksum of every rank's weights",
                    report_string(rest_of_line(first + strlen("state checksum "))), "");
    else
        step_fail(step, "the ranks' weights differ");
}

/* Whether every all-reduce on the GPUs that SHMCCL_LOG=info shows took the route, and there was one. */
static bool took_route(struct step *step, const struct variant *variant)
{
    bool has_any = false;
    for (const char *at = step->err; (at = strstr(at, "all_reduce of ")); at++) {
        const char *plan = rest_of_line(at);
        if (!strstr(plan, ", because ") || strstr(plan, " over host,"))
            continue;
        if (!step_expect_route(step, variant, plan))
            return false;
        has_any = true;
    }
    if (!has_any)
        step_fail(step, "the library logged no all-reduce on a GPU");
    return has_any;
}

static void train_on_gpus(const struct variant *variant, const json_t *on_cpu)
{
    struct step step = step_begin(formatted("%d ranks over %s", rank_count(), variant->name));
    struct command command = trainer("gpu", rank_count());
    memcpy(command.variables, variant->variables, sizeof variant->variables);
    command.variables[LENGTH_OF(variant->variables)] = "SHMCCL_LOG=info";
    if (step_run(&step, &command)) {
        /* Wrong numbers are a failure on whatever route they came by. */
        took_route(&step, variant);
        compare_curves(&step, read_curve(&step), on_cpu);
        compare_ranks(&step);
    }
    step_end(&step);
}

void check_training(void)
{
    struct step step = step_begin("1 rank on the CPU, as the reference");
    struct command command = trainer("cpu", 1);
    const json_t *on_cpu = step_run(&step, &command) ? read_curve(&step) : NULL;
    bool has_reference = step_end(&step);
    for (const struct variant *variant = variants(); variant->name; variant++) {
        if (has_reference)
            train_on_gpus(variant, on_cpu);
        else
            step_leave_out(variant->name, "there is no curve of the CPU to compare with");
    }
}

/* ddp.py's exit status if a prerequisite is missing. It prints which. */
#define STATUS_LACKING 77

static struct command python(const char *argument)
{
    const char *folder = formatted("%s/python", check.folder);
    const char *path = getenv("PYTHONPATH");
    return (struct command){
        .arguments = {check.python ? check.python : "python3", "-B", formatted("%s/ddp.py", folder),
                      argument},
        .variables = {formatted("PYTHONPATH=%s%s%s", folder, path ? ":" : "", path ? path : ""),
                      getenv("XDG_CACHE_HOME") ? NULL : formatted("XDG_CACHE_HOME=%s", check.scratch),
                      formatted("TMPDIR=%s", check.scratch), "SHMCCL_LOG=info"},
        .is_external = true};
}

/* Returns whether the steps that depend on this one can run. */
static bool prepare_pytorch(const char *name, const char *argument)
{
    struct step step = step_begin(name);
    struct command command = python(argument);
    command.seconds = 180;
    if (!step_run(&step, &command) && !check.python && step.status == STATUS_NOT_FOUND)
        step_skip(&step, "there is no python3; --python names one");
    else if (step.status == STATUS_LACKING)
        step_skip(&step, "%s", rest_of_line(step.out));
    step_take_figures(&step);
    return step_end(&step);
}

static void train_in_pytorch(const char *name, struct command command)
{
    struct step step = step_begin(name);
    command.seconds = 60 + 5 * rank_count();
    bool has_ended_well = step_run(&step, &command);
    step_take_figures(&step);
    if (has_ended_well && !strstr(step.err, "]: device "))
        step_fail(&step, "the library attached no GPU");
    step_end(&step);
}

void check_pytorch(void)
{
    const char *name = formatted("DDP with %d ranks", rank_count());
    if (check.is_simulated && !check.python) {
        step_leave_out(name, "a rehearsal uses PyTorch only if --python is given");
        return;
    }
    if (!prepare_pytorch("PyTorch finds a GPU", "--find"))
        return;
    struct command plugin = python(formatted("--ranks=%d", rank_count()));
    struct command exec = plugin;
    const char *const *words = plugin.arguments;
    const char *arguments[] = {bundled("shmccl"), "exec",   words[0],        words[1],
                               words[2],          words[3], "--backend=nccl"};
    memcpy(exec.arguments, arguments, sizeof arguments);
    train_in_pytorch(formatted("%s under exec", name), exec);
    if (prepare_pytorch("the plugin's adapter compiles", "--prepare"))
        train_in_pytorch(name, plugin);
}
