/* The parts that run the GPU tests, each test as a step: tests and more-tests. */
#include "base/clock.h"
#include "base/numbers.h"
#include "gpu_check/step.h"

#include <string.h>

/* A test runs many jobs and has its own timeout for each. So a test that reaches LIMITED_SECONDS is
 * slow, not hung. */
#define LIMITED_JOB "TEST_TEAM_SECONDS=40"
#define LIMITED_SECONDS 60
#define UNLIMITED_SECONDS 1800
/* The share of the time limit that the first tests may use. The rest is for the later parts. */
#define FIRST_TESTS_SHARE 0.3

/* Each covers a different way in which a real GPU may differ from the simulator. */
static const char *const first_tests[] = {
    "gpu/plans/chosen_by_default_are_exact_from_bytes_to_megabytes",
    "gpu/streams/calls_keep_their_order_across_streams_and_routes",
    "gpu/deaths/a_killed_rank_is_named_by_all_within_a_second",
    "gpu/graphs/ll_scaled_and_large_calls_replay_under_the_default_plans",
    "gpu/messages/arrive_whole_at_any_count_type_and_alignment",
    "gpu/collectives/are_right_between_threads",
    "gpu/operations/are_right_for_every_type_in_rank_order",
    "gpu/memory/may_be_at_an_offset_from_a_pool_managed_or_pinned",
};

/* The tests that have yet to run, as "PROGRAM/SUITE/NAME". */
static json_t *waiting;

static bool is_wanted(const char *test)
{
    return (!check.wanted_tests || regexec(check.wanted_tests, test, 0, NULL, 0) == 0) &&
           (!check.unwanted_tests || regexec(check.unwanted_tests, test, 0, NULL, 0) != 0);
}

static struct command test_program(const char *test)
{
    bool is_limited = check.seconds < UNLIMITED_SECONDS;
    return (struct command){.arguments = {bundled(formatted("%.*s_tests", (int)strcspn(test, "/"), test))},
                            .variables = {[3] = is_limited && !check.is_simulated ? LIMITED_JOB : NULL},
                            .libraries = formatted("%s/lib/shmccl/nccl/lib", check.folder),
                            .seconds = is_limited ? LIMITED_SECONDS : UNLIMITED_SECONDS,
                            .may_need_longer = is_limited};
}

/* The programs also hold tests that need a simulated box or no GPU, and those prove nothing here. */
static void list_tests(void)
{
    static const char *const programs[] = {"nccl", "ddp_gpu", "gpu"};
    if (waiting)
        return;
    waiting = json_object();
    for (size_t index = 0; index < LENGTH_OF(programs); index++) {
        struct command command = test_program(programs[index]);
        command.variables[0] = "TEST_LIST_GPU_TESTS=1";
        struct command_result result = command_run(&command, 10);
        if (result.status != 0 || !*result.out) {
            struct step step = step_begin(formatted("the list of %s_tests", programs[index]));
            step.err = result.err;
            (commands_are_interrupted() ? step_skip : step_fail)(&step, "the program gave none");
            step_end(&step);
            continue;
        }
        for (char *rest = NULL, *line = result.out; (line = strtok_r(line, "\n", &rest)); line = NULL)
            if (is_wanted(formatted("%s/%s", programs[index], line)))
                json_object_set_new(waiting, formatted("%s/%s", programs[index], line), json_true());
    }
}

static void run_test_in_mode(const char *test, const char *mode, const char *gpus, const char *sharing)
{
    struct step step = step_begin(formatted("%s, %s", test, mode));
    struct command command = test_program(test);
    command.arguments[1] = "--color=never";
    command.arguments[2] = formatted("--filter=%s", strchr(test, '/') + 1);
    command.variables[0] = "TEST_SIMULATED=0";
    command.variables[1] = gpus;
    command.variables[2] = sharing;
    if (step_run(&step, &command)) {
        const char *skipped = strstr(step.out, "skipped: ");
        if (skipped)
            step_skip(&step, "it %s", rest_of_line(skipped));
        else if (!strstr(step.err, "Passing: 1 "))
            step_fail(&step, "no test ran");
    }
    step_end(&step);
}

static void run_test(const char *name)
{
    const char *test = formatted("%s", name);
    json_object_del(waiting, test);
    run_test_in_mode(test, "gated", only_first_gpu(), "SHMCCL_SHARED_GPU=gated");
    run_test_in_mode(test, "spinning", only_first_gpu(), "SHMCCL_SHARED_GPU=spin");
    if (check.gpus > 1)
        run_test_in_mode(test, "on all GPUs", NULL, NULL);
}

/* Takes one test of each suite in turn, so that a short run reaches all subjects. */
static void run_round_robin(void)
{
    while (json_object_size(waiting) > 0) {
        const char *suite = "none";
        const char *test;
        json_t *value;
        void *next;
        json_object_foreach_safe(waiting, next, test, value)
        {
            if (strncmp(test, suite, strlen(suite)) == 0)
                continue;
            suite = formatted("%.*s", (int)(strrchr(test, '/') + 1 - test), test);
            run_test(test);
        }
    }
}

void check_first_tests(void)
{
    list_tests();
    if (check.wanted_tests) {
        if (json_object_size(waiting) == 0) {
            struct step step = step_begin("the choice of tests");
            step_fail(&step, "-R matches no GPU test");
            step_end(&step);
        }
        run_round_robin();
        return;
    }
    double end = clock_now() + FIRST_TESTS_SHARE * check.seconds;
    for (size_t index = 0; index < LENGTH_OF(first_tests) && clock_now() < end; index++)
        if (is_wanted(first_tests[index]))
            run_test(first_tests[index]);
}

void check_more_tests(void)
{
    list_tests();
    run_round_robin();
}
