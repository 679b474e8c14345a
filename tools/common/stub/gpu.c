/* Stands in for gpu/ in a build without CUDA. */
#include "tools/common/gpu/inventory.h"
#include "tools/common/gpu/transfers.h"
#include "tools/common/loop/memory.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

#define CAUSE "this build of shmccl has no CUDA"

static shmccl_status refuse(void)
{
    return error_set(SHMCCL_ERR_UNSUPPORTED, CAUSE);
}

shmccl_status inventory_read(void *data)
{
    *(struct inventory *)data = (struct inventory){.why_none = {CAUSE}};
    return SHMCCL_OK;
}

shmccl_status inventory_try_pinning(void *data)
{
    return refuse();
}

shmccl_status memory_space_open_gpu(int device, struct memory_space *memory)
{
    return refuse();
}

shmccl_status transfers_add_rank(int rank, int device, size_t bytes)
{
    return refuse();
}

shmccl_status transfers_set_peer_access(int rank, int peer, bool is_enabled)
{
    return refuse();
}

shmccl_status transfers_run(struct timed_transfer *transfers, int count, size_t copy_bytes, int copies)
{
    return refuse();
}

// NOLINTEND(misc-unused-parameters)
