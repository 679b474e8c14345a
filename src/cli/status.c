/* `shmccl status`: what each rank of a running job is doing, and who holds up the others. */
#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/status/survey.h"

#include <limits.h>
#include <stdlib.h>

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static int number_at(const json_t *object, const char *key)
{
    return (int)json_integer_value(json_object_get(object, key));
}

static uint64_t ranks_at(const json_t *object, const char *key)
{
    uint64_t mask = 0;
    const json_t *ranks = json_object_get(object, key);
    for (size_t index = 0; index < json_array_size(ranks); index++)
        mask |= rank_bit((int)json_integer_value(json_array_get(ranks, index)));
    return mask;
}

static void print_rank(const json_t *rank)
{
    const json_t *gpu = json_object_get(rank, "gpu");
    const json_t *wait = json_object_get(rank, "wait");
    printf("  rank %d", number_at(rank, "rank"));
    if (number_at(rank, "pid"))
        printf(", pid %d", number_at(rank, "pid"));
    if (json_is_object(gpu))
        printf(", GPU %d (%s)", number_at(gpu, "device"), text_at(gpu, "bus_id"));
    printf(": %s\n", text_at(rank, "state"));

    const json_t *calls = json_object_get(rank, "last_calls");
    for (size_t index = 0; index < json_array_size(calls); index++) {
        const json_t *call = json_array_get(calls, index);
        bool has_finished = json_is_true(json_object_get(call, "finished"));
        printf("    %-9s%s\n", has_finished ? "finished" : "began", text_at(call, "call"));
    }
    if (!json_is_object(wait))
        return;
    uint64_t awaited = ranks_at(wait, "for");
    printf("    %-9s%.1f s%s%s in %s\n", "waited", json_real_value(json_object_get(wait, "seconds")),
           awaited ? " for " : "", awaited ? phrase_ranks(awaited).text : "", text_at(wait, "in"));
}

static void print_communicator(const json_t *communicator)
{
    const json_t *ranks = json_object_get(communicator, "ranks");
    printf("%s%s \"%s\", %zu rank%s%s\n", output_style(STYLE_BOLD),
           json_is_true(json_object_get(communicator, "subgroup")) ? "subgroup of job" : "job",
           text_at(communicator, "job"), json_array_size(ranks), json_array_size(ranks) == 1 ? "" : "s",
           output_style(STYLE_PLAIN));
    for (size_t index = 0; index < json_array_size(ranks); index++)
        print_rank(json_array_get(ranks, index));
    uint64_t stragglers = ranks_at(communicator, "stragglers");
    if (text_at(communicator, "failure"))
        printf("  %sfailed: %s%s\n", output_style(STYLE_BAD), text_at(communicator, "failure"),
               output_style(STYLE_PLAIN));
    if (stragglers)
        printf("  %sheld up by %s%s\n", output_style(STYLE_WARNING), phrase_ranks(stragglers).text,
               output_style(STYLE_PLAIN));
}

static pid_t read_process(const struct usage *usage, char **operands)
{
    if (!operands[0])
        return 0;
    char *end;
    long process = strtol(operands[0], &end, 10);
    if (*end || process < 1 || process > INT_MAX)
        options_refuse(usage, "PID is \"%s\", but it takes the number of a process", operands[0]);
    if (operands[1])
        options_refuse(usage, "\"%s\" follows PID; options come first", operands[1]);
    return (pid_t)process;
}

int status_command(int argc, char **argv)
{
    bool json = false;
    const struct command_option options[] = {
        {"json", NULL, "Print JSON.", .flag = &json},
        {0},
    };
    const struct usage usage = {
        .command = "status",
        .operands = "[PID]",
        .description =
            "Shows your running jobs without disturbing them: each rank's last calls, what it waits "
            "for, and who holds up the others. PID, of a rank or of its launcher, picks one job.",
        .example = "watch shmccl status",
        .options = options,
    };
    pid_t process = read_process(&usage, options_parse(&usage, argc, argv));
    if (process && !process_identity(process))
        return output_error("there is no process %d", process);

    json_t *communicators = survey_jobs(process);
    size_t count = json_array_size(communicators);
    if (json)
        return output_json(communicators);
    for (size_t index = 0; index < count; index++) {
        fputs(index ? "\n" : "", stdout);
        print_communicator(json_array_get(communicators, index));
    }
    json_decref(communicators);
    if (count == 0 && process)
        printf("Neither process %d nor its descendants are in a job of yours.\n", process);
    else if (count == 0)
        puts("No job of yours is running.");
    return EXIT_SUCCESS;
}
