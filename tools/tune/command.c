/* `shmccl tune`: times each candidate under the very setting that would choose it. */
#include "comm/comm.h"
#include "tools/commands.h"
#include "tools/common/loop/start.h"
#include "tools/common/loop/trial.h"
#include "tools/common/output.h"
#include "tools/tune/pick.h"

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
    struct scores scores;
    bool can_serve[MOST_CANDIDATES][MOST_TUNED_SIZES];
    int sample_count;
};

static struct phrase name_of(const struct tuned_range *candidate)
{
    struct phrase name;
    struct text text = text_over(name.text, sizeof name.text);
    if (candidate->algorithm == ALGORITHM_AUTO)
        return (struct phrase){"the default"};
    text_add(&text, "%s over %s", algorithm_names[candidate->algorithm],
             candidate->is_on_host ? "host" : route_names[candidate->route]);
    if (candidate->piece)
        text_add(&text, ", pieces of %s", phrase_bytes(candidate->piece).text);
    return name;
}

static shmccl_status open_with(struct tuner *tuner, struct tuned_range candidate)
{
    const char *const values[][2] = {{"algo", "auto"}, {"route", "auto"}, {"piece", "auto"}, {"log", "off"}};
    shmccl_config *config;
    double seconds;
    TRY(shmccl_config_create(&config));
    shmccl_status status =
        shmccl_config_set(config, "tune", tuning_show(&(struct tuning){1, {candidate}}).text);
    for (size_t index = 0; index < LENGTH_OF(values) && status == SHMCCL_OK; index++)
        status = shmccl_config_set(config, values[index][0], values[index][1]);
    if (status == SHMCCL_OK)
        status = session_open_library(&tuner->session, config, &seconds);
    shmccl_config_destroy(config);
    return status;
}

/*
 * Adds a candidate for the sizes at which the library would follow it and its chunk size is no larger than
 * the message.
 */
static void consider(struct tuner *tuner, const shmccl_comm *comm, struct tuned_range candidate)
{
    struct scores *scores = &tuner->scores;
    struct settings settings = comm->team.settings;
    settings.tuning = (struct tuning){1, {candidate}};
    bool serves_any = false;
    for (int size = 0; size < scores->size_count; size++) {
        struct signature signature = {.kind = {.collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_FLOAT32},
                                      .count = scores->sizes[size] / sizeof(float)};
        struct plan plan =
            plan_choose(&signature, comm->team.size, comm->gpu ? gpu_fabric(comm->gpu) : NULL, &settings);
        bool serves = candidate.algorithm == ALGORITHM_AUTO ||
                      (plan.algorithm == candidate.algorithm && plan.route == candidate.route &&
                       candidate.piece <= scores->sizes[size]);
        tuner->can_serve[scores->candidate_count][size] = serves;
        tuner->sample_count += serves;
        serves_any |= serves;
    }
    if (serves_any)
        scores->candidates[scores->candidate_count++] = candidate;
}

static shmccl_status list_candidates(struct tuner *tuner)
{
    /* ROUTE_AUTO stands for the host. A chunk size of 0 is the library's default. */
    static const size_t pieces[TUNED_ROUTE_COUNT][4] = {[ROUTE_AUTO] = {0, 16 * KIB, 32 * KIB, 256 * KIB},
                                                        [ROUTE_P2P] = {0, 4 * KIB, 16 * KIB, 64 * KIB},
                                                        [ROUTE_MAPPED] = {0, 4 * KIB, 16 * KIB, 64 * KIB},
                                                        [ROUTE_MEMCPY] = {0, 256 * KIB, 1 * MIB, 4 * MIB}};
    _Static_assert(ALGORITHM_COUNT * (TUNED_ROUTE_COUNT - 1) * LENGTH_OF(*pieces) <= MOST_CANDIDATES,
                   "all fit");
    struct tuned_range candidate = {.most_bytes = UINT64_MAX, .is_on_host = !tuner->start.wants_gpu};
    double seconds;
    TRY(open_with(tuner, candidate));
    consider(tuner, shmccl_library_comm(), candidate);
    for (candidate.algorithm = ALGORITHM_AUTO + 1; candidate.algorithm < ALGORITHM_COUNT;
         candidate.algorithm++) {
        for (candidate.route = 0; candidate.route < TUNED_ROUTE_COUNT; candidate.route++) {
            for (size_t index = 0; index < LENGTH_OF(*pieces); index++) {
                candidate.piece = pieces[candidate.route][index];
                if (candidate.is_on_host == (candidate.route == ROUTE_AUTO))
                    consider(tuner, shmccl_library_comm(), candidate);
            }
        }
    }
    return session_close_library(&tuner->session, &seconds);
}

static shmccl_status time_candidate(struct tuner *tuner, int candidate, const struct method *method)
{
    struct scores *scores = &tuner->scores;
    struct operation operation = {
        .collective = COLLECTIVE_ALL_REDUCE, .dtype = SHMCCL_FLOAT32, .is_in_place = true};
    TRY(open_with(tuner, scores->candidates[candidate]));
    for (int size = 0; size < scores->size_count; size++) {
        struct timing timing;
        double *best = &scores->seconds[candidate][size];
        if (!tuner->can_serve[candidate][size])
            continue;
        operation_resize(&operation, scores->sizes[size], tuner->session.launch.size);
        TRY(trial_run(&tuner->session, method, &tuner->buffers, operation, &timing));
        if (timing.wrong)
            return error_set(SHMCCL_ERR_MISMATCH, "%s gave wrong sums; see `shmccl doctor`",
                             name_of(&scores->candidates[candidate]).text);
        *best = *best > 0 && *best < timing.seconds ? *best : timing.seconds;
    }
    double seconds;
    return session_close_library(&tuner->session, &seconds);
}

static shmccl_status measure(struct tuner *tuner)
{
    struct scores *scores = &tuner->scores;
    bool is_simulated = tuner->session.memory.is_simulated;
    uint64_t last = tuner->last_bytes ? tuner->last_bytes
                    : is_simulated    ? SIMULATED_LAST_BYTES
                                      : DEFAULT_LAST_BYTES;
    for (uint64_t bytes = FIRST_BYTES; bytes <= last; bytes *= 4)
        scores->sizes[scores->size_count++] = bytes;
    TRY(buffers_allocate(&tuner->session.memory, last, true, &tuner->buffers));
    TRY(list_candidates(tuner));

    int passes = is_simulated ? 1 : PASSES;
    double seconds =
        is_simulated ? 0 : (double)tuner->nanoseconds * 1e-9 / (passes * OVERHEAD * tuner->sample_count);
    struct method method = {.checks = 1, .iterations = 1, .seconds = seconds, .aggregation = AGGREGATE_MAX};
    for (int pass = 0; pass < passes; pass++) {
        for (int candidate = 0; candidate < scores->candidate_count; candidate++) {
            if (tuner->session.launch.rank == 0)
                output_progress("Pass %d of %d, plan %d of %d: %s", pass + 1, passes, candidate + 1,
                                scores->candidate_count, name_of(&scores->candidates[candidate]).text);
            TRY(time_candidate(tuner, candidate, &method));
        }
    }
    buffers_release(&tuner->session.memory, &tuner->buffers);
    return SHMCCL_OK;
}

static json_t *size_json(const struct scores *scores, int size, int pick)
{
    json_t *times = json_object();
    for (int candidate = 0; candidate < scores->candidate_count; candidate++)
        if (scores->seconds[candidate][size] > 0)
            json_object_set_new(times, name_of(&scores->candidates[candidate]).text,
                                json_real(scores->seconds[candidate][size] * 1e6));
    return json_pack("{sI ss so}", "size", (json_int_t)scores->sizes[size], "chosen",
                     name_of(&scores->candidates[pick]).text, "time_us", times);
}

/* Only the setting goes to stdout, for `export $(shmccl tune)`. */
static int report(const struct tuner *tuner)
{
    const struct scores *scores = &tuner->scores;
    const struct session *session = &tuner->session;
    int picks[MOST_TUNED_SIZES];
    struct tuning tuning = pick_ranges(scores, picks);
    output_progress("%s", "");
    if (tuner->wants_json) {
        json_t *sizes = json_array();
        for (int size = 0; size < scores->size_count; size++)
            json_array_append_new(sizes, size_json(scores, size, picks[size]));
        return output_json(json_pack("{ss si ss sb so}", "SHMCCL_TUNE", tuning_show(&tuning).text, "ranks",
                                     session->launch.size, "buffers", tuner->start.wants_gpu ? "gpu" : "host",
                                     "simulated", session->memory.is_simulated, "sizes", sizes));
    }
    fprintf(stderr, "All-reduce of %d ranks on %s buffers; %d plans tried.\n\n%10s  %12s  %12s  %6s  %s\n",
            session->launch.size, tuner->start.wants_gpu ? "GPU" : "host", scores->candidate_count, "size",
            "default (us)", "tuned (us)", "gain", "plan");
    for (int size = 0; size < scores->size_count; size++) {
        double before = scores->seconds[0][size];
        double after = scores->seconds[picks[size]][size];
        fprintf(stderr, "%10s  %12.2f  %12.2f  %5.2fx  %s\n", phrase_bytes(scores->sizes[size]).text,
                before * 1e6, after * 1e6, before / after, name_of(&scores->candidates[picks[size]]).text);
    }
    fprintf(stderr, "\n%s\n",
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
            "Times all-reduce with each algorithm, route and piece size, and prints the one setting that "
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
