/* Measures a cell without a GPU: two processes, each on a CPU of its own, move the data with the library. */
#include "tools/common/links/cell.h"
#include "tools/common/loop/spawn.h"
#include "tools/common/loop/trial.h"

#include <sched.h>

struct pair {
    int ranks[2];
    cpu_set_t allowed;
    struct operation operation;
    struct method method;
    struct timing timing;
};

static void move_to_cpu(const cpu_set_t *allowed, int rank)
{
    cpu_set_t own;
    CPU_ZERO(&own);
    int position = rank % CPU_COUNT(allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && position-- == 0)
            CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
}

static shmccl_status run_pair(struct session *session, void *data)
{
    struct pair *pair = data;
    struct buffers buffers;
    /* Two that would share a CPU are better left to the scheduler. */
    if ((pair->ranks[0] - pair->ranks[1]) % CPU_COUNT(&pair->allowed) != 0)
        move_to_cpu(&pair->allowed, pair->ranks[session->launch.rank]);
    shmccl_status status =
        buffers_allocate(&session->memory, operation_bytes(&pair->operation, session->launch.size),
                         pair->operation.is_in_place, &buffers);
    if (status == SHMCCL_OK)
        status = trial_run(session, &pair->method, &buffers, pair->operation, &pair->timing);
    buffers_release(&session->memory, &buffers);
    sched_setaffinity(0, sizeof pair->allowed, &pair->allowed);
    return status;
}

shmccl_status cell_measure_in_shared_memory(struct link_matrices *links)
{
    struct cell_index where = links->current;
    struct matrix *matrix = &links->matrices[where.matrix];
    enum quantity quantity = matrix->kind.quantity;
    int size = where.row == where.column ? 1 : 2;
    size_t bytes = quantity == LATENCY ? LATENCY_BYTES : links->bytes;
    struct pair pair = {
        .ranks = {where.row, where.column},
        .operation = {.collective = quantity == BOTH_WAYS ? COLLECTIVE_ALL_GATHER : COLLECTIVE_BROADCAST,
                      .dtype = SHMCCL_INT32,
                      .count = bytes / sizeof(int32_t),
                      .is_in_place = size == 2},
        .method = {.checks = 1,
                   .iterations = quantity == LATENCY ? LATENCY_COPIES : BANDWIDTH_COPIES,
                   .aggregation = AGGREGATE_MAX}};
    if (sched_getaffinity(0, sizeof pair.allowed, &pair.allowed) != 0)
        return error_system("cannot tell which CPUs this process may use");
    TRY(spawn_run(&(struct spawn){.size = size, .work = run_pair, .data = &pair}));

    if (pair.timing.wrong)
        links_add_corruption(links, (struct transfer_end){.rank = where.row},
                             (struct transfer_end){.rank = where.column}, pair.timing.wrong,
                             pair.operation.count * size * size);
    /* As on a GPU, a local copy counts twice. */
    double gigabytes = (double)bytes * (quantity == BOTH_WAYS || size == 1 ? 2 : 1) / 1e9;
    matrix->cells[where.row][where.column] = (struct cell){
        pair.timing.wrong ? CORRUPT : VERIFIED,
        .value = quantity == LATENCY ? pair.timing.seconds * 1e6 : gigabytes / pair.timing.seconds};
    return SHMCCL_OK;
}
