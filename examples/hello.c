/* shmccl run -n 4 build/bin/hello */
#include <shmccl/shmccl.h>
#include <stdio.h>

int main(void)
{
    shmccl_comm *comm = NULL;
    shmccl_status status = shmccl_comm_init_env(NULL, &comm);
    float sum = shmccl_comm_rank(comm) + 1;
    if (status == SHMCCL_OK)
        status = shmccl_all_reduce(&sum, &sum, 1, SHMCCL_FLOAT32, SHMCCL_SUM, comm, SHMCCL_HOST);
    if (status == SHMCCL_OK)
        printf("rank %d of %d: the sum is %g\n", shmccl_comm_rank(comm), shmccl_comm_size(comm), sum);
    else
        fprintf(stderr, "%s\n", shmccl_last_error());
    shmccl_comm_destroy(comm);
    return status != SHMCCL_OK;
}
