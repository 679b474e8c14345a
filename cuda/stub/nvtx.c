#include "cuda/nvtx.h"

bool nvtx_is_active(void)
{
    return false;
}

void nvtx_push(const char *name)
{
    (void)name;
}

void nvtx_pop(void)
{
}
