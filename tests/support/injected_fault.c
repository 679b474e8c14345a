#include "support/injected_fault.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_SECONDS 1e-3
#define THREAD_EXIT_SECONDS 10

const struct outcome *ranks_survive(struct team team, uint64_t victims, rank_function *body,
                                    const void *argument)
{
    const struct outcome *outcome = ranks_try(team, body, argument);
    bool has_passed = !outcome->timed_out && !outcome->check_failed;
    for (int index = 0; index < team.size; index++)
        has_passed &= outcome->statuses[index] == 0 || (victims & rank_bit(index));
    cr_assert(has_passed, "%s%s", outcome->report, outcome->log);
    return outcome;
}

bool at_full_size(void)
{
    return getenv("TEST_FULL_SIZE") != NULL;
}

shmccl_status try_attach(const struct rank *rank, shmccl_comm *comm)
{
    return rank->device ? shmccl_comm_attach_device(comm, rank->device->ordinal) : SHMCCL_OK;
}

shmccl_status try_join(struct rank *rank)
{
    shmccl_status status = shmccl_comm_init(rank->job, rank->index, rank->size, rank->config, &rank->comm);
    return status == SHMCCL_OK ? try_attach(rank, rank->comm) : status;
}

shmccl_status try_finish(const struct rank *rank, shmccl_comm *comm, shmccl_status issued)
{
    if (rank->device) {
        char byte;
        device_copy(rank->device, &byte, rank->device->arena, sizeof byte);
    }
    return issued == SHMCCL_OK && rank->device ? shmccl_comm_synchronize(comm, rank->stream) : issued;
}

shmccl_status try_sum(const struct rank *rank, shmccl_comm *comm, size_t bytes)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, bytes, 0);
    uint32_t *values = (uint32_t *)buffer.contents;
    size_t count = bytes / sizeof *values;
    uint32_t size = shmccl_comm_size(comm);
    for (size_t index = 0; index < count; index++)
        values[index] = index + shmccl_comm_rank(comm);
    buffer_upload(&buffer);
    shmccl_status status = try_finish(
        rank, comm,
        shmccl_all_reduce(buffer.start, buffer.start, count, SHMCCL_INT32, SHMCCL_SUM, comm, rank->stream));
    buffer_download(&buffer);
    for (size_t index = 0; index < count && status == SHMCCL_OK; index++)
        CHECK(values[index] == (uint32_t)(index * size + size * (size - 1) / 2),
              "element %zu is wrong, and yet the status is good", index);
    buffer_free(&buffer);
    return status;
}

void check_death_was_noticed_in_time(double death)
{
    double seconds = clock_now() - death;
    CHECK(seconds < 1, "noticing the death took %.2f s: %s", seconds, shmccl_last_error());
}

void die_at(double moment)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = clock_timespec(moment)};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
              timer_settime(timer, TIMER_ABSTIME, &when, NULL) == 0,
          "cannot set a timer");
}

void await_state(pid_t process, char state)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    for (char found = 0; found != state; clock_sleep(POLL_SECONDS)) {
        FILE *file = fopen(path, "re");
        CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &found) == 1, "cannot read %s", path);
        fclose(file);
    }
}

pid_t fork_dependent(void)
{
    pid_t child = fork();
    CHECK(child >= 0, "cannot fork");
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

int reap(pid_t child)
{
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child, "cannot wait for a child");
    return status;
}

static int count_paths(const char *pattern)
{
    glob_t found;
    CHECK(glob(pattern, GLOB_NOSORT, NULL, &found) == 0, "nothing matches %s", pattern);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

struct resource_counts count_resources(void)
{
    struct resource_counts counts = {count_paths("/proc/self/fd/*"), 0, count_paths("/proc/self/task/*")};
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps, "cannot read the mappings");
    for (char line[512]; fgets(line, sizeof line, maps);)
        counts.mappings += strstr(line, "/dev/shm/shmccl.") || strstr(line, "/memfd:shmccl");
    fclose(maps);
    return counts;
}

void check_no_leak(struct resource_counts before)
{
    /* A joined thread stays in /proc for a moment. */
    struct resource_counts now;
    double deadline = clock_now() + THREAD_EXIT_SECONDS;
    while ((now = count_resources()).threads > before.threads && clock_now() < deadline)
        clock_sleep(POLL_SECONDS);
    CHECK(now.descriptors == before.descriptors && now.mappings == before.mappings &&
              now.threads <= before.threads,
          "%d descriptors, %d mappings and %d threads have become %d, %d and %d", before.descriptors,
          before.mappings, before.threads, now.descriptors, now.mappings, now.threads);
}
