#include "tools/common/elf_imports.h"

#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct image {
    const char *start;
    size_t bytes;
};

/* NULL unless the range lies in the file. */
static const void *find_range(struct image image, uint64_t offset, uint64_t bytes)
{
    return offset <= image.bytes && bytes <= image.bytes - offset ? image.start + offset : NULL;
}

static bool visit_image(struct image image, void (*visit)(const char *, void *), void *argument)
{
    const Elf64_Ehdr *header = find_range(image, 0, sizeof *header);
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    const Elf64_Shdr *sections = find_range(image, header->e_shoff, header->e_shnum * sizeof *sections);
    for (int index = 0; sections && index < header->e_shnum; index++) {
        const Elf64_Shdr *table = &sections[index];
        if (table->sh_type != SHT_DYNSYM || table->sh_link >= header->e_shnum)
            continue;
        uint64_t names_bytes = sections[table->sh_link].sh_size;
        const char *names = find_range(image, sections[table->sh_link].sh_offset, names_bytes);
        const Elf64_Sym *symbols = find_range(image, table->sh_offset, table->sh_size);
        if (!symbols || !names || names_bytes == 0 || names[names_bytes - 1] != '\0')
            return false;
        for (const Elf64_Sym *each = symbols; each < symbols + table->sh_size / sizeof *each; each++)
            if (each->st_shndx == SHN_UNDEF && ELF64_ST_BIND(each->st_info) == STB_GLOBAL &&
                each->st_name < names_bytes)
                visit(names + each->st_name, argument);
        return true;
    }
    return false;
}

shmccl_status elf_imports_visit(const char *path, void (*visit)(const char *name, void *argument),
                                void *argument)
{
    struct stat info;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return error_system("cannot open %s", path);
    void *start =
        fstat(file, &info) == 0 ? mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    shmccl_status status = start == MAP_FAILED ? error_system("cannot read %s", path) : SHMCCL_OK;
    close(file);
    TRY(status);
    bool is_library = visit_image((struct image){start, info.st_size}, visit, argument);
    munmap(start, info.st_size);
    return is_library ? SHMCCL_OK : error_set(SHMCCL_ERR_SYSTEM, "%s is no whole shared library", path);
}
