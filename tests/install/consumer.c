/* A user's program, built against the installed library alone. Each rank prints the sum of all ranks'
 * numbers. */
#include <shmccl/shmccl.h>

#include <stdio.h>

int main(void)
{
    shmccl_comm *comm = NULL;
    shmccl_status status = shmccl_comm_init_env(NULL, &comm);
    int number = shmccl_comm_rank(comm) + 1;
    if (status == SHMCCL_OK)
        status = shmccl_all_reduce(&number, &number, 1, SHMCCL_INT32, SHMCCL_SUM, comm, SHMCCL_HOST);
    if (status == SHMCCL_OK)
        printf("%d\n", number);
    else
        fprintf(stderr, "%s\n", shmccl_last_error());
    shmccl_comm_destroy(comm);
    return status != SHMCCL_OK;
}
