#include "monitor/report.h"

#include "base/default_state.h"
#include "monitor/summary.h"

#include <inttypes.h>
#include <stdlib.h>

/* No row or rank takes more than 256 bytes in either form. */
#define REPORT_BYTES ((size_t)(PROFILE_ROWS + PROFILE_RANKS + 4) * 256)

struct row {
    const char *operation;
    const char *buffers;
    uint64_t least_bytes;
    uint64_t most_bytes; /* 0 if there is no limit */
    uint64_t calls;
    uint64_t bytes;
    double waiting;
    double moving;
    double bandwidth; /* in GB/s; 0 if it is not known */
};

/* False if no call belongs there. */
static bool read_row(const struct profile *profile, int index, struct row *row)
{
    static const char *const other_names[] = {"all_to_all_v", "send", "recv"};
    const _Atomic uint64_t *figures = profile->rows[index];
    int operation = index % LANE_ROWS / SIZE_RANGES;
    int range = index % SIZE_RANGES;
    bool has_limit =
        range < SIZE_RANGES - 1 && operation != OPERATION_ALL_TO_ALL_V && operation != COLLECTIVE_BARRIER;
    *row = (struct row){
        .operation = operation < COLLECTIVE_COUNT ? collective_traits[operation].name
                                                  : other_names[operation - COLLECTIVE_COUNT],
        .buffers = index / LANE_ROWS == LANE_HOST ? "host" : "gpu",
        .least_bytes = range > 0 ? size_range_limit(range - 1) + 1 : 0,
        .most_bytes = has_limit ? size_range_limit(range) : 0,
        .calls = figures[ROW_CALLS],
        .bytes = figures[ROW_BYTES],
        .waiting = figure_seconds(figures[ROW_WAITING]),
        .moving = figure_seconds(figures[ROW_MOVING]),
    };
    if (figures[ROW_MOVING_SAMPLES] / SAMPLE_UNITS >= LEAST_SAMPLES)
        row->bandwidth = share_of((double)row->bytes / 1e9, row->moving);
    return row->calls > 0 || row->waiting > 0 || row->moving > 0;
}

bool report_has_calls(const struct profile *profile)
{
    for (int index = 0; index < PROFILE_ROWS; index++)
        if (profile->rows[index][ROW_CALLS] || profile->rows[index][ROW_WAITING])
            return true;
    return false;
}

/* ---- The table ---- */

static struct phrase describe_sizes(const struct row *row)
{
    if (!row->least_bytes && !row->most_bytes)
        return phrase_format("any");
    uint64_t limit = row->most_bytes ? row->most_bytes : row->least_bytes - 1;
    return phrase_format("%s %" PRIu64 " %s", row->most_bytes ? "<=" : ">", limit / (limit < MIB ? KIB : MIB),
                         limit < MIB ? "KiB" : "MiB");
}

static void write_table(const struct profile *profile, const struct summary *summary, struct text *text)
{
    text_add(text,
             "shmccl report: %d rank%s, %.1f s; a rank waits for peers %.1f%% of the time, and moves data "
             "%.1f%%\n",
             summary->rank_count, summary->rank_count == 1 ? "" : "s", summary->observed,
             100 * share_of(summary->waiting, summary->observed),
             100 * share_of(summary->moving, summary->observed));
    text_add(text, "  %-14s %-4s %10s %10s %11s %10s %10s %8s\n", "operation", "on", "size", "calls", "bytes",
             "waiting s", "moving s", "GB/s");
    struct row row;
    for (int index = 0; index < PROFILE_ROWS; index++)
        if (read_row(profile, index, &row))
            text_add(text, "  %-14s %-4s %10s %10" PRIu64 " %11s %10.3f %10.3f %8s\n", row.operation,
                     row.buffers, describe_sizes(&row).text, row.calls, phrase_bytes(row.bytes).text,
                     row.waiting, row.moving,
                     row.bandwidth > 0 ? phrase_format("%.3f", row.bandwidth).text : "-");
    if (summary->latest)
        text_add(text, "  late most: %s, the cause of %.0f%% of the waiting\n",
                 summary_name_rank(summary->latest).text, 100 * summary->latest_share);
    text_add(text, "  advice: %s\n", summary->advice.text);
}

/* ---- JSON, on one line. All its texts are the library's own, and need no escapes ---- */

static void write_json_rows(const struct profile *profile, struct text *text)
{
    const char *separator = "";
    struct row row;
    for (int index = 0; index < PROFILE_ROWS; index++) {
        if (!read_row(profile, index, &row))
            continue;
        text_add(
            text,
            "%s{\"operation\":\"%s\",\"on\":\"%s\",\"least_bytes\":%" PRIu64 ",\"most_bytes\":%s,"
            "\"calls\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"waiting_seconds\":%.6f,\"moving_seconds\":%.6f,"
            "\"gb_per_second\":%s}",
            separator, row.operation, row.buffers, row.least_bytes,
            row.most_bytes ? phrase_format("%" PRIu64, row.most_bytes).text : "null", row.calls, row.bytes,
            row.waiting, row.moving, row.bandwidth > 0 ? phrase_format("%.6g", row.bandwidth).text : "null");
        separator = ",";
    }
}

static void write_json_rank(const struct profile_rank *rank, struct text *text)
{
    text_add(
        text,
        "{\"rank\":%d,\"pid\":%d,\"waiting_seconds\":%.6f,\"moving_seconds\":%.6f,\"caused_seconds\":%.6f}",
        rank_name_number(rank->name), rank_name_pid(rank->name), figure_seconds(rank->figures[RANK_WAITING]),
        figure_seconds(rank->figures[RANK_MOVING]), figure_seconds(rank->figures[RANK_CAUSED]));
}

static void write_json(const struct profile *profile, const struct summary *summary, struct text *text)
{
    text_add(
        text,
        "{\"shmccl_report\":1,\"seconds\":%.6f,\"waiting_seconds\":%.6f,\"moving_seconds\":%.6f,\"rows\":[",
        summary->observed, summary->waiting, summary->moving);
    write_json_rows(profile, text);
    text_add(text, "],\"ranks\":[");
    for (int index = 0; index < summary->rank_count; index++) {
        text_add(text, "%s", index > 0 ? "," : "");
        write_json_rank(summary->ranks[index], text);
    }
    text_add(text, "],\"late_most\":%s", summary->latest ? "" : "null");
    if (summary->latest)
        write_json_rank(summary->latest, text);
    text_add(text, ",\"verdict\":\"%s\",\"advice\":\"%s\"}\n", summary->verdict, summary->advice.text);
}

struct writing {
    const struct profile *profile;
    enum report_form form;
    struct text text;
};

static void write_form(void *argument)
{
    struct writing *writing = argument;
    struct summary summary;
    summary_make(writing->profile, &summary);
    (writing->form == REPORT_JSON ? write_json : write_table)(writing->profile, &summary, &writing->text);
}

char *report_write(const struct profile *profile, enum report_form form)
{
    char *report = malloc(REPORT_BYTES);
    if (report)
        default_state_run(write_form, &(struct writing){profile, form, text_over(report, REPORT_BYTES)});
    return report;
}
