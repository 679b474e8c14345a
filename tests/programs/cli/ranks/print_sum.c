/* Sums (rank + 1) * FACTOR over the launcher's ranks, many times, and prints the result. */
#include <shmccl/shmccl.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REPEATS 200

int main(int argc, char **argv)
{
    shmccl_comm *comm = NULL;
    shmccl_status status = shmccl_comm_init_env(NULL, &comm);
    int64_t total = 0;
    for (int repeat = 0; status == SHMCCL_OK && repeat < REPEATS; repeat++) {
        int64_t value = (shmccl_comm_rank(comm) + 1) * (argc > 1 ? strtoll(argv[1], NULL, 10) : 1);
        status = shmccl_all_reduce(&value, &value, 1, SHMCCL_INT64, SHMCCL_SUM, comm, SHMCCL_HOST);
        total += value;
    }
    if (status == SHMCCL_OK)
        printf("%g\n", (double)total / REPEATS);
    else
        fprintf(stderr, "%s\n", shmccl_last_error());
    shmccl_comm_destroy(comm);
    return status != SHMCCL_OK;
}
