#include "api/ddp/launched.h"

#include <stdio.h>
#include <stdlib.h>

void set_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

static void act_as_launcher(struct rank *rank)
{
    set_number("RANK", rank->index);
    set_number("LOCAL_RANK", rank->index);
    set_number("WORLD_SIZE", rank->size);
    set_number("LOCAL_WORLD_SIZE", rank->size);
    setenv("SHMCCL_JOB", rank->job, 1);
}

void launch(int size, rank_function *body)
{
    ranks_run((struct team){.size = size, .without_comm = true, .before = act_as_launcher}, body, NULL);
}

void check_init(const struct rank *rank, shmccl_ddp_backend backend, int device)
{
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init(backend, NULL, &ddp));
    CHECK(shmccl_ddp_rank(ddp) == rank->index && shmccl_ddp_size(ddp) == rank->size, "rank or size");
    CHECK(shmccl_ddp_is_primary(ddp) == (rank->index == 0), "who is the primary");
    CHECK(shmccl_ddp_device(ddp) == device, "the device is %d, not %d", shmccl_ddp_device(ddp), device);
    CHECK_OK(shmccl_ddp_barrier(ddp));
    shmccl_ddp_close(ddp);
}
