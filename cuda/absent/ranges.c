#include "cuda/ranges.h"

void range_push(const char *name)
{
    (void)name;
}

void range_pop(void)
{
}
