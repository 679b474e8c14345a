/* Random calls and random kills. scripts/soak runs these two for much longer. */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/mishap.h"
#include "support/trial.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_RANKS 6
#define MOST_CALLS_PER_JOB 2000

struct job {
    uint64_t seed;
    uint64_t calls;
    size_t most_bytes;
    char settings[96];
    char name[64];
    int victim;
    bool dies_in_setup;
    double death;
    double delays[MOST_RANKS]; /* from the death to the error */
};

static uint64_t number_from(const char *variable, uint64_t fallback)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : fallback;
}

static struct team draw_job(struct random *random, struct job *job)
{
    static const char *const algorithms[] = {"auto", "auto", "ring", "direct", "oneshot"};
    static const char *const pieces[] = {"auto", "128", "256", "4K"};
    *job = (struct job){.seed = random_bits(random), .victim = -1};
    /* The reference is slow, and small pieces make many rounds of little data. */
    job->most_bytes = random_one_in(random, 20) ? 64 * KIB : 2 * KIB;
    snprintf(job->settings, sizeof job->settings, "algo=%s piece=%s",
             algorithms[random_below(random, LENGTH_OF(algorithms))],
             pieces[random_below(random, LENGTH_OF(pieces))]);
    snprintf(job->name, sizeof job->name, "soak-%d", getpid());
    return (struct team){2 + (int)random_below(random, MOST_RANKS - 1), job->settings, .seconds = 600};
}

/* Every call that succeeds is checked against the reference. */
static shmccl_status make_calls(const struct rank *rank, const struct job *job)
{
    struct random shared = {job->seed};
    struct random own = {job->seed + 1 + rank->index};
    shmccl_status status = SHMCCL_OK;
    for (uint64_t call = 0; call < job->calls && status == SHMCCL_OK; call++) {
        struct trial *trial = trial_prepare(rank, call_draw(&shared, rank->size, job->most_bytes));
        if (random_one_in(&own, 500))
            clock_sleep(1e-6 * (double)random_below(&own, 2000));
        status = trial_issue(trial, SHMCCL_HOST);
        if (status == SHMCCL_OK)
            trial_verify(trial, SHMCCL_HOST);
        trial_free(trial);
    }
    return status;
}

static void work(struct rank *rank)
{
    CHECK_OK(make_calls(rank, rank->argument));
}

Test(soak, mixed_calls_are_all_right)
{
    struct random random = {number_from("SOAK_SEED", 1)};
    uint64_t wanted = number_from("SOAK_CALLS", 3000);
    uint64_t done = 0;
    for (struct job job; done < wanted; done += job.calls) {
        struct team team = draw_job(&random, &job);
        team.as_threads = random_one_in(&random, 4);
        job.calls =
            smaller(wanted - done, 1 + random_below(&random, smaller(wanted / 4 + 1, MOST_CALLS_PER_JOB)));
        ranks_run(team, work, &job);
    }
    cr_log_info("%" PRIu64 " collectives were right on every rank", done);
}

static void doom(const struct rank *rank, struct job *job, uint64_t most_microseconds)
{
    struct random random = {job->seed};
    if (rank->index == job->victim) {
        job->death = clock_now() + 1e-6 * (double)random_below(&random, most_microseconds);
        die_at(job->death);
    }
}

static void work_until_a_death(struct rank *rank)
{
    struct job *job = (struct job *)rank->argument;
    struct census before = census_take();
    shmccl_config *config;
    CHECK_OK(shmccl_config_copy(rank->config, &config));
    CHECK_OK(shmccl_config_set(config, "timeout", job->dies_in_setup ? "0.5" : "60"));
    ranks_meet();
    if (job->dies_in_setup)
        doom(rank, job, 2000);
    shmccl_status status = shmccl_comm_init(job->name, rank->index, rank->size, config, &rank->comm);
    if (!job->dies_in_setup)
        doom(rank, job, 20000);
    if (status == SHMCCL_OK)
        status = make_calls(rank, job);

    /* Whoever comes after the rendezvous has broken up finds nobody there. */
    char victim[32];
    snprintf(victim, sizeof victim, "rank %d (pid", job->victim);
    if (!job->dies_in_setup || status != SHMCCL_ERR_TIMEOUT) {
        CHECK_ERROR(status, SHMCCL_ERR_PEER_LOST, victim);
        job->delays[rank->index] = clock_now() - job->death;
    }
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    shmccl_config_destroy(config);
    census_check(before);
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

Test(soak, random_kills_are_all_named_and_leave_nothing_behind)
{
    struct random random = {number_from("SOAK_SEED", 1)};
    uint64_t kills = number_from("SOAK_KILLS", 30);
    struct job *job = shared_memory(sizeof *job);
    double longest = 0;
    for (uint64_t kill = 0; kill < kills; kill++) {
        struct team team = draw_job(&random, job);
        team.without_comm = true;
        job->calls = UINT64_MAX;
        job->victim = (int)random_below(&random, team.size);
        job->dies_in_setup = kill + 1 < kills && random_one_in(&random, 5);
        ranks_survive(team, rank_bit(job->victim), work_until_a_death, job);
        cr_assert(job->dies_in_setup || !has_left_a_file(job), "kill %" PRIu64 " left a file", kill);
        for (int rank = 0; rank < team.size; rank++)
            longest = job->delays[rank] > longest ? job->delays[rank] : longest;
    }
    cr_log_info("%" PRIu64 " kills; the longest time from a death to its report was %.0f ms", kills,
                longest * 1e3);
}
