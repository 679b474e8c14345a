/*
 * One rank of a job that prints the figures of the link as attach measures them, each as a line of JSON.
 * Attach does not time ranks that share a GPU. This program then does, so that one card can try that code.
 */
#include "comm/comm.h"
#include "cuda/setup/measure.h"
#include "cuda/setup/parts.h"

#include <stdio.h>
#include <stdlib.h>

static shmccl_status measure(shmccl_comm *comm)
{
    int gpus = shmccl_device_count();
    TRY(shmccl_comm_attach_device(comm, gpus ? shmccl_comm_rank(comm) % gpus : 0));
    struct gpu *gpu = comm->gpu;
    struct fabric *fabric = &gpu->context.fabric;
    if (fabric->has_shared_gpu && !fabric->is_staged) {
        fabric->has_shared_gpu = false;
        shmccl_status status = measure_link(&gpu->context, &gpu->collectives.copy);
        fabric->has_shared_gpu = true;
        TRY(status);
    }
    if (!fabric->link.is_measured)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "attach has measured nothing");
    for (enum figure figure = 0; figure < FIGURE_COUNT && shmccl_comm_rank(comm) == 0; figure++)
        printf("{\"name\": \"%s\", \"value\": %u.%03u, \"unit\": \"%s\"}\n", figure_names[figure],
               fabric->link.figures.of[figure] / 1000, fabric->link.figures.of[figure] % 1000,
               figure < FIGURE_TRIP ? "GB/s" : "us");
    return SHMCCL_OK;
}

int main(void)
{
    shmccl_comm *comm;
    if (shmccl_comm_init_env(NULL, &comm) != SHMCCL_OK || measure(comm) != SHMCCL_OK) {
        fprintf(stderr, "link_figures: %s\n", shmccl_last_error());
        return EXIT_FAILURE;
    }
    shmccl_comm_destroy(comm);
    return EXIT_SUCCESS;
}
