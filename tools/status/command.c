/* `shmccl status`: what each rank of a running job is doing, and who holds up the others. */
#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "monitor/report.h"
#include "tools/commands.h"
#include "tools/common/options.h"
#include "tools/common/output.h"
#include "tools/status/find.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A text that is not UTF-8, or was cut within a character, loses all but its ASCII. */
static json_t *make_string(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char ascii[ERROR_TEXT_BYTES];
    size_t length = smaller(strlen(text), sizeof ascii);
    for (size_t index = 0; index < length; index++)
        ascii[index] = (char)(text[index] & 0x80 ? '?' : text[index]);
    return json_stringn(ascii, length);
}

static json_t *job_of(const struct control_block *control)
{
    return make_string(phrase_printable(control->job, sizeof control->job).text);
}

/* NULL if there is none. */
static json_t *failure_of(const struct snapshot *snapshot)
{
    const struct control_block *control = snapshot->control;
    if (!control->failure)
        return NULL;
    char buffer[ERROR_TEXT_BYTES];
    struct text clean = text_over(buffer, sizeof buffer);
    const char *error_text = control_error_text(control, control->failure, (int)control->size);
    for (size_t index = 0; index < ERROR_TEXT_BYTES && error_text[index]; index++)
        text_add(&clean, "%c", error_text[index] == '\n' ? '\n' : printable(error_text[index]));
    return make_string(buffer);
}

static json_t *list_ranks(uint64_t mask)
{
    json_t *list = json_array();
    for (; mask; mask &= mask - 1)
        json_array_append_new(list, json_integer(__builtin_ctzll(mask)));
    return list;
}

static json_t *describe_rank(const struct snapshot *snapshot, int rank)
{
    struct rank_status rank_status = snapshot_rank(snapshot, rank);
    json_t *calls = json_array();
    for (const struct last_call *call = rank_status.calls; call < rank_status.calls + rank_status.call_count;
         call++)
        json_array_append_new(calls, json_pack("{so sb}", "call", make_string(call->name.text), "finished",
                                               call->has_finished));
    json_t *gpu = NULL;
    if (*rank_status.bus_id.text)
        gpu = json_pack("{si so}", "device", rank_status.device, "bus_id",
                        make_string(rank_status.bus_id.text));
    json_t *wait = NULL;
    if (rank_status.is_waiting)
        wait = json_pack("{so sf so so?}", "in", make_string(rank_status.activity.text), "seconds",
                         rank_status.seconds, "for", list_ranks(rank_status.awaited), "on",
                         *rank_status.place.text ? make_string(rank_status.place.text) : NULL);
    return json_pack("{si so? ss so? so so?}", "rank", rank, "pid",
                     rank_status.pid ? json_integer(rank_status.pid) : NULL, "state", rank_status.state,
                     "gpu", gpu, "last_calls", calls, "wait", wait);
}

/* For free(). NULL unless this is the last communicator of a job that runs with SHMCCL_REPORT. */
static char *write_report(const struct survey *survey, size_t index, enum report_form form)
{
    const struct control_block *job = survey->communicators[index].job;
    if (index + 1 < survey->count && survey->communicators[index + 1].job == job)
        return NULL;
    struct profile *profile = survey_read_profile(survey, job);
    char *report = profile ? report_write(profile, form) : NULL;
    free(profile);
    return report;
}

static json_t *describe_communicator(const struct communicator *communicator, const char *report)
{
    const struct snapshot *snapshot = &communicator->snapshot;
    json_t *ranks = json_array();
    for (int rank = 0; rank < (int)snapshot->control->size; rank++)
        json_array_append_new(ranks, describe_rank(snapshot, rank));
    return json_pack("{so so so sb so? so so so?}", "name", make_string(control_name(snapshot->control).text),
                     "job", job_of(snapshot->control), "part_of", job_of(communicator->job), "subgroup",
                     snapshot->offset > 0, "failure", failure_of(snapshot), "stragglers",
                     list_ranks(snapshot_stragglers(snapshot)), "ranks", ranks, "report",
                     report ? json_loads(report, 0, NULL) : NULL);
}

/* Frees the string. */
static void print_string(const char *before, json_t *string, const char *after)
{
    printf("%s%s%s", before, json_string_value(string), after);
    json_decref(string);
}

static void print_communicator(const struct communicator *communicator)
{
    const struct snapshot *snapshot = &communicator->snapshot;
    char buffer[SNAPSHOT_RANK_BYTES];
    int size = (int)snapshot->control->size;
    print_string(output_style(STYLE_BOLD), make_string(control_name(snapshot->control).text), "");
    if (strncmp(snapshot->control->job, communicator->job->job, JOB_NAME_BYTES) != 0)
        print_string(", a group of job \"", job_of(communicator->job), "\"");
    printf(", %d rank%s%s", size, size == 1 ? "" : "s", output_style(STYLE_PLAIN));
    for (int rank = 0; rank < size; rank++) {
        struct text lines = text_over(buffer, sizeof buffer);
        snapshot_write_rank(snapshot, rank, &lines);
        print_string("", make_string(buffer), "");
    }
    if (snapshot->control->failure) {
        printf("\n  %s", output_style(STYLE_BAD));
        print_string("failed: ", failure_of(snapshot), output_style(STYLE_PLAIN));
    }
    struct text line = text_over(buffer, sizeof buffer);
    snapshot_write_stragglers(snapshot, &line);
    printf("%s%s%s\n", output_style(STYLE_WARNING), buffer, output_style(STYLE_PLAIN));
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
            "for, and who holds up the others. For a job with SHMCCL_REPORT on, it adds the report so far. "
            "PID, of a rank or of its launcher, picks one job.",
        .example = "watch shmccl status",
        .options = options,
    };
    pid_t process = read_process(&usage, options_parse(&usage, argc, argv));
    if (process && !process_identity(process))
        return output_error("there is no process %d", process);

    struct survey survey = find_jobs(process);
    json_t *communicators = json ? json_array() : NULL;
    for (size_t index = 0; index < survey.count; index++) {
        char *report = write_report(&survey, index, json ? REPORT_JSON : REPORT_TABLE);
        if (json) {
            json_array_append_new(communicators, describe_communicator(&survey.communicators[index], report));
        } else {
            fputs(index > 0 ? "\n" : "", stdout);
            print_communicator(&survey.communicators[index]);
            if (report)
                printf("\n%s", report);
        }
        free(report);
    }
    survey_free(&survey);
    if (json)
        return output_json(communicators);
    if (survey.count == 0 && process)
        printf("Neither process %d nor its descendants are in a job of yours.\n", process);
    else if (survey.count == 0)
        puts("No job of yours is running.");
    return EXIT_SUCCESS;
}
