/*
 * Usage: shmccl run -n 2 scaling WORK COUNT
 *
 * Does one kind of work COUNT times, and prints as JSON what that has cost the rank that it cost most.
 */
#include "base/clock.h"
#include "base/numbers.h"

#include <shmccl/shmccl.h>

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define IDLE_SECONDS 2.0

static void require(bool condition, const char *trouble)
{
    if (condition)
        return;
    fprintf(stderr, "scaling: %s\n", trouble);
    exit(EXIT_FAILURE);
}

static void check(shmccl_status status)
{
    require(status == SHMCCL_OK, shmccl_last_error());
}

/* ---- The kinds of work. Each gets `count` values, which hold their indexes, and room for as many requests
 * ---- */

struct work {
    shmccl_comm *comm;
    int count;
    int *values;
    shmccl_request **requests;
};

/* Rank 0 sends every value. Rank 1 receives them only then, and one at a time, from the middle or from the
 * end. */
static void exchange(const struct work *work, bool has_many_tags)
{
    int half = work->count / 2;
    bool is_sender = shmccl_comm_rank(work->comm) == 0;
    for (int index = 0; index < work->count && is_sender; index++)
        check(shmccl_isend(&work->values[index], 1, SHMCCL_INT32, 1, has_many_tags ? index : index >= half,
                           work->comm, &work->requests[index]));
    check(shmccl_barrier(work->comm));
    for (int turn = 0; turn < work->count; turn++) {
        int index = has_many_tags ? work->count - 1 - turn : (half + turn) % work->count;
        int value = index;
        if (!is_sender)
            check(shmccl_irecv(&value, 1, SHMCCL_INT32, 0, has_many_tags ? index : index >= half, work->comm,
                               &work->requests[index]));
        check(shmccl_request_wait(work->requests[index]));
        require(value == index, "a message is wrong");
    }
}

static void use_two_tags(const struct work *work)
{
    exchange(work, false);
}

static void use_many_tags(const struct work *work)
{
    exchange(work, true);
}

static void add_up(int *value, shmccl_comm *comm)
{
    check(shmccl_all_reduce(value, value, 1, SHMCCL_INT32, SHMCCL_SUM, comm, SHMCCL_HOST));
}

static void fill_a_group(const struct work *work)
{
    check(shmccl_group_start());
    for (int index = 0; index < work->count; index++)
        add_up(&work->values[index], work->comm);
    check(shmccl_group_end());
}

static void split(const struct work *work, bool should_destroy)
{
    for (int index = 0; index < work->count; index++) {
        shmccl_comm *subgroup;
        check(shmccl_comm_split(work->comm, 0, 0, NULL, &subgroup));
        add_up(&work->values[index], subgroup);
        if (should_destroy)
            shmccl_comm_destroy(subgroup);
    }
}

static void keep_subgroups(const struct work *work)
{
    split(work, false);
}

static void destroy_subgroups(const struct work *work)
{
    split(work, true);
}

static const struct kind {
    const char *name;
    void (*run)(const struct work *work);
} kinds[] = {{"messages", use_two_tags},
             {"tags", use_many_tags},
             {"group", fill_a_group},
             {"alive", keep_subgroups},
             {"destroyed", destroy_subgroups}};

/* ---- The costs ---- */

enum cost {
    WALL,
    CPU,
    MEMORY,
    DESCRIPTORS,
    THREADS,
    FILE_USED,
    FILE_LENGTH,
    IDLE,
    COST_COUNT
};

static const char *const cost_names[COST_COUNT] = {"wall_ms",         "cpu_ms",      "memory_mib",
                                                   "descriptors",     "threads",     "file_used_mib",
                                                   "file_length_mib", "idle_percent"};

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static double read_status(const char *label)
{
    FILE *file = fopen("/proc/self/status", "re");
    require(file, "cannot read /proc/self/status");
    double value = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, label, strlen(label)) == 0)
            value = strtod(line + strlen(label), NULL);
    fclose(file);
    return value;
}

static void inspect_descriptors(double *costs)
{
    glob_t paths;
    require(glob("/proc/self/fd/*", 0, NULL, &paths) == 0, "cannot list /proc/self/fd");
    for (size_t index = 0; index < paths.gl_pathc; index++) {
        char start[sizeof "/dev/shm"];
        struct stat facts;
        ssize_t length = readlink(paths.gl_pathv[index], start, sizeof start);
        costs[DESCRIPTORS] += length > 0;
        if (length == sizeof start && memcmp(start, "/dev/shm/", sizeof start) == 0 &&
            stat(paths.gl_pathv[index], &facts) == 0) {
            costs[FILE_USED] = (double)facts.st_blocks * S_BLKSIZE / MIB;
            costs[FILE_LENGTH] = (double)facts.st_size / MIB;
        }
    }
    globfree(&paths);
}

static void measure(const struct kind *kind, const struct work *work, double *costs)
{
    double resident_kib = read_status("VmRSS:");
    check(shmccl_barrier(work->comm));
    double cpu = cpu_seconds();
    double wall = clock_now();
    kind->run(work);
    costs[WALL] = (clock_now() - wall) * 1e3;
    costs[CPU] = (cpu_seconds() - cpu) * 1e3;
    check(shmccl_barrier(work->comm));
    costs[MEMORY] = (read_status("VmHWM:") - resident_kib) / KIB;
    costs[THREADS] = read_status("Threads:");
    inspect_descriptors(costs);
    if (kind->run != keep_subgroups)
        return;
    cpu = cpu_seconds();
    clock_sleep(IDLE_SECONDS);
    costs[IDLE] = (cpu_seconds() - cpu) / IDLE_SECONDS * 100;
}

int main(int argc, char **argv)
{
    const char *usage = "usage: shmccl run -n 2 scaling messages|tags|group|alive|destroyed COUNT";
    const struct kind *kind = NULL;
    for (size_t index = 0; argc == 3 && index < LENGTH_OF(kinds); index++)
        kind = strcmp(argv[1], kinds[index].name) == 0 ? &kinds[index] : kind;
    require(kind, usage);
    struct work work = {.count = (int)strtol(argv[2], NULL, 10)};
    check(shmccl_comm_init_env(NULL, &work.comm));
    require(work.count > 0 && shmccl_comm_size(work.comm) == 2, usage);
    work.values = malloc(work.count * sizeof *work.values);
    work.requests = (shmccl_request **)calloc(work.count, sizeof(shmccl_request *));
    require(work.values && work.requests, "out of memory");
    for (int index = 0; index < work.count; index++)
        work.values[index] = index;

    double costs[COST_COUNT] = {0};
    measure(kind, &work, costs);
    check(shmccl_all_reduce(costs, costs, COST_COUNT, SHMCCL_FLOAT64, SHMCCL_MAX, work.comm, SHMCCL_HOST));
    for (int cost = 0; cost < COST_COUNT && shmccl_comm_rank(work.comm) == 0; cost++)
        printf("%s\"%s\": %g%s", cost ? ", " : "{", cost_names[cost], costs[cost],
               cost + 1 < COST_COUNT ? "" : "}\n");
    shmccl_comm_destroy(work.comm);
    free(work.values);
    free((void *)work.requests);
    return EXIT_SUCCESS;
}
