#include "runtime/late_write.h"

#include "runtime/region.h"

#include <string.h>

char *late_write_place(const late_write *self, uint64_t sequence)
{
    const region *target = self->address ? region_for_operation(self->address, sequence) : NULL;
    if (!target || !region_holds(target, self->address, sizeof self->bytes))
        return NULL;
    return region_bytes(target, self->address, sizeof self->bytes);
}

void late_write_land(late_write *self, uint64_t sequence)
{
    char *place = late_write_place(self, sequence);
    if (place)
        memcpy(place, self->bytes, sizeof self->bytes);
    self->address = 0;
}
