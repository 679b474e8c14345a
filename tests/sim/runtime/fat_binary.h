/* The container in which nvcc embeds device code. */
#ifndef SIM_FAT_BINARY_H
#define SIM_FAT_BINARY_H

#include <stddef.h>

/* Returns the newest PTX that a card of this compute capability (89 for 8.9) can run, for the caller to
 * free. Otherwise returns NULL and sets `problem`. */
char *fat_binary_extract_ptx(const void *wrapper, unsigned compute_capability, size_t *length,
                             const char **problem);

#endif
