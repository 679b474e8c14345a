/* The container in which nvcc embeds device code. */
#pragma once

#include <stddef.h>

/* The fat binary in what a program registers, and its size. NULL and 0 stand for an unknown kind. */
const void *fat_binary_unwrap(const void *wrapper);
size_t fat_binary_size(const void *binary);

/* Returns the newest PTX that a card of this compute capability (89 for 8.9) can run, for the caller to
 * free. Otherwise returns NULL and sets `problem`. */
char *fat_binary_extract_ptx(const void *binary, unsigned compute_capability, const char **problem);
/* The same for the machine code with this index, an ELF file. NULL if there is none that can be unpacked. */
char *fat_binary_extract_cubin(const void *binary, int index, unsigned *architecture);
