/* The ways in which cudaHostRegister can fail on a shared mapping. A driver that pins only part of the range
 * reports an invalid address. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Applies the options register_unfaulted and register_collisions. It may drop the lock for a while. Private
 * memory always passes. */
bool shared_pages_pin(const void *pointer, size_t size);
