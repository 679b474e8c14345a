/*
 * Usage: check_machine_code SECTION [ARCHITECTURE]...
 *
 * Prints the registers of each kernel in a dump of the section .nv_fatbin, for each architecture that has
 * machine code there. Fails on a stack, which is where spills and indexed arrays go, on a block that cannot
 * have its registers, and if one of the given architectures is missing. The figures are those that ptxas
 * records for the driver and `cuobjdump -res-usage` shows; not every toolkit comes with that program.
 */
#include "section.h"

#include <elf.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define BLOCK_REGISTERS 65536
#define REGISTER_GRANULE 8
#define UNBOUNDED_THREADS 1024
/* A kernel with "_lean" in its name must fit on an SM beside the blocks of a backward pass. */
#define LEAN_THREADS 256
#define LEAN_REGISTERS 64
#define STATUS_SKIPPED 77

/* The sections .nv.info and .nv.info.KERNEL are lists of these. */
struct attribute {
    uint8_t format;
    uint8_t kind;
    uint16_t bytes; /* of the words, if it has any */
    uint32_t words[];
};

enum {
    SECTION_INFO = SHT_LOPROC,
    SYMBOL_IS_KERNEL = 0x10,
    FORMAT_HAS_WORDS = 4,
    KIND_MOST_THREADS = 0x05, /* x, y, z; in the kernel's own list */
    KIND_STACK_BYTES = 0x12,  /* the symbol's index, the bytes with those of the functions that it calls */
    KIND_REGISTERS = 0x2f     /* the symbol's index, the count */
};

static bool has_failed;

static const Elf64_Shdr *section_at(const char *cubin, unsigned index)
{
    return (const Elf64_Shdr *)(cubin + ((const Elf64_Ehdr *)cubin)->e_shoff) + index;
}

/* The words of an attribute of the kernel with this symbol and section of code; NULL if it has none. */
static const uint32_t *find_attribute(const char *cubin, int kind, unsigned symbol, unsigned code)
{
    for (unsigned index = 0; index < ((const Elf64_Ehdr *)cubin)->e_shnum; index++) {
        const Elf64_Shdr *list = section_at(cubin, index);
        if (list->sh_type != SECTION_INFO || list->sh_info != (kind == KIND_MOST_THREADS ? code : 0))
            continue;
        for (size_t at = 0; at < list->sh_size;) {
            const struct attribute *attribute = (const void *)(cubin + list->sh_offset + at);
            if (attribute->kind == kind && (kind == KIND_MOST_THREADS || attribute->words[0] == symbol))
                return attribute->words;
            at += sizeof *attribute + (attribute->format == FORMAT_HAS_WORDS ? attribute->bytes : 0);
        }
    }
    return NULL;
}

static void check_kernel(const char *cubin, unsigned architecture, const char *name, unsigned symbol,
                         unsigned code)
{
    const uint32_t *registers = find_attribute(cubin, KIND_REGISTERS, symbol, code);
    const uint32_t *stack = find_attribute(cubin, KIND_STACK_BYTES, symbol, code);
    const uint32_t *bound = find_attribute(cubin, KIND_MOST_THREADS, symbol, code);
    if (!registers || !stack)
        errx(EXIT_FAILURE, "sm_%u %s: its resources are recorded in an unknown way", architecture, name);
    unsigned threads = bound ? bound[0] * bound[1] * bound[2] : UNBOUNDED_THREADS;
    unsigned allotted = (registers[1] + REGISTER_GRANULE - 1) / REGISTER_GRANULE * REGISTER_GRANULE;
    bool fits = allotted * threads <= BLOCK_REGISTERS;
    printf("sm_%u %s: %u registers for %u threads%s", architecture, name, registers[1], threads,
           fits ? "" : ", more than a block can have");
    bool is_too_large = strstr(name, "_lean") && (threads > LEAN_THREADS || allotted > LEAN_REGISTERS);
    if (is_too_large)
        printf(", more than a lean kernel may have");
    if (stack[1] > 0)
        printf(", and a stack of %u bytes", stack[1]);
    printf("\n");
    has_failed |= !fits || is_too_large || stack[1] > 0;
}

/* Returns the number of kernels. */
static int check_cubin(const char *cubin, unsigned architecture)
{
    int kernels = 0;
    for (unsigned index = 0; index < ((const Elf64_Ehdr *)cubin)->e_shnum; index++) {
        const Elf64_Shdr *table = section_at(cubin, index);
        const Elf64_Sym *symbols = (const void *)(cubin + table->sh_offset);
        for (unsigned symbol = 0; table->sh_type == SHT_SYMTAB && symbol < table->sh_size / sizeof *symbols;
             symbol++) {
            if (ELF64_ST_TYPE(symbols[symbol].st_info) != STT_FUNC ||
                !(symbols[symbol].st_other & SYMBOL_IS_KERNEL))
                continue;
            const char *name = cubin + section_at(cubin, table->sh_link)->sh_offset + symbols[symbol].st_name;
            check_kernel(cubin, architecture, name, symbol, symbols[symbol].st_shndx);
            kernels++;
        }
    }
    return kernels;
}

/* Returns the number of architectures that it has machine code for. */
static int check_module(const void *binary, char *const *wanted, int wanted_count)
{
    int count = 0;
    uint64_t found = 0;
    unsigned architecture;
    for (char *cubin; (cubin = fat_binary_extract_cubin(binary, count, &architecture)); count++) {
        if (memcmp(cubin, ELFMAG, SELFMAG) != 0 || check_cubin(cubin, architecture) == 0)
            errx(EXIT_FAILURE, "no kernel can be read from the code for sm_%u", architecture);
        for (int index = 0; index < wanted_count; index++)
            found |= (uint64_t)(strtoul(wanted[index], NULL, 10) == architecture) << index;
        free(cubin);
    }
    for (int index = 0; index < wanted_count; index++) {
        if (found >> index & 1)
            continue;
        printf("sm_%s: a module has no machine code for it\n", wanted[index]);
        has_failed = true;
    }
    return count;
}

int main(int count, char **arguments)
{
    if (count < 2)
        errx(2, "usage: check_machine_code SECTION [ARCHITECTURE]...");
    struct section section = section_open(arguments[1]);
    int checked = 0;
    for (const char *binary; (binary = section_next_module(&section));)
        checked += check_module(binary, arguments + 2, count - 2);
    if (has_failed || checked == 0)
        puts(has_failed ? "check: failed"
                        : "Nothing to check: this build has PTX alone, and no machine code.");
    return has_failed ? EXIT_FAILURE : checked == 0 ? STATUS_SKIPPED : EXIT_SUCCESS;
}
