/* Writes the PTX of each fat binary in a dump of the section .nv_fatbin to FOLDER/1.ptx, 2.ptx and so on. */
#include "runtime/fat_binary.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define OLDEST_CARD 75

static void write_ptx(const char *binary, const char *folder, int number)
{
    const char *problem;
    char *text = fat_binary_extract_ptx(binary, OLDEST_CARD, &problem);
    if (!text)
        errx(EXIT_FAILURE, "module %d: %s", number, problem);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d.ptx", folder, number);
    FILE *file = fopen(path, "w");
    if (!file || fputs(text, file) == EOF || fclose(file) != 0)
        err(EXIT_FAILURE, "cannot write %s", path);
    free(text);
}

int main(int count, char **arguments)
{
    if (count != 3)
        errx(2, "usage: extract_ptx SECTION FOLDER");
    struct stat status;
    int descriptor = open(arguments[1], O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        err(EXIT_FAILURE, "cannot open %s", arguments[1]);
    const char *section = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (section == MAP_FAILED)
        err(EXIT_FAILURE, "cannot read %s", arguments[1]);
    int number = 0;
    for (const char *next = section; next < section + status.st_size;
         next += *next ? fat_binary_size(next) : 1)
        if (*next)
            write_ptx(next, arguments[2], ++number);
    return EXIT_SUCCESS;
}
