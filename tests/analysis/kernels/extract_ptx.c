/* Writes the PTX of each fat binary in a dump of the section .nv_fatbin to FOLDER/1.ptx, 2.ptx and so on. */
#include "section.h"

#include <limits.h>
#include <stdio.h>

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
    struct section section = section_open(arguments[1]);
    int number = 0;
    for (const char *binary; (binary = section_next_module(&section));)
        write_ptx(binary, arguments[2], ++number);
    return EXIT_SUCCESS;
}
