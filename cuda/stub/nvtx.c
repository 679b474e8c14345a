#include "cuda/nvtx.h"

bool range_is_heard(void)
{
    return false;
}

void range_push(const char *name)
{
    (void)name;
}

void range_pop(void)
{
}
