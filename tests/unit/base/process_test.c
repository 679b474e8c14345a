#include "base/process.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

/* Above the largest id that Linux gives. */
#define NO_SUCH_PROCESS 99999999

static char *pretended_stat;

/* This stands in for the C library's in this program. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
FILE *fopen(const char *path, const char *mode)
{
    return pretended_stat ? fmemopen(pretended_stat, strlen(pretended_stat), "r") : fopen64(path, mode);
}

static bool is_dying(char *stat)
{
    pretended_stat = stat;
    bool result = process_is_dying(NO_SUCH_PROCESS);
    pretended_stat = NULL;
    return result;
}

Test(process, a_zombie_is_dying_though_gvisor_shows_no_flags)
{
    cr_expect(is_dying((char[]){"7 (rank) Z 1 1 1 0 0 0 0 0 0 0"}));
    cr_expect(is_dying((char[]){"7 (rank) R 1 1 1 0 0 4 0 0 0 0"}));
    cr_expect_not(is_dying((char[]){"7 (a) Z) S 1 1 1 0 0 0 0 0 0 0"}));
}
