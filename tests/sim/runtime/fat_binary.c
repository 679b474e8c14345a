#include "runtime/fat_binary.h"

#include <fatbinary_section.h>
#include <lz4.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

/* The layout is not documented. These are the fields that show in what nvcc writes. */
typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t body_size;
} file_header;

typedef struct {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t body_size;
    uint32_t compressed_size, options_offset;
    uint16_t minor_version, major_version;
    uint32_t architecture;
    uint64_t name, flags, reserved, uncompressed_size;
} entry_header;

static const uint32_t file_magic = 0xba55ed50;

enum {
    KIND_PTX = 1,
    KIND_CUBIN = 2,
    FLAG_LZ4 = 0x2000,
    FLAG_ZSTD = 0x8000
};

static const entry_header *choose_entry(const file_header *file, unsigned compute_capability)
{
    const entry_header *best = NULL;
    const char *next = (const char *)file + file->header_size;
    for (const char *end = next + file->body_size; next < end;) {
        const entry_header *entry = (const entry_header *)next;
        if (entry->kind == KIND_PTX && entry->architecture <= compute_capability &&
            (!best || entry->architecture > best->architecture))
            best = entry;
        next += entry->header_size + entry->body_size;
    }
    return best;
}

static char *unpack(const entry_header *entry)
{
    const char *body = (const char *)entry + entry->header_size;
    size_t size = entry->flags & (FLAG_LZ4 | FLAG_ZSTD) ? entry->uncompressed_size : entry->body_size;
    char *text = calloc(1, size + 1);
    if (!text)
        return NULL;
    bool is_whole = true;
    if (entry->flags & FLAG_ZSTD)
        is_whole = ZSTD_decompress(text, size, body, entry->compressed_size) == size;
    else if (entry->flags & FLAG_LZ4)
        is_whole = LZ4_decompress_safe(body, text, (int)entry->compressed_size, (int)size) == (int)size;
    else
        memcpy(text, body, size);
    if (is_whole)
        return text;
    free(text);
    return NULL;
}

static char *refuse(const char **problem, const char *text)
{
    *problem = text;
    return NULL;
}

const void *fat_binary_unwrap(const void *wrapper)
{
    const __fatBinC_Wrapper_t *outer = wrapper;
    return outer->magic == FATBINC_MAGIC && outer->version == FATBINC_VERSION ? outer->data : NULL;
}

size_t fat_binary_size(const void *binary)
{
    const file_header *file = binary;
    return file && file->magic == file_magic ? file->header_size + file->body_size : 0;
}

char *fat_binary_extract_ptx(const void *binary, unsigned compute_capability, const char **problem)
{
    if (fat_binary_size(binary) == 0)
        return refuse(problem, "its fat binary is of an unknown kind; build without -rdc");
    const entry_header *entry = choose_entry(binary, compute_capability);
    if (!entry)
        return refuse(problem, "it has no PTX for this card or an older one; build with -arch=compute_75");
    char *text = unpack(entry);
    return text ? text : refuse(problem, "its PTX cannot be decompressed");
}

char *fat_binary_extract_cubin(const void *binary, int index, unsigned *architecture)
{
    const char *next = (const char *)binary + ((const file_header *)binary)->header_size;
    while (next < (const char *)binary + fat_binary_size(binary)) {
        const entry_header *entry = (const entry_header *)next;
        *architecture = entry->architecture;
        if (entry->kind == KIND_CUBIN && index-- == 0)
            return unpack(entry);
        next += entry->header_size + entry->body_size;
    }
    return NULL;
}
