/* A user's program that needs all three headers. If all is well, each rank prints the job's token count. */
#include <shmccl/ddp.h>
#include <shmccl/shmccl.h>
#include <shmccl/topo.h>

#include <stdio.h>
#include <stdlib.h>

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s failed: %s\n", what, shmccl_last_error());
    exit(EXIT_FAILURE);
}

/* In bits, since this program may be compiled with fast math. The library must not have been. */
static void check_nan(shmccl_comm *comm)
{
    uint32_t bits = shmccl_comm_rank(comm) == 1 ? 0x7fc00000 : 0x3f800000;
    require(!shmccl_all_reduce(&bits, &bits, 1, SHMCCL_FLOAT32, SHMCCL_MAX, comm, SHMCCL_HOST), "max");
    require((bits & 0x7fffffff) > 0x7f800000, "keeping a NaN");
}

int main(void)
{
    shmccl_topo *topo;
    require(!shmccl_topo_load(NULL, &topo), "reading the machine");
    shmccl_topo_destroy(topo);

    shmccl_ddp *ddp;
    require(!shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp), "init");
    check_nan(shmccl_ddp_comm(ddp));
    double loss = 0;
    uint64_t tokens = shmccl_ddp_rank(ddp) + 1;
    require(!shmccl_ddp_totals(ddp, &loss, &tokens), "totals");
    printf("%d\n", (int)tokens);
    shmccl_ddp_close(ddp);
    return EXIT_SUCCESS;
}
