/*
 * Remembers streams and buffers that were found to be the attached GPU's, so that a loop's calls do not ask
 * CUDA again. An address that a program frees and then passes once more goes unchecked, and faults on the
 * GPU.
 */
#pragma once

#include "base/hash.h"

#include <stdatomic.h>
#include <stdbool.h>

#define KNOWN_PLACES 256

/* Zeroed, it knows nothing. Any thread may use it. */
struct known_arguments {
    const void *_Atomic streams[KNOWN_PLACES];
    const void *_Atomic buffers[KNOWN_PLACES];
};

static inline const void *_Atomic *known_place(const void *_Atomic *table, const void *address)
{
    return &table[hash_word(0, (uintptr_t)address) % KNOWN_PLACES];
}

static inline bool known_has(const void *_Atomic *table, const void *address)
{
    return address && atomic_load_explicit(known_place(table, address), memory_order_relaxed) == address;
}

static inline void known_add(const void *_Atomic *table, const void *address)
{
    atomic_store_explicit(known_place(table, address), address, memory_order_relaxed);
}
