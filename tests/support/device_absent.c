/* A build without CUDA has no GPU, so that no device is ever opened. */
#include "support/device.h"

#include "support/check.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static _Noreturn void refuse(void)
{
    check_fail(__FILE__, __LINE__, "this build has no CUDA");
}

int device_count(void)
{
    return 0;
}

int device_by_uuid_order(int position)
{
    return position;
}

struct device *device_open(int ordinal)
{
    refuse();
}

void device_close(struct device *device)
{
    refuse();
}

void *device_allocate(struct device *device, enum memory memory, size_t bytes)
{
    refuse();
}

void device_free(struct device *device, enum memory memory, void *allocation)
{
    refuse();
}

void device_copy(struct device *device, void *to, const void *from, size_t bytes)
{
    refuse();
}

/* NOLINTEND(misc-unused-parameters) */
