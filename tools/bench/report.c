#include "tools/bench/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool prints_table(const struct report *report)
{
    return report->session->launch.rank == 0 && !report->request->wants_json;
}

static void print_simulation_warning(const struct report *report)
{
    if (report->session->memory.is_simulated)
        printf("# %s" SIMULATION_WARNING "%s\n", output_style(STYLE_WARNING), output_style(STYLE_PLAIN));
}

shmccl_status report_begin(const struct session *session, const struct request *request,
                           struct report *report)
{
    struct rank_info {
        int process;
        struct phrase memory;
    } mine = {getpid(), session->memory.name}, ranks[SHMCCL_MAX_RANKS];
    TRY(shmccl_all_gather(&mine, ranks, sizeof mine, SHMCCL_UINT8, session->control, SHMCCL_HOST));

    *report = (struct report){session, request, json_array(), json_array(), .last_collective = -1};
    int size = session->launch.size;
    for (int rank = 0; rank < size; rank++)
        json_array_append_new(report->ranks, json_string(ranks[rank].memory.text));
    if (!prints_table(report))
        return SHMCCL_OK;

    const struct method *method = &request->method;
    printf("# %s  ranks: %d  warmup iters: %d  ", session->version.text, size, method->warmups);
    if (method->seconds > 0)
        printf("time: %g s", method->seconds);
    else
        printf("iters: %d", method->iterations);
    printf("  validation: %d  graph: %d\n#\n# Using devices\n", method->checks, method->graph_launches);
    for (int rank = 0; rank < size; rank++)
        printf("#  Rank %2d Pid %7d on %s\n", rank, ranks[rank].process, ranks[rank].memory.text);
    print_simulation_warning(report);
    return SHMCCL_OK;
}

static void print_heading(const char *collective)
{
    printf("#\n# %-59s %-32s %s\n", collective, "out-of-place", "in-place");
    printf("#%11s  %12s  %8s  %6s  %6s", "size", "count", "type", "redop", "root");
    for (int half = 0; half < PLACEMENT_COUNT; half++)
        printf("  %7s  %6s  %6s  %6s", "time", "algbw", "busbw", "#wrong");
    printf("\n#%11s  %12s  %24s", "(B)", "(elements)", "");
    for (int half = 0; half < PLACEMENT_COUNT; half++)
        printf("%*s  %7s  %6s  %6s", half ? 8 : 0, "", "(us)", "(GB/s)", "(GB/s)");
    putchar('\n');
}

/* Drops decimals until the number fits. */
static void print_number(int width, double number)
{
    int decimals = 2;
    while (decimals > 0 && snprintf(NULL, 0, "%.*f", decimals, number) > width)
        decimals--;
    printf("  %*.*f", width, decimals, number);
}

/* Prints one half of a row, and returns it as JSON. */
static json_t *report_timing(struct report *report, const struct operation *operation,
                             const struct timing *timing)
{
    if (timing->iterations == 0) {
        if (prints_table(report))
            printf("  %7s  %6s  %6s  %6s", "N/A", "N/A", "N/A", "N/A");
        return json_null();
    }
    int size = report->session->launch.size;
    bool is_checked = report->request->method.checks > 0;
    double algorithm = (double)operation_bytes(operation, size) / timing->seconds / 1e9;
    double bus = algorithm * operation_bus_factor(operation, size);
    report->wrong += timing->wrong;
    report->bandwidth_sum += bus;
    report->bandwidth_count++;
    if (prints_table(report)) {
        print_number(7, timing->seconds * 1e6);
        print_number(6, algorithm);
        print_number(6, bus);
        if (is_checked)
            printf("  %6" PRIu64, timing->wrong);
        else
            printf("  %6s", "N/A");
    }
    return json_pack("{sf sf sf so sI s[ff] so?}", "time_us", timing->seconds * 1e6, "algbw", algorithm,
                     "busbw", bus, "wrong", is_checked ? json_integer(timing->wrong) : json_null(),
                     "iterations", (json_int_t)timing->iterations, "hop_us", timing->barrier_seconds[0] * 1e6,
                     timing->barrier_seconds[1] * 1e6, "error", is_checked ? json_real(timing->error) : NULL);
}

void report_row(struct report *report, const struct row *row)
{
    const struct operation *operation = &row->operation;
    const struct collective_traits *traits = operation_traits(operation);
    const struct library *library = report->session->library;
    uint64_t bytes = operation_bytes(operation, report->session->launch.size);
    const char *type = shmccl_dtype_name(operation->dtype);
    const char *op = traits->reduces ? shmccl_op_name(operation->op) : "none";
    int root = operation_has_root(operation) ? operation->root : -1;
    if (prints_table(report)) {
        if (report->last_collective != (int)operation->collective)
            print_heading(traits->name);
        printf("%12" PRIu64 "  %*zu  %8s  %6s  %6d", bytes, 20 - (int)larger(8, strlen(type)),
               operation->count, type, op, root);
    }
    report->last_collective = operation->collective;

    json_t *out_of_place = report_timing(report, operation, &row->timings[OUT_OF_PLACE]);
    json_t *in_place = report_timing(report, operation, &row->timings[IN_PLACE]);
    struct phrase plan = library->explain ? library->explain(operation) : (struct phrase){""};
    const struct timing *measured =
        &row->timings[row->timings[OUT_OF_PLACE].iterations ? OUT_OF_PLACE : IN_PLACE];
    /* The patterns' exponents lie close together, so a lossless slot has no spill. */
    uint64_t wire_bytes = slot_bytes((struct coding){measured->format, operation->dtype}, bytes);
    json_array_append_new(report->rows,
                          json_pack("{ss sI sI ss ss si ss? ss sI so so}", "collective", traits->name, "size",
                                    (json_int_t)bytes, "count", (json_int_t)operation->count, "type", type,
                                    "redop", op, "root", root, "plan", *plan.text ? plan.text : NULL, "wire",
                                    format_names[measured->format], "wire_bytes", (json_int_t)wire_bytes,
                                    "out_of_place", out_of_place, "in_place", in_place));
    if (prints_table(report)) {
        if (measured->format != FORMAT_EXACT)
            printf("  # %s: %" PRIu64 " B", format_names[measured->format], wire_bytes);
        if (format_is_lossy(measured->format) && report->request->method.checks > 0)
            printf(", error %.2g", measured->error);
        putchar('\n');
        fflush(stdout);
    }
}

int report_end(struct report *report, const struct costs *costs)
{
    const struct session *session = report->session;
    bool is_checked = report->request->method.checks > 0;
    double average = report->bandwidth_count ? report->bandwidth_sum / report->bandwidth_count : 0;
    json_t *document =
        json_pack("{ss ss sb so sf sf sI sI so so sf}", "library", session->version.text, "buffers",
                  session->memory.device < 0 ? "host" : "gpu", "simulated", session->memory.is_simulated,
                  "ranks", report->ranks, "init_us", costs->init_seconds * 1e6, "destroy_us",
                  costs->destroy_seconds * 1e6, "buffer_bytes", (json_int_t)costs->buffer_bytes,
                  "peak_resident_bytes", (json_int_t)costs->peak_resident_bytes, "rows", report->rows,
                  "wrong", is_checked ? json_integer(report->wrong) : json_null(), "average_busbw", average);
    int status = EXIT_SUCCESS;
    if (session->launch.rank == 0 && report->request->wants_json)
        status = output_json(document);
    else
        json_decref(document);
    if (prints_table(report)) {
        if (is_checked)
            printf("# Out of bounds values : %" PRIu64 " %s\n", report->wrong,
                   report->wrong ? "FAILED" : "OK");
        else
            puts("# Out of bounds values : not checked");
        printf("# Avg bus bandwidth    : %g\n", average);
        print_simulation_warning(report);
    }
    if (report->wrong && session->launch.rank == 0)
        return output_error("%" PRIu64 " elements were wrong", report->wrong);
    return status;
}
