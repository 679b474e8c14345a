#include "tools/bench/bench.h"

#include "base/numbers.h"
#include "tools/bench/report.h"
#include "tools/commands.h"

#include <stdlib.h>
#include <string.h>

struct bench {
    struct session *session;
    const struct request *request;
    struct buffers buffers;
    struct report report;
};

static shmccl_status measure_row(struct bench *bench, struct operation operation)
{
    struct row row = {.operation = operation};
    for (int placement = 0; placement < PLACEMENT_COUNT; placement++) {
        operation.is_in_place = placement == IN_PLACE;
        if (bench->request->placements[placement] &&
            (!operation.is_in_place || operation_can_be_in_place(&operation)))
            TRY(trial_run(bench->session, &bench->request->method, &bench->buffers, operation,
                          &row.timings[placement]));
    }
    report_row(&bench->report, &row);
    return SHMCCL_OK;
}

static shmccl_status measure_sizes(struct bench *bench, struct operation operation)
{
    for (int index = 0; index < bench->request->size_count; index++) {
        operation_resize(&operation, bench->request->sizes[index], bench->session->launch.size);
        TRY(measure_row(bench, operation));
    }
    return SHMCCL_OK;
}

static shmccl_status measure_collective(struct bench *bench, enum collective collective)
{
    const struct request *request = bench->request;
    struct operation operation = {
        .collective = collective, .root = request->root, .is_captured = request->method.graph_launches > 0};
    if (collective == COLLECTIVE_BARRIER)
        return request->method.graph_launches ? SHMCCL_OK : measure_row(bench, operation);
    bool reduces = operation_traits(&operation)->reduces;
    for (operation.dtype = 0; operation.dtype < DTYPE_COUNT; operation.dtype++) {
        for (operation.op = 0; operation.op < OP_COUNT && request->dtypes[operation.dtype]; operation.op++) {
            if (reduces ? request->ops[operation.op] && op_applies(operation.op, operation.dtype)
                        : operation.op == SHMCCL_SUM)
                TRY(measure_sizes(bench, operation));
        }
    }
    return SHMCCL_OK;
}

/* getrusage would count what the launcher held before it started this program. */
static double peak_resident_bytes(void)
{
    static const char label[] = "VmHWM:";
    double kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "re");
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, label, strlen(label)) == 0)
            kibibytes = strtod(line + strlen(label), NULL);
    if (status)
        fclose(status);
    return kibibytes * KIB;
}

static shmccl_status measure_all(struct bench *bench, struct costs *costs)
{
    const struct request *request = bench->request;
    struct session *session = bench->session;
    uint64_t bytes = 0;
    for (int index = 0; index < request->size_count; index++)
        bytes = larger(bytes, request->sizes[index] + request->method.offset * sizeof(uint64_t));
    TRY(buffers_allocate(&session->memory, bytes, !request->placements[OUT_OF_PLACE], &bench->buffers));
    costs->buffer_bytes = (double)bytes * (bench->buffers.send ? 2 : 1);

    TRY(session_open_library(session, NULL, &costs->init_seconds));
    TRY(report_begin(session, request, &bench->report));
    for (int collective = 0; collective < OPERATION_KINDS; collective++)
        if (request->collectives[collective])
            TRY(measure_collective(bench, collective));
    TRY(session_close_library(session, &costs->destroy_seconds));
    costs->peak_resident_bytes = peak_resident_bytes();
    return session_aggregate(session, AGGREGATE_MAX, &costs->peak_resident_bytes);
}

static int work(struct session *session, void *request)
{
    /*
     * Static and not freed on failure: the process then exits, and calls in flight may still use the buffers.
     */
    static struct bench bench;
    struct costs costs;
    bench = (struct bench){.session = session, .request = request};
    request_complete(request, session->memory.is_simulated);
    if (measure_all(&bench, &costs) != SHMCCL_OK)
        return -1;
    buffers_release(&session->memory, &bench.buffers);
    return report_end(&bench.report, &costs);
}

int bench_main(const struct library *library, int argc, char **argv)
{
    static struct request request;
    static struct session session;
    session.library = library;
    if (request_read(argc, argv, &request, &session) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    return start_work(&request.start, argv, &session, work, &request);
}

int bench_command(int argc, char **argv)
{
    return bench_main(&shmccl_library, argc, argv);
}
