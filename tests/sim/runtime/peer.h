/* Which memory a GPU can address, and what the link to it does. Steps may call these without the lock. */
#pragma once

#include "runtime/region.h"

enum {
    LINK_PAGE_SIZE = 4096
};

/* What happens to accesses to one page of memory over one link. */
typedef struct {
    bool drops_writes, corrupts_writes, reads_ones, hangs;
    bool varies; /* from page to page */
} link_behaviour;

/* Returns NULL if a GPU can address a region, and else why not. */
const char *why_unreachable(int gpu, const region *target);

bool is_on_other_gpu(int gpu, const region *target);

/* Whether any other GPU or process can address a region of device memory. */
bool is_seen_by_others(const region *target);

link_behaviour link_behaviour_at(int from, int to, uint64_t address);

/* Copies bytes, dropping or corrupting them as the link does. */
void link_write(link_behaviour link, char *destination, const char *source, size_t size);

void peer_access_reset(int gpu);
