/* `shmccl tune`: times each candidate under the very setting that would choose it. */
#include "comm/comm.h"
#include "tools/commands.h"
#include "tools/common/loop/start.h"
#include "tools/common/loop/trial.h"
#include "tools/common/output.h"
#include "tools/tune/candidates.h"

#include <stdlib.h>

#define FIRST_BYTES KIB
#define DEFAULT_LAST_BYTES (64 * MIB)
#define SIMULATED_LAST_BYTES (16 * KIB)
#define LARGEST_LAST_BYTES (1024 * MIB)
/* Each time is the best of this many passes. They lie far apart, so that a disturbance spoils only one. */
#define PASSES 3
/* A sample costs about three times its length, with the search for its number of calls and the set-up. */
#define OVERHEAD 3

struct tuner {
    struct start start;
    uint64_t last_bytes;
    uint64_t nanoseconds;
    bool wants_json;

    struct session session;
    struct buffers buffers;
    struct contest contest;
};

static shmccl_status open_with(struct tuner *tuner, struct tuned_range candidate)
{
    const char *const values[][2] = {{"algo", "auto"}, {"route", "auto"}, {"piece", "auto"}, {"log", "off"}};
    struct tuning tuning = candidate_tuning(candidate);
    shmccl_config *config;
    double seconds;
    TRY(shmccl_config_create(&config));
    shmccl_status status = shmccl_config_set(config, "tune", tuning_show(&tuning).text);
    for (size_t index = 0; index < LENGTH_OF(values) && status == SHMCCL_OK; index++)
        status = shmccl_config_set(config, values[index][0], values[index][1]);
    if (status == SHMCCL_OK)
        status = session_open_library(&tuner->session, config, &seconds);
    shmccl_config_destroy(config);
    return status;
}

static shmccl_status list_candidates(struct tuner *tuner)
{
    double seconds;
    TRY(open_with(tuner, (struct tuned_range){.most_bytes = UINT64_MAX}));
    const shmccl_comm *comm = shmccl_library_comm();
    candidates_list(&tuner->contest, comm->team.size, comm->gpu ? gpu_fabric(comm->gpu) : NULL,
                    &comm->team.settings);
    return session_close_library(&tuner->session, &seconds);
}

static shmccl_status time_sample(struct tuner *tuner, int which, int candidate, int size,
                                 const struct method *method)
{
    struct scores *scores = &tuner->contest.scores[which];
    struct operation operation = {
        .collective = tuned_collectives[which], .dtype = SHMCCL_FLOAT32, .is_in_place = true};
    struct timing timing;
    operation_resize(&operation, scores->sizes[size], tuner->session.launch.size);
    TRY(trial_run(&tuner->session, method, &tuner->buffers, operation, &timing));
    if (timing.wrong)
        return error_set(SHMCCL_ERR_MISMATCH, "%s gave wrong results in %s; see `shmccl doctor`",
                         candidate_name(&scores->candidates[candidate]).text,
                         operation_traits(&operation)->name);
    double *best = &scores->seconds[candidate][size];
    *best = *best > 0 && *best < timing.seconds ? *best : timing.seconds;
    return SHMCCL_OK;
}

/* The library is opened only if the candidate has a sample of its own. */
static shmccl_status time_candidate(struct tuner *tuner, int candidate, const struct method *method)
{
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++) {
        struct scores *scores = &tuner->contest.scores[which];
        for (int size = 0; size < scores->size_count; size++) {
            int timed_as = tuner->contest.timed_as[which][candidate][size];
            if (timed_as == candidate && !shmccl_library_comm())
                TRY(open_with(tuner, scores->candidates[candidate]));
            if (timed_as == candidate)
                TRY(time_sample(tuner, which, candidate, size, method));
            else if (timed_as != NOT_SERVED)
                scores->seconds[candidate][size] = scores->seconds[timed_as][size];
        }
    }
    double seconds;
    return shmccl_library_comm() ? session_close_library(&tuner->session, &seconds) : SHMCCL_OK;
}

static shmccl_status measure(struct tuner *tuner)
{
    struct scores *scores = tuner->contest.scores;
    bool is_simulated = tuner->session.memory.is_simulated;
    uint64_t last = tuner->last_bytes ? tuner->last_bytes
                    : is_simulated    ? SIMULATED_LAST_BYTES
                                      : DEFAULT_LAST_BYTES;
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++)
        for (uint64_t bytes = FIRST_BYTES; bytes <= last; bytes *= 4)
            scores[which].sizes[scores[which].size_count++] = bytes;
    TRY(buffers_allocate(&tuner->session.memory, last, true, &tuner->buffers));
    TRY(list_candidates(tuner));

    int passes = is_simulated ? 1 : PASSES;
    double seconds =
        is_simulated ? 0
                     : (double)tuner->nanoseconds * 1e-9 / (passes * OVERHEAD * tuner->contest.sample_count);
    struct method method = {.checks = 1, .iterations = 1, .seconds = seconds, .aggregation = AGGREGATE_MAX};
    for (int pass = 0; pass < passes; pass++) {
        for (int candidate = 0; candidate < scores->candidate_count; candidate++) {
            if (tuner->session.launch.rank == 0)
                output_progress("Pass %d of %d, plan %d of %d: %s", pass + 1, passes, candidate + 1,
                                scores->candidate_count, candidate_name(&scores->candidates[candidate]).text);
            TRY(time_candidate(tuner, candidate, &method));
        }
    }
    buffers_release(&tuner->session.memory, &tuner->buffers);
    return SHMCCL_OK;
}

static json_t *sizes_json(const struct scores *scores, const int *picks)
{
    json_t *sizes = json_array();
    for (int size = 0; size < scores->size_count; size++) {
        json_t *times = json_object();
        for (int candidate = 0; candidate < scores->candidate_count; candidate++)
            if (scores->seconds[candidate][size] > 0)
                json_object_set_new(times, candidate_name(&scores->candidates[candidate]).text,
                                    json_real(scores->seconds[candidate][size] * 1e6));
        json_array_append_new(
            sizes, json_pack("{sI ss so}", "size", (json_int_t)scores->sizes[size], "chosen",
                             candidate_name(&scores->candidates[picks[size]]).text, "time_us", times));
    }
    return sizes;
}

static void print_gains(const struct tuner *tuner, int which, const int *picks)
{
    static const char *const titles[TUNED_COLLECTIVE_COUNT] = {"All-reduce", "All-gather", "Reduce-scatter"};
    const struct scores *scores = &tuner->contest.scores[which];
    int tried = 0;
    for (int candidate = 0; candidate < scores->candidate_count; candidate++) {
        bool has_time = false;
        for (int size = 0; size < scores->size_count; size++)
            has_time |= scores->seconds[candidate][size] > 0;
        tried += has_time;
    }
    fprintf(stderr, "%s of %d ranks on %s buffers; %d plans tried.\n\n%10s  %12s  %12s  %6s  %s\n",
            titles[which], tuner->session.launch.size, tuner->start.wants_gpu ? "GPU" : "host", tried, "size",
            "default (us)", "tuned (us)", "gain", "plan");
    for (int size = 0; size < scores->size_count; size++) {
        double before = scores->seconds[0][size];
        double after = scores->seconds[picks[size]][size];
        fprintf(stderr, "%10s  %12.2f  %12.2f  %5.2fx  %s\n", phrase_bytes(scores->sizes[size]).text,
                before * 1e6, after * 1e6, before / after,
                candidate_name(&scores->candidates[picks[size]]).text);
    }
    fputc('\n', stderr);
}

/* Only the setting goes to stdout, for `export $(shmccl tune)`. */
static int report(const struct tuner *tuner)
{
    const struct scores *scores = tuner->contest.scores;
    const struct session *session = &tuner->session;
    int picks[TUNED_COLLECTIVE_COUNT][MOST_TUNED_SIZES];
    struct tuning tuning = pick_tuning(scores, picks);
    output_progress("%s", "");
    if (tuner->wants_json) {
        json_t *document = json_pack("{ss si ss sb}", "SHMCCL_TUNE", tuning_show(&tuning).text, "ranks",
                                     session->launch.size, "buffers", tuner->start.wants_gpu ? "gpu" : "host",
                                     "simulated", session->memory.is_simulated);
        for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++)
            json_object_set_new(document, which ? collective_traits[tuned_collectives[which]].name : "sizes",
                                sizes_json(&scores[which], picks[which]));
        return output_json(document);
    }
    for (int which = 0; which < TUNED_COLLECTIVE_COUNT; which++)
        print_gains(tuner, which, picks[which]);
    fprintf(stderr, "%s\n",
            session->memory.is_simulated ? SIMULATION_WARNING
            : tuning.count               ? "Export this for jobs of as many ranks on this machine:"
                                         : "Nothing beats the default here, so there is no need to set it:");
    printf("SHMCCL_TUNE=%s\n", tuning_show(&tuning).text);
    return EXIT_SUCCESS;
}

static int work(struct session *session, void *tuner)
{
    if (measure(tuner) != SHMCCL_OK)
        return -1;
    return session->launch.rank == 0 ? report(tuner) : EXIT_SUCCESS;
}

int tune_command(int argc, char **argv)
{
    static struct tuner tuner = {.nanoseconds = UINT64_C(60000000000), .session.library = &shmccl_library};
    const struct command_option options[] = {
        START_OPTIONS(tuner.start),
        {"maxbytes", "SIZE", "The largest message to try, from 1K to 1G. Default: 64M.", 'e',
         .bytes = &tuner.last_bytes},
        {"time", "TIME", "About how long to measure. Default: 60 s.", .nanoseconds = &tuner.nanoseconds},
        {"json", NULL, "Print JSON, with the time of every plan.", .flag = &tuner.wants_json},
        {0},
    };
    const struct usage usage = {
        .command = "tune",
        .description =
            "Times all-reduce, all-gather and reduce-scatter with each algorithm, route and piece size, and "
            "prints the one setting that "
            "picks the best for each size. Run it on an idle machine, with as many ranks as your job has.",
        .example = "export $(shmccl tune)",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    if (tuner.last_bytes && (tuner.last_bytes < FIRST_BYTES || tuner.last_bytes > LARGEST_LAST_BYTES))
        options_refuse(&usage, "--maxbytes is %s, but it takes 1K to 1G",
                       phrase_bytes(tuner.last_bytes).text);
    if (start_resolve(&usage, &tuner.start, &tuner.session) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    if (tuner.start.ranks < 2)
        options_refuse(&usage, "one rank has nothing to tune");
    return start_work(&tuner.start, argv, &tuner.session, work, &tuner);
}
