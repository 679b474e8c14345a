#include "tools/common/launcher/job.h"

#include "base/launch.h"
#include "base/numbers.h"
#include "base/process.h"
#include "tools/common/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define TORCH_DEFAULT_PORT 29500

/* For a PyTorch script's store; the library needs none. */
static int find_free_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return TORCH_DEFAULT_PORT;
    bool found = bind(probe, (struct sockaddr *)&address, length) == 0 &&
                 getsockname(probe, (struct sockaddr *)&address, &length) == 0;
    close(probe);
    return found ? ntohs(address.sin_port) : TORCH_DEFAULT_PORT;
}

static bool export_number(const char *name, int number, bool overwrite)
{
    char value[16];
    snprintf(value, sizeof value, "%d", number);
    return setenv(name, value, overwrite) == 0;
}

shmccl_status job_export_variables(const struct job *job)
{
    char name[64];
    snprintf(name, sizeof name, LAUNCH_RUN_PREFIX "%d-%08" PRIx32, (int)getpid(),
             (uint32_t)process_identity(PROCESS_SELF));
    const char *const variables[][2] = {
        {"SHMCCL_JOB", name},
        {"TORCHELASTIC_RUN_ID", name},
        {"TORCHELASTIC_RESTART_COUNT", "0"},
        {"TORCHELASTIC_MAX_RESTARTS", "0"},
        {"TORCHELASTIC_USE_AGENT_STORE", "False"}, /* so rank 0 serves the store */
        {"MASTER_ADDR", "127.0.0.1"},
        {"GROUP_RANK", "0"},
        {"GROUP_WORLD_SIZE", "1"},
        {"ROLE_NAME", "default"},
    };
    bool exported = export_number("WORLD_SIZE", job->size, true) &&
                    export_number("LOCAL_WORLD_SIZE", job->size, true) &&
                    export_number("ROLE_WORLD_SIZE", job->size, true) &&
                    export_number("MASTER_PORT", find_free_port(), true) &&
                    (!job->tags_output || export_number("PYTHONUNBUFFERED", 1, false));
    for (size_t index = 0; exported && index < LENGTH_OF(variables); index++)
        exported = setenv(variables[index][0], variables[index][1], true) == 0;
    return exported ? SHMCCL_OK : error_system("cannot set the ranks' variables");
}

static bool redirect(int from, int to)
{
    return from >= 0 && (from == to || dup2(from, to) == to);
}

/* In the new process. Returns only if it failed, with errno set. */
static void exec_rank(const struct job *job, int rank, const int output[2])
{
    const struct share *share = &job->shares[rank];
    if (share->is_bound && sched_setaffinity(0, sizeof share->cpus, &share->cpus) != 0)
        output_error("warning: cannot bind rank %d to its cores: %s", rank, strerror(errno));

    bool ready = export_number("RANK", rank, true) && export_number("LOCAL_RANK", rank, true) &&
                 export_number("ROLE_RANK", rank, true) &&
                 (job->size == 1 || export_number("OMP_NUM_THREADS", share->threads, false)) &&
                 (rank == 0 || redirect(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO)) &&
                 redirect(output[0], STDOUT_FILENO) && redirect(output[1], STDERR_FILENO) &&
                 sigprocmask(SIG_SETMASK, &job->signal_mask, NULL) == 0;
    if (ready)
        execvp(job->command[0], job->command);
}

static int report_failure(const struct job *job, int cause)
{
    const char *program = job->command[0];
    if (cause == ENOENT && !strchr(program, '/') && access(program, X_OK) == 0)
        output_error("cannot start %s: it is not on PATH; for the file in this folder, say ./%s", program,
                     program);
    else
        output_error("cannot start %s: %s", program, strerror(cause));
    return output_status_of_exec(cause);
}

int job_start_rank(const struct job *job, int rank, const int output[2], pid_t *process)
{
    /* A successful exec closes the pipe, and a failure sends its errno. */
    int exec_error[2];
    if (pipe2(exec_error, O_CLOEXEC) != 0)
        return report_failure(job, errno);
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            exec_rank(job, rank, output);
        int cause = errno;
        _exit(write(exec_error[1], &cause, sizeof cause) < 0 ? EXIT_FAILURE : EXIT_CANNOT_EXECUTE);
    }
    int cause = errno;
    close(exec_error[1]);
    bool started = child > 0 && read(exec_error[0], &cause, sizeof cause) <= 0;
    close(exec_error[0]);
    if (!started)
        return report_failure(job, cause);
    *process = child;
    return 0;
}
