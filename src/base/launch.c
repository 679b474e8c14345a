/*
 * Launchers nest (torchrun under srun, mpirun in a container that sets RANK), and the outer one's variables
 * are inherited. A family is the set of variables that one launcher sets. The innermost is the one whose
 * values the fewest ancestors of this process were started with. The first ancestor that lacks them is the
 * launcher, however many wrappers lie between.
 */
#include "base/launch.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/process.h"
#include "base/text.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Ids above this stand for a batch script or an interactive shell, which is one process. */
#define SLURM_LAST_REAL_STEP 0xfffffff0

enum role {
    RANK,
    SIZE,
    LOCAL_RANK,
    LOCAL_SIZE,
    ROLE_COUNT
};

struct family {
    const char *launcher;
    /* One for each role, then any others that the launcher sets anew and that wrappers leave alone. */
    const char *variables[ROLE_COUNT + 3];
    bool (*is_present)(void);
    uint64_t (*digest_job)(const struct family *family);
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return parse_is_blank(value) ? NULL : value;
}

static uint64_t digest_variables(uint64_t digest, const char *const *names)
{
    for (; *names; names++)
        digest = hash_text(digest, variable(*names) ? variable(*names) : "");
    return digest;
}

/* Returns what follows the digits, or NULL if there are none or they do not fit. */
static const char *scan_number(const char *text, int *number)
{
    text += strspn(text, " \t");
    if (*text < '0' || *text > '9')
        return NULL;
    char *rest;
    unsigned long long value = strtoull(text, &rest, 10);
    *number = (int)smaller(value, INT_MAX);
    return value <= INT_MAX ? rest : NULL;
}

/* Leaves `number` alone if the variable is not set. */
static shmccl_status read_number(const char *name, int least, int *number)
{
    const char *text = variable(name);
    if (!text)
        return SHMCCL_OK;
    const char *rest = scan_number(text, number);
    if (!rest || !parse_is_blank(rest) || *number < least)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is \"%.100s\", but it takes a whole number of %d or more",
                         name, text, least);
    return SHMCCL_OK;
}

/* Returns how many wrappers lie between this process and the family's launcher. */
static int find_launcher(const struct family *family, pid_t *launcher)
{
    int wrappers = 0;
    *launcher = process_parent(PROCESS_SELF);
    for (; *launcher > 0 && process_started_with(*launcher, family->variables); wrappers++)
        *launcher = process_parent(*launcher);
    return wrappers;
}

static uint64_t digest_launcher(const struct family *family)
{
    pid_t launcher;
    find_launcher(family, &launcher);
    return process_identity(launcher);
}

/* ---- srun ---- */

/* A batch script has SLURM_PROCID=0 and SLURM_NTASKS too, but it is no task of a step. */
static bool srun_is_present(void)
{
    const char *step = variable("SLURM_STEP_ID");
    if (step)
        return strtoull(step, NULL, 10) <= SLURM_LAST_REAL_STEP;
    return variable("SLURM_PROCID") && !parse_is_word(variable("SLURM_PROCID"), "0");
}

static uint64_t srun_digest_job(const struct family *family)
{
    (void)family;
    return digest_variables(0, (const char *[]){"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID",
                                                "SLURM_RESTART_COUNT", NULL});
}

/* "4(x2),3" is four tasks on each of two nodes, and three on a third. */
static shmccl_status srun_read_local_size(const char *name, int *local_size)
{
    int node = 0;
    TRY(read_number("SLURM_NODEID", 0, &node));
    const char *list = variable(name);
    if (!list)
        return SHMCCL_OK;
    for (const char *rest = list; (rest = scan_number(rest, local_size)); rest++) {
        int nodes = 1;
        if (strncmp(rest, "(x", 2) == 0) {
            rest = scan_number(rest + 2, &nodes);
            if (!rest || *rest++ != ')')
                break;
        }
        if (node < nodes && (*rest == ',' || parse_is_blank(rest)))
            return SHMCCL_OK;
        if (*rest != ',')
            break;
        node -= nodes;
    }
    return error_set(SHMCCL_ERR_ARGUMENT,
                     "%s is \"%.100s\", but it takes a list such as 4(x2),3 with an entry for SLURM_NODEID",
                     name, list);
}

static const struct family srun = {
    "srun",
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_ID"},
    srun_is_present,
    srun_digest_job,
};

/* ---- mpirun ---- */

static bool open_mpi_is_present(void)
{
    return variable("OMPI_COMM_WORLD_RANK") || variable("OMPI_COMM_WORLD_SIZE");
}

/* Version 4's namespace has only 16 bits that differ between jobs, but its transport key is random. */
static uint64_t open_mpi_digest_job(const struct family *family)
{
    if (!variable("PMIX_NAMESPACE"))
        return digest_launcher(family);
    return digest_variables(0, (const char *[]){"PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR",
                                                "OMPI_MCA_orte_precondition_transports", NULL});
}

static const struct family open_mpi = {
    "Open MPI",
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
    open_mpi_is_present,
    open_mpi_digest_job,
};

/* srun --mpi=pmi2 sets PMI_RANK and PMI_SIZE as well, but not the local ones. */
static bool mpich_is_present(void)
{
    if (variable("MPI_LOCALRANKID"))
        return true;
    return (variable("PMI_RANK") || variable("PMI_SIZE")) && !srun_is_present();
}

/* No variable of MPICH names the job. */
static const struct family mpich = {
    "MPICH",
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_FD"},
    mpich_is_present,
    digest_launcher,
};

/* All but torchrun, in the order in which they usually nest, innermost first. That order settles a tie. */
static const struct family *const other_families[] = {&open_mpi, &mpich, &srun, NULL};

/* ---- torchrun, and all that sets its variables ---- */

static bool torch_is_present(void)
{
    return variable("RANK") || variable("WORLD_SIZE") || variable("LOCAL_RANK") ||
           variable("LOCAL_WORLD_SIZE");
}

/* The launcher of the same size that a script may have copied RANK and WORLD_SIZE from. */
static const struct family *find_original(void)
{
    for (const struct family *const *other = other_families; *other; other++) {
        const char *size = variable((*other)->variables[SIZE]);
        if ((*other)->is_present() && size && parse_is_word(size, variable("WORLD_SIZE")))
            return *other;
    }
    return NULL;
}

/* Ranks that were started by hand may come from different terminals, so their port alone counts. */
static uint64_t torch_digest_job(const struct family *family)
{
    uint64_t digest = digest_variables(
        0, (const char *[]){"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT", NULL});
    /* The default run id is "none" for every job, and the default port is a constant too. */
    if (variable("TORCHELASTIC_RUN_ID"))
        return hash_word(digest, digest_launcher(family));
    const struct family *original = find_original();
    if (original)
        return hash_word(digest, original->digest_job(original));
    return variable("MASTER_PORT") ? digest : digest_launcher(family);
}

static const struct family torch = {
    "torchrun",
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID",
     "TORCHELASTIC_ERROR_FILE"},
    torch_is_present,
    torch_digest_job,
};

/* ---- Reading one family ---- */

static const char *size_name(const struct family *family)
{
    bool falls_back = family == &srun && !variable(srun.variables[SIZE]) && variable("SLURM_NTASKS");
    return falls_back ? "SLURM_NTASKS" : family->variables[SIZE];
}

static shmccl_status require_equal(const char *name, const struct family *other, const char *other_name)
{
    int value = -1;
    int other_value = -1;
    TRY(read_number(name, 0, &value));
    TRY(read_number(other_name, 0, &other_value));
    if (value == other_value || value < 0 || other_value < 0)
        return SHMCCL_OK;
    return error_set(SHMCCL_ERR_ARGUMENT,
                     "%s is %d, but %s, from %s, is %d; unset RANK and WORLD_SIZE, or set them in each task",
                     name, value, other_name, other->launcher, other_value);
}

/* srun hands a batch script's exports to every task, where they look as new as its own variables. */
static shmccl_status refuse_stale_torch(const struct family *other)
{
    if (variable("TORCHELASTIC_RUN_ID"))
        return SHMCCL_OK;
    int size = 1;
    TRY(read_number(size_name(other), 1, &size));
    if (size == 1)
        return SHMCCL_OK;
    TRY(require_equal(torch.variables[SIZE], other, size_name(other)));
    return require_equal(torch.variables[RANK], other, other->variables[RANK]);
}

static int count_wrappers(const struct family *family)
{
    pid_t launcher;
    return family->is_present() ? find_launcher(family, &launcher) : INT_MAX;
}

/* Gives NULL if there is no launcher. */
static shmccl_status find_innermost(const struct family **innermost)
{
    const struct family *other = NULL;
    int fewest = INT_MAX;
    for (size_t index = 0; other_families[index]; index++) {
        int wrappers = count_wrappers(other_families[index]);
        if (wrappers < fewest) {
            other = other_families[index];
            fewest = wrappers;
        }
    }
    *innermost = other;
    /* Batch scripts often export WORLD_SIZE alone. */
    if (!torch.is_present() || (other && !variable("RANK")))
        return SHMCCL_OK;
    int wrappers = count_wrappers(&torch);
    if (wrappers <= fewest)
        *innermost = &torch;
    return other && wrappers == fewest ? refuse_stale_torch(other) : SHMCCL_OK;
}

static shmccl_status require(const struct family *family, const char *name)
{
    if (variable(name))
        return SHMCCL_OK;
    char others[256];
    struct text list = text_over(others, sizeof others);
    for (const char *const *other = family->variables; *other; other++)
        if (variable(*other))
            text_add(&list, "%s%s=%.20s", list.length ? ", " : "", *other, variable(*other));
    return error_set(SHMCCL_ERR_ARGUMENT, "%s is not set, although other variables of %s are (%s)", name,
                     family->launcher, others);
}

static shmccl_status require_below(const char *name, int value, const char *limit_name, int limit)
{
    if (value < limit)
        return SHMCCL_OK;
    return error_set(SHMCCL_ERR_ARGUMENT, "%s is %d, but it must be below %s, which is %d", name, value,
                     limit_name, limit);
}

static shmccl_status read_numbers(const struct family *family, struct launch *launch)
{
    const char *names[ROLE_COUNT];
    memcpy(names, family->variables, sizeof names);
    if (family == &srun) {
        TRY(require(family, "SLURM_JOB_ID"));
        TRY(require(family, "SLURM_STEP_ID"));
        names[SIZE] = size_name(family);
        if (names[SIZE] != family->variables[SIZE])
            names[LOCAL_SIZE] = "SLURM_TASKS_PER_NODE";
    }
    if (family == &torch && !variable(names[LOCAL_SIZE]) && variable("LOCAL_SIZE")) {
        names[LOCAL_SIZE] = "LOCAL_SIZE";
        launch->launcher = "DeepSpeed";
    }
    TRY(require(family, names[RANK]));
    TRY(require(family, names[SIZE]));
    TRY(read_number(names[RANK], 0, &launch->rank));
    TRY(read_number(names[SIZE], 1, &launch->size));
    TRY(require_below(names[RANK], launch->rank, names[SIZE], launch->size));

    launch->local_size = launch->size;
    TRY(family == &srun ? srun_read_local_size(names[LOCAL_SIZE], &launch->local_size)
                        : read_number(names[LOCAL_SIZE], 1, &launch->local_size));
    if (launch->local_size > launch->size)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is %d, but it cannot be above %s, which is %d",
                         names[LOCAL_SIZE], launch->local_size, names[SIZE], launch->size);
    if (launch->local_size < launch->size)
        TRY(require(family, names[LOCAL_RANK]));
    launch->local_rank = launch->rank;
    TRY(read_number(names[LOCAL_RANK], 0, &launch->local_rank));
    return require_below(names[LOCAL_RANK], launch->local_rank,
                         names[variable(names[LOCAL_SIZE]) ? LOCAL_SIZE : SIZE], launch->local_size);
}

static shmccl_status name_job(const struct family *family, struct launch *launch)
{
    const char *given = variable("SHMCCL_JOB");
    if (given && strncmp(given, LAUNCH_RUN_PREFIX, strlen(LAUNCH_RUN_PREFIX)) == 0) {
        /* A name inherited from an outer `shmccl run` would be shared by all the jobs its ranks start. */
        const char *run = variable("TORCHELASTIC_RUN_ID");
        if (family == &torch && run && strcmp(run, given) == 0)
            launch->launcher = "shmccl run";
        else
            given = NULL;
    }
    if (given && strlen(given) >= sizeof launch->job)
        return error_set(SHMCCL_ERR_ARGUMENT, "SHMCCL_JOB has %zu characters, but it takes at most %zu",
                         strlen(given), sizeof launch->job - 1);

    struct text job = text_over(launch->job, sizeof launch->job);
    if (given)
        text_add(&job, "%s", given);
    else
        text_add(&job, "job-%016" PRIx64, hash_text(family->digest_job(family), family->launcher));
    return SHMCCL_OK;
}

static const char *find_hint(const struct family *family)
{
    const struct family *original = family == &torch ? find_original() : family;
    if (original == &srun && variable("SLURM_PTY_PORT"))
        return "The rank and size come from `srun --pty`. If that started a shell, only task 0 runs what you "
               "type: start the program with `shmccl run`, or ask srun for one task (-n 1).";
    struct launch outer = {0};
    if (original && original != family && read_numbers(original, &outer) == SHMCCL_OK &&
        outer.local_size < outer.size)
        return "RANK and WORLD_SIZE seem to be copied from a launcher that has spread its ranks over several "
               "nodes; shmccl supports one node only.";
    return NULL;
}

shmccl_status launch_read(struct launch *launch)
{
    struct launch read = {.size = 1, .local_size = 1};
    const struct family *family;
    TRY(find_innermost(&family));
    if (family) {
        read.launcher = family->launcher;
        TRY(read_numbers(family, &read));
        TRY(name_job(family, &read));
        read.hint = find_hint(family);
    } else {
        struct text job = text_over(read.job, sizeof read.job);
        text_add(&job, "alone-%016" PRIx64, hash_word(process_identity(PROCESS_SELF), (uint64_t)getpid()));
    }
    *launch = read;
    return SHMCCL_OK;
}

shmccl_status launch_explain(const struct launch *launch, shmccl_status status)
{
    if (status != SHMCCL_ERR_TIMEOUT || !launch->hint)
        return status;
    int room = ERROR_TEXT_BYTES - (int)strlen(launch->hint) - 2;
    return error_set(status, "%.*s\n%s", room, shmccl_last_error(), launch->hint);
}
