/* The parts that look at the machine and its driver: machine, doctor, costs and rules. */
#include "base/numbers.h"
#include "gpu_check/report.h"
#include "gpu_check/step.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* What follows the label in a file's first line that starts with it, or NULL. */
static const char *look_up(const char *path, const char *label)
{
    const char *found = NULL;
    FILE *file = fopen(path, "re");
    for (char line[512]; file && !found && fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            found = rest_of_line(line + strlen(label) + strspn(line + strlen(label), " \t:="));
    if (file)
        fclose(file);
    return found;
}

static void add_fact(struct step *step, const char *name, const char *text)
{
    if (text)
        step_figure(step, name, report_string(text), "");
}

static void describe_system(struct step *step, const char *about)
{
    struct utsname system;
    uname(&system);
    add_fact(step, "version", look_up(about, "version"));
    add_fact(step, "system", look_up("/etc/os-release", "PRETTY_NAME"));
    add_fact(step, "kernel", formatted("%s %s", system.release, system.machine));
    add_fact(step, "CPU", look_up("/proc/cpuinfo", "model name"));
    step_figure(step, "CPUs", json_integer(sysconf(_SC_NPROCESSORS_ONLN)), "");
    add_fact(step, "driver", look_up("/proc/driver/nvidia/version", "NVRM version"));
    static const char *const prefixes[] = {"SHMCCL_",      "NCCL_",        "CUDA_VISIBLE_", "CUDA_DEVICE_",
                                           "CUDA_LAUNCH_", "CUDA_MODULE_", "CUDA_MPS_"};
    for (char **variable = environ; *variable; variable++)
        for (size_t index = 0; index < LENGTH_OF(prefixes); index++)
            if (strncmp(*variable, prefixes[index], strlen(prefixes[index])) == 0)
                add_fact(step, "variable", *variable);
}

static void experiment(struct step *step, const char *name, double seconds)
{
    step_run(step, &(struct command){
                       .arguments = {bundled("gpu_experiments"), name, check.is_simulated ? "--small" : NULL},
                       .seconds = seconds});
    step_take_figures(step);
}

void check_machine(void)
{
    const char *about = formatted("%s/about.txt", check.folder);
    struct step step = step_begin("the system and its GPUs");
    describe_system(&step, about);
    experiment(&step, "devices", 60);

    const char *glibc = look_up(about, "glibc");
    const char *error = json_string_value(step_value(&step, "CUDA's error"));
    if (strstr(step.err, "GLIBC_") && glibc)
        step_fail(&step, "these programs need glibc %s or later; make the bundle on an older system", glibc);
    else if (error)
        step_fail(&step, "CUDA finds no GPU: %s", error);
    else if (step_value(&step, "runtime") && !check.is_simulated)
        step_fail(&step, "these GPUs are simulated, and --simulated was not given");
    if (step_end(&step))
        check.gpus = (int)json_integer_value(step_value(&step, "GPUs"));
}

static void show_command(const char *name, double seconds)
{
    struct step step = step_begin(formatted("shmccl %s", name));
    step_run(&step, &(struct command){.arguments = {bundled("shmccl"), name}, .seconds = seconds});
    step_keep_output(&step);
    step_end(&step);
}

void check_doctor(void)
{
    show_command("doctor", 30 + 30 * check.gpus);
    show_command("topo", 10 + 10 * check.gpus);
}

static void run_experiment(const char *name, const char *title)
{
    struct step step = step_begin(title);
    experiment(&step, name, 30);
    step_end(&step);
}

void check_costs(void)
{
    run_experiment("launch", "a launch");
    run_experiment("host-memory", "a read of host memory, and a system fence");
    run_experiment("stream-operations", "a stream write and wait");
    run_experiment("small-copy", "a small copy");
    run_experiment("queue-depth", "the depth of the launch queue");
}

void check_rules(void)
{
    run_experiment("hand-off", "a hand-off between kernels that spin in two processes");
    run_experiment("blocking-calls", "calls that block while a kernel spins");
    run_experiment("stream-waits", "stream waits on shared memory, and their release");
    run_experiment("error-codes", "error codes of IPC and of registration");
    run_experiment("dead-exporter", "memory whose exporter is killed");
    run_experiment("registration", "memfd, double mappings and a memlock limit of zero");
    run_experiment("host-function", "a host function");
    run_experiment("context", "a bare context");
    run_experiment("platform", "GeForce, WSL2 and the watchdog");
    if (check.gpus > 1)
        run_experiment("peers", "peer access and IPC between two GPUs");
    else
        step_leave_out("peer access and IPC between two GPUs", "there is only one GPU");
}
