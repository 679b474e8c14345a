/*
 * Usage: gpusim --set count_trips=on -- shmccl run counts COLLECTIVE SIZE [DATA]
 *
 * Prints as JSON what the simulator counts in the second of two equal calls: the most of any GPU. The type is
 * float32. With DATA it is bfloat16, and the second call's input is in the file DATA.RANK.
 */
#include "base/parse.h"
#include "tools/common/loop/start.h"
#include "tools/common/loop/trial.h"
#include "tools/common/output.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* Only the simulated runtime has this function; see docs/simulator.md. */
typedef int64_t gpusim_count_function(const char *name, int device);

/* The first is read as the call returns, since waiting for it makes runtime calls too. */
static const char *const counters[] = {"runtime_calls", "link_trips", "system_fences",
                                       "launches",      "bytes_up",   "bytes_down"};

struct cell {
    struct operation operation;
    uint64_t bytes;
    const char *data; /* may be NULL */
    gpusim_count_function *read;
    int64_t counts[LENGTH_OF(counters)];
};

static shmccl_status count_call(struct session *session, struct cell *cell)
{
    int device = session->memory.device;
    for (size_t index = 0; index < LENGTH_OF(counters); index++)
        cell->counts[index] = -cell->read(counters[index], device);
    TRY(session->library->run(&cell->operation));
    cell->counts[0] += cell->read(counters[0], device);
    TRY(session->library->finish());
    TRY(shmccl_barrier(session->control));
    for (size_t index = 1; index < LENGTH_OF(counters); index++)
        cell->counts[index] += cell->read(counters[index], device);
    return shmccl_all_reduce(cell->counts, cell->counts, LENGTH_OF(counters), SHMCCL_INT64, SHMCCL_MAX,
                             session->control, SHMCCL_HOST);
}

static shmccl_status load_input(const struct session *session, const struct cell *cell, void *input)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s.%d", cell->data, session->launch.rank);
    FILE *file = fopen(path, "rb");
    if (!file)
        return error_system("cannot open %s", path);
    char *bytes = malloc(cell->bytes);
    shmccl_status status = bytes && fread(bytes, 1, cell->bytes, file) == cell->bytes
                               ? session->memory.copy(&session->memory, input, bytes, cell->bytes)
                               : error_set(SHMCCL_ERR_ARGUMENT, "cannot read that size from %s", path);
    free(bytes);
    fclose(file);
    return status;
}

static shmccl_status count_second_call(struct session *session, struct cell *cell, struct phrase *plan)
{
    struct buffers buffers;
    struct timing first;
    double seconds;
    operation_resize(&cell->operation, cell->bytes, session->launch.size);
    TRY(buffers_allocate(&session->memory, cell->bytes, false, &buffers));
    TRY(session_open_library(session, NULL, &seconds));
    TRY(trial_run(session, &(struct method){.checks = 1}, &buffers, cell->operation, &first));
    if (first.wrong)
        return error_set(SHMCCL_ERR_MISMATCH, "the first call gave wrong results");
    cell->operation.send = buffers.send;
    cell->operation.recv = buffers.recv;
    if (cell->data)
        TRY(load_input(session, cell, buffers.send));
    TRY(count_call(session, cell));
    *plan = session->library->explain(&cell->operation);
    TRY(session_close_library(session, &seconds));
    buffers_release(&session->memory, &buffers);
    return SHMCCL_OK;
}

static int work(struct session *session, void *data)
{
    struct cell *cell = data;
    struct phrase plan;
    if (count_second_call(session, cell, &plan) != SHMCCL_OK)
        return -1;
    if (session->launch.rank != 0)
        return EXIT_SUCCESS;
    json_t *document =
        json_pack("{sI ss}", "bytes", (json_int_t)operation_bytes(&cell->operation, session->launch.size),
                  "plan", plan.text);
    for (size_t index = 0; index < LENGTH_OF(counters); index++)
        json_object_set_new(document, counters[index], json_integer(cell->counts[index]));
    return output_json(document);
}

int main(int argc, char **argv)
{
    static struct session session = {.library = &shmccl_library};
    struct cell cell = {.operation.dtype = argc == 4 ? SHMCCL_BFLOAT16 : SHMCCL_FLOAT32,
                        .data = argc == 4 ? argv[3] : NULL,
                        .read = dlsym(RTLD_DEFAULT, "gpusim_count")};
    while (argc >= 3 && cell.operation.collective < COLLECTIVE_BARRIER &&
           !parse_is_word(argv[1], operation_traits(&cell.operation)->name))
        cell.operation.collective++;
    if (argc < 3 || argc > 4 || cell.operation.collective == COLLECTIVE_BARRIER ||
        !parse_size(argv[2], &cell.bytes))
        return output_error("counts takes a collective, a size, and maybe the files of its data");
    if (!cell.read)
        return output_error("counts runs only under gpusim");
    if (launch_read(&session.launch) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    return start_work(&(struct start){.wants_gpu = true}, argv, &session, work, &cell);
}
