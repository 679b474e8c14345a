/* Random calls and random kills. scripts/soak runs these two for much longer. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/injected_fault.h"
#include "support/trial.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_RANKS 6
#define USUAL_MOST_CALLS 2000
/* The reference is slow, so most calls are small. Small chunks make many rounds of those. */
#define LARGE_ONE_IN 1000
#define LARGE_BYTES (4 * MIB)
/* For stacks, and for what the allocator keeps at hand. */
#define RESIDENT_SLACK_BYTES MIB

struct job {
    uint64_t seed;
    uint64_t calls;
    size_t most_bytes;
    size_t large_bytes;
    bool as_threads;
    char settings[96];
    char name[64];
    int victim;
    bool dies_in_setup;
    double death;

    /* What the ranks found. */
    uint64_t large_calls;        /* of 128 KiB or more */
    int64_t growths[MOST_RANKS]; /* of resident memory */
    double called_at[MOST_RANKS];
    double returned_at[MOST_RANKS];
    bool came_late[MOST_RANKS];
};

static uint64_t number_from(const char *variable, uint64_t fallback)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : fallback;
}

static struct team draw_job(struct random *random, struct job *job)
{
    static const char *const algorithms[] = {"auto", "auto", "ring", "direct", "oneshot"};
    static const char *const chunk_sizes[] = {"auto", "auto", "4K", "256", "128"};
    size_t chunk_size = random_below(random, LENGTH_OF(chunk_sizes));
    *job = (struct job){.seed = random_bits(random), .victim = -1};
    job->most_bytes = random_one_in(random, 20) ? 64 * KIB : 2 * KIB;
    job->large_bytes = chunk_size < 3 ? LARGE_BYTES : 64 * KIB;
    snprintf(job->settings, sizeof job->settings, "algo=%s piece=%s",
             algorithms[random_below(random, LENGTH_OF(algorithms))], chunk_sizes[chunk_size]);
    snprintf(job->name, sizeof job->name, "soak-%d", getpid());
    return (struct team){2 + (int)random_below(random, MOST_RANKS - 1), job->settings, .seconds = 1800};
}

/* A job's last call is large, and so are a few others: from a 64th of `large_bytes` up to all of them. */
static struct call draw_call(struct random *random, const struct job *job, int size, bool is_last)
{
    struct call call = call_draw(random, size, job->most_bytes);
    if (is_last || random_one_in(random, LARGE_ONE_IN)) {
        size_t most = job->large_bytes / shmccl_dtype_size(call.dtype) >> random_below(random, 6);
        call.count = most - random_below(random, most / 2);
    }
    return call;
}

/* Every call that succeeds is checked against the reference. */
static shmccl_status make_calls(const struct rank *rank, struct job *job)
{
    struct random shared = {job->seed};
    struct random own = {job->seed + 1 + rank->index};
    shmccl_status status = SHMCCL_OK;
    for (uint64_t done = 0; done < job->calls && status == SHMCCL_OK; done++) {
        struct call call = draw_call(&shared, job, rank->size, done + 1 == job->calls);
        struct trial *trial = trial_prepare(rank, call);
        if (random_one_in(&own, 500))
            clock_sleep(1e-6 * (double)random_below(&own, 2000));
        job->called_at[rank->index] = clock_now();
        status = trial_issue(trial, SHMCCL_HOST);
        job->returned_at[rank->index] = clock_now();
        if (status == SHMCCL_OK)
            trial_verify(trial, SHMCCL_HOST);
        trial_free(trial);
        if (rank->index == 0)
            job->large_calls += call.count * shmccl_dtype_size(call.dtype) >= 128 * KIB;
    }
    return status;
}

/* ---- Leaks ---- */

/* The space that the library's files take in /dev/shm, also those that are unlinked. */
static uint64_t shared_bytes(void)
{
    glob_t links;
    uint64_t bytes = 0;
    CHECK(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &links) == 0, "cannot list the descriptors");
    for (size_t index = 0; index < links.gl_pathc; index++) {
        char target[256] = "";
        struct stat facts;
        if (readlink(links.gl_pathv[index], target, sizeof target - 1) > 0 &&
            strstr(target, "/dev/shm/shmccl.") && stat(links.gl_pathv[index], &facts) == 0)
            bytes += (uint64_t)facts.st_blocks * S_BLKSIZE;
    }
    globfree(&links);
    return bytes;
}

/*
 * Private memory that is in use. It is 0 under a sanitizer, which keeps freed blocks, and finds leaks itself.
 */
static int64_t resident_bytes(void)
{
    /* With these fixed, the allocator gives back what is freed. */
    if (!mallopt(M_MMAP_THRESHOLD, 128 * KIB) || !mallopt(M_TRIM_THRESHOLD, 128 * KIB))
        return 0;
    malloc_trim(0);
    FILE *file = fopen("/proc/self/smaps_rollup", "re");
    CHECK(file, "cannot read the size of the process");
    int64_t kibibytes = -1;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, "Anonymous:", strlen("Anonymous:")) == 0)
            kibibytes = strtoll(line + strlen("Anonymous:"), NULL, 10);
    fclose(file);
    CHECK(kibibytes > 0, "the size of the process is not shown");
    return kibibytes * (int64_t)KIB;
}

struct usage {
    struct resource_counts counts;
    uint64_t shared_bytes;
    int64_t resident_bytes;
};

/* One rank of each process measures, while all ranks wait. */
static struct usage measure_usage(const struct rank *rank, const struct job *job)
{
    struct usage usage = {0};
    ranks_barrier();
    if (rank->index == 0 || !job->as_threads)
        usage = (struct usage){count_resources(), shared_bytes(), resident_bytes()};
    ranks_barrier();
    return usage;
}

static void check_usage(const struct rank *rank, struct job *job, struct usage before)
{
    struct usage now = measure_usage(rank, job);
    if (rank->index == 0 || !job->as_threads)
        check_no_leak(before.counts);
    ranks_barrier();
    CHECK(now.shared_bytes == before.shared_bytes, "%" PRIu64 " bytes in /dev/shm have become %" PRIu64,
          before.shared_bytes, now.shared_bytes);
    int64_t growth = now.resident_bytes - before.resident_bytes;
    CHECK(growth < (int64_t)RESIDENT_SLACK_BYTES * (job->as_threads ? rank->size : 1),
          "resident memory grew by %" PRId64 " bytes", growth);
    job->growths[rank->index] = growth > job->growths[rank->index] ? growth : job->growths[rank->index];
}

static bool has_left_a_file(const struct job *job)
{
    char pattern[128];
    glob_t found;
    snprintf(pattern, sizeof pattern, "/dev/shm/shmccl.*.%s.*", job->name);
    bool has_found = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    return has_found;
}

/* ---- Calls ---- */

/* Neither the calls nor the communicator's whole life may leave anything. */
static void work(struct rank *rank)
{
    struct job *job = (struct job *)rank->argument;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* a huge page would look like a leak */
    struct usage at_start = measure_usage(rank, job);
    CHECK_OK(shmccl_comm_init(job->name, rank->index, rank->size, rank->config, &rank->comm));
    struct usage when_set_up = measure_usage(rank, job);
    CHECK_OK(make_calls(rank, job));
    check_usage(rank, job, when_set_up);
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    check_usage(rank, job, at_start);
}

Test(soak, mixed_calls_are_all_right_and_leak_nothing)
{
    struct random random = {number_from("SOAK_SEED", 1)};
    uint64_t wanted = number_from("SOAK_CALLS", 3000);
    struct job *job = shared_memory(sizeof *job);
    uint64_t done = 0;
    uint64_t large_calls = 0;
    int64_t growth = 0;
    int jobs = 0;
    for (; done < wanted; done += job->calls, jobs++) {
        struct team team = draw_job(&random, job);
        team.without_comm = true;
        team.as_threads = job->as_threads = jobs > 0 && random_one_in(&random, 4);
        /* The first job is long, so that it shows a leak of a few bytes a call. */
        uint64_t calls =
            jobs == 0 ? wanted / 10 : random_below(&random, smaller(wanted / 4 + 1, USUAL_MOST_CALLS));
        job->calls = smaller(wanted - done, 1 + calls);
        ranks_run(team, work, job);
        cr_assert(!has_left_a_file(job), "job %d left a file", jobs);
        large_calls += job->large_calls;
        for (int rank = 0; rank < team.size; rank++)
            growth = job->growths[rank] > growth ? job->growths[rank] : growth;
    }
    cr_log_info("%" PRIu64 " collectives in %d jobs were right on every rank, %" PRIu64
                " of them of 128 KiB or more; no process grew by more than %" PRId64 " KiB",
                done, jobs, large_calls, growth / (int64_t)KIB);
}

/* ---- Kills ---- */

static void schedule_death(const struct rank *rank, struct job *job, uint64_t most_microseconds)
{
    struct random random = {job->seed};
    if (rank->index == job->victim) {
        job->death = clock_now() + 1e-6 * (double)random_below(&random, most_microseconds);
        die_at(job->death);
    }
}

/* Whether the last error says "ranks 0 and 2 never arrived" or the like, of this one among others. */
static bool is_said_absent(int rank)
{
    const char *error = shmccl_last_error();
    const char *end = strstr(error, " never arrived");
    for (const char *at = end; at && at > error && *at != ':' && *at != ';'; at--)
        if (*at == '0' + rank)
            return true;
    return false;
}

static shmccl_status join_and_work(struct rank *rank, struct job *job)
{
    shmccl_config *config;
    CHECK_OK(shmccl_config_copy(rank->config, &config));
    CHECK_OK(shmccl_config_set(config, "timeout", job->dies_in_setup ? "0.5" : "60"));
    ranks_barrier();
    if (job->dies_in_setup)
        schedule_death(rank, job, 2000);
    job->called_at[rank->index] = clock_now();
    shmccl_status status = shmccl_comm_init(job->name, rank->index, rank->size, config, &rank->comm);
    job->returned_at[rank->index] = clock_now();
    shmccl_config_destroy(config);
    if (!job->dies_in_setup)
        schedule_death(rank, job, 20000);
    return status == SHMCCL_OK ? make_calls(rank, job) : status;
}

static void work_until_a_death(struct rank *rank)
{
    struct job *job = (struct job *)rank->argument;
    struct resource_counts before = count_resources();
    shmccl_status status = join_and_work(rank, job);
    /* A timeout is acceptable only if the victim died before it had joined this rank's control block. */
    job->came_late[rank->index] =
        job->dies_in_setup && status == SHMCCL_ERR_TIMEOUT && is_said_absent(job->victim);
    char victim[32];
    snprintf(victim, sizeof victim, "rank %d (pid", job->victim);
    if (!job->came_late[rank->index])
        CHECK_ERROR(status, SHMCCL_ERR_PEER_LOST, victim);
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    check_no_leak(before);
}

/* The longest that a survivor was in a call after the death, or -1 if none could have known of it. */
static double find_delay(const struct job *job, int size)
{
    double longest = -1;
    for (int rank = 0; rank < size; rank++)
        if (rank != job->victim && !job->came_late[rank])
            longest = fmax(longest, job->returned_at[rank] - fmax(job->death, job->called_at[rank]));
    return longest;
}

Test(soak, random_kills_are_each_named_within_a_second_and_leave_nothing_behind)
{
    struct random random = {number_from("SOAK_SEED", 1)};
    uint64_t kills = number_from("SOAK_KILLS", 30);
    struct job *job = shared_memory(sizeof *job);
    double longest = 0;
    uint64_t unseen = 0;
    uint64_t slow = 0;
    for (uint64_t kill = 0; kill < kills; kill++) {
        struct team team = draw_job(&random, job);
        team.without_comm = true;
        job->calls = UINT64_MAX;
        job->victim = (int)random_below(&random, team.size);
        job->dies_in_setup = kill + 1 < kills && random_one_in(&random, 5);
        ranks_survive(team, rank_bit(job->victim), work_until_a_death, job);
        cr_assert(job->dies_in_setup || !has_left_a_file(job), "kill %" PRIu64 " left a file", kill);
        double delay = find_delay(job, team.size);
        cr_assert(delay < 1, "kill %" PRIu64 " was named after %.2f s", kill, delay);
        longest = fmax(longest, delay);
        unseen += delay < 0;
        slow += delay > 0.1;
    }
    cr_log_info("%" PRIu64 " kills, %" PRIu64
                " of them before the victim had met anybody; the others were named "
                "within %.0f ms, and %" PRIu64 " took more than 100 ms",
                kills, unseen, longest * 1e3, slow);
}
