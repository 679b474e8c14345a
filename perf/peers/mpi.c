/* Any MPI. Its calls end the job themselves when they fail. */
#include "perf/peers/peer.h"

#include <limits.h>
#include <mpi.h>
#include <string.h>

static int counts[SHMCCL_MAX_RANKS];
static int size;
static bool scatters_unevenly;

static shmccl_status open_library(struct session *session, const shmccl_config *config)
{
    (void)config;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != session->launch.size)
        return error_set(SHMCCL_ERR_ARGUMENT, "start this program with the mpirun of its own MPI");
    /* Some MPIs have tuned only the general form of reduce-scatter. */
    scatters_unevenly = peer_is_variant("uneven");

    /* "Open MPI v4.1.4, package: ...", "MPICH Version:\t4.0.2\n..." or "Intel(R) MPI Library 2021.18 ..." */
    char words[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(words, &length);
    const char *number = words + strcspn(words, "0123456789");
    struct text version = text_over(session->version.text, sizeof session->version.text);
    const char *name = strstr(words, "Open MPI")       ? "Open MPI"
                       : strstr(words, "Intel(R) MPI") ? "Intel MPI"
                                                       : "MPICH";
    text_add(&version, "%s %.*s", name, (int)strspn(number, "0123456789."), number);
    return SHMCCL_OK;
}

static void reduce_scatter(const struct operation *it)
{
    if (!scatters_unevenly) {
        MPI_Reduce_scatter_block(it->send, it->recv, it->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        return;
    }
    for (int rank = 0; rank < size; rank++)
        counts[rank] = it->count;
    MPI_Reduce_scatter(it->send, it->recv, counts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static shmccl_status run(const struct operation *it)
{
    const void *send = it->is_in_place ? MPI_IN_PLACE : it->send;
    if (it->dtype != SHMCCL_FLOAT32 || it->op != SHMCCL_SUM || it->count > INT_MAX)
        return peer_refuse(it);
    if (it->collective == COLLECTIVE_ALL_REDUCE)
        MPI_Allreduce(send, it->recv, it->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else if (it->collective == COLLECTIVE_ALL_GATHER)
        MPI_Allgather(send, it->count, MPI_FLOAT, it->recv, it->count, MPI_FLOAT, MPI_COMM_WORLD);
    else if (it->collective == COLLECTIVE_BROADCAST && it->is_in_place)
        MPI_Bcast(it->recv, it->count, MPI_FLOAT, it->root, MPI_COMM_WORLD);
    else if (it->collective == COLLECTIVE_REDUCE_SCATTER && !it->is_in_place)
        reduce_scatter(it);
    else
        return peer_refuse(it);
    return SHMCCL_OK;
}

static void drain(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
}

static void close_library(void)
{
    MPI_Finalize();
}

const struct library peer_library = {
    .open = open_library, .run = run, .drain = drain, .close = close_library};
