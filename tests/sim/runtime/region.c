#include "runtime/region.h"

#include <stdalign.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    ADDRESS_ALIGNMENT = 64 << 10,
    PROCESS_SHIFT = 40,
    PROCESS_MASK = 0xfff,
    TAG_SHIFT = 52,
    DEVICE_TAG = 0xd
};

static region **table; /* sorted by base */
static size_t table_size;
static uint64_t used_addresses;

bool is_device_address(uint64_t address)
{
    return address >> TAG_SHIFT == DEVICE_TAG;
}

static uint64_t take_device_address(const char *bytes, uint64_t size)
{
    uint64_t start = (uint64_t)DEVICE_TAG << TAG_SHIFT | (uint64_t)(process.serial & PROCESS_MASK)
                                                             << PROCESS_SHIFT;
    uint64_t address = start + used_addresses + (uintptr_t)bytes % 4096;
    used_addresses += (size / ADDRESS_ALIGNMENT + 3) * ADDRESS_ALIGNMENT;
    return address;
}

uint64_t region_reserve(uint64_t size)
{
    return take_device_address(NULL, size);
}

/* The index of the first region that ends after an address. */
static size_t index_from(uint64_t address)
{
    size_t low = 0, high = table_size;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table[middle]->base + table[middle]->size > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

region *region_add(const region *model)
{
    region *self = allocate_zeroed(sizeof *self);
    memcpy(self, model, sizeof *self);
    self->context = current_gpu();
    if (!self->base)
        self->base = take_device_address(self->bytes, self->size);
    size_t index = index_from(self->base);
    pthread_mutex_lock(&process.step_lock);
    table = reserve_one_more(table, table_size, sizeof(region *));
    memmove(table + index + 1, table + index, (table_size++ - index) * sizeof(region *));
    table[index] = self;
    pthread_mutex_unlock(&process.step_lock);
    return self;
}

void region_remove(region *self)
{
    if (self->alias)
        region_remove(self->alias);
    size_t index = index_from(self->base);
    while (table[index] != self)
        index++;
    pthread_mutex_lock(&process.step_lock);
    memmove(table + index, table + index + 1, (--table_size - index) * sizeof(region *));
    pthread_mutex_unlock(&process.step_lock);
    if (self->kind & REGIONS_ON_DEVICE)
        storage_close(&self->storage);
    else if (self->kind & (REGION_MANAGED | REGION_PINNED))
        munmap(self->bytes, self->size);
    free(self->snapshot);
    free(self);
}

region *region_for_operation(uint64_t address, uint64_t sequence)
{
    size_t index = index_from(address);
    if (index == table_size || table[index]->base > address)
        return NULL;
    uint64_t freed_at = table[index]->freed_at;
    return freed_at && sequence >= freed_at ? NULL : table[index];
}

region *region_at(const void *address)
{
    return region_for_operation((uintptr_t)address, UINT64_MAX);
}

region *region_based_at(const void *address, unsigned kinds)
{
    region *self = region_at(address);
    return self && self->base == (uintptr_t)address && self->kind & kinds ? self : NULL;
}

bool region_holds(const region *self, uint64_t address, uint64_t size)
{
    return size <= self->size && address - self->base <= self->size - size;
}

bool regions_overlap(uint64_t address, uint64_t size)
{
    size_t index = index_from(address);
    return index < table_size && (table[index]->base <= address || table[index]->base - address < size);
}

char *region_bytes(const region *self, uint64_t address, uint64_t size)
{
    if (self->storage.header)
        storage_touch(&self->storage, address - self->base, size);
    return self->bytes + (address - self->base);
}

char *region_backing_for(const region *self, int gpu)
{
    if (!self->snapshot || !gpu_set_has(process.box.incoherent_mapped, gpu))
        return self->bytes;
    return self->snapshot + (uintptr_t)self->bytes % alignof(max_align_t);
}

region *regions_next(size_t *position, unsigned kinds)
{
    while (*position < table_size) {
        region *each = table[(*position)++];
        if (each->kind & kinds && !each->freed_at)
            return each;
    }
    return NULL;
}

uint64_t regions_total_size(unsigned kinds, gpu_set gpus)
{
    uint64_t total = 0;
    size_t position = 0;
    for (const region *each; (each = regions_next(&position, kinds));)
        total += gpu_set_has(gpus, each->gpu) ? each->size : 0;
    return total;
}
