/*
 * Calls of later versions that shmccl does not support. A program built with NVIDIA's header links to them
 * even if it asks ncclGetVersion first, and where symbols are bound at load it could not start without them.
 * They read no argument, so they declare none.
 */
#include "nccl/grouping.h"

static ncclResult_t refuse(const char *name)
{
    return grouping_note(result_fail(name, ncclInvalidUsage,
                                     "shmccl does not support this call, which came after NCCL %d.%d",
                                     NCCL_MAJOR, NCCL_MINOR));
}

#define UNSUPPORTED(name)     \
    ncclResult_t name(void);  \
    ncclResult_t name(void)   \
    {                         \
        return refuse(#name); \
    }

UNSUPPORTED(ncclCommRevoke)
UNSUPPORTED(ncclCommShrink)
UNSUPPORTED(ncclCommWindowRegister)
UNSUPPORTED(ncclCommWindowDeregister)
UNSUPPORTED(ncclDevCommCreate)
UNSUPPORTED(ncclDevCommDestroy)

/* Programs call it instead of ncclGroupEnd, so it closes the group, which then runs nothing. */
ncclResult_t ncclGroupSimulateEnd(void);
ncclResult_t ncclGroupSimulateEnd(void)
{
    ncclResult_t result = refuse(__func__);
    if (grouping_is_open())
        ncclGroupEnd();
    return result;
}
