#include "tools/common/loop/spawn.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct first_failure {
    _Atomic int status;
    char error[ERROR_TEXT_BYTES];
};

static shmccl_status work_in_session(const struct spawn *spawn, struct session *session)
{
    double seconds;
    TRY(session_open(session, spawn->uses_gpu));
    TRY(session_open_library(session, spawn->config, &seconds));
    TRY(spawn->work(session, spawn->data));
    TRY(session_close_library(session, &seconds));
    session_close(session);
    return SHMCCL_OK;
}

static void run_rank(const struct spawn *spawn, struct session *session, int rank,
                     struct first_failure *failure)
{
    session->launch.rank = session->launch.local_rank = rank;
    shmccl_status status = work_in_session(spawn, session);
    if (status == SHMCCL_OK)
        return;
    int none = SHMCCL_OK;
    if (atomic_compare_exchange_strong(&failure->status, &none, status))
        snprintf(failure->error, sizeof failure->error, "%s", shmccl_last_error());
    shmccl_comm_abort(shmccl_library_comm());
    shmccl_comm_abort(session->control);
}

shmccl_status spawn_run(const struct spawn *spawn)
{
    static int serial;
    static struct session session;
    session = (struct session){.launch = {.size = spawn->size, .local_size = spawn->size},
                               .library = &shmccl_library};
    snprintf(session.launch.job, sizeof session.launch.job, "shmccl-probe-%d-%d", getpid(), serial++);
    struct first_failure *failure =
        mmap(NULL, sizeof *failure, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (failure == MAP_FAILED)
        return error_system("cannot map memory for the ranks");

    pid_t ranks[SHMCCL_MAX_RANKS];
    for (int rank = 1; rank < spawn->size; rank++) {
        ranks[rank] = fork();
        if (ranks[rank] < 0)
            return error_system("cannot start rank %d", rank);
        if (ranks[rank] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            run_rank(spawn, &session, rank, failure);
            _exit(0);
        }
    }
    run_rank(spawn, &session, 0, failure);
    for (int rank = 1; rank < spawn->size; rank++)
        waitpid(ranks[rank], NULL, 0);
    shmccl_status status = failure->status;
    if (status != SHMCCL_OK)
        error_record("%s", failure->error);
    munmap(failure, sizeof *failure);
    return status;
}
