#include "tools/run/as_nccl.h"

#include "base/numbers.h"

#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "shmccl/nccl/lib/libnccl.so.2"

static shmccl_status find_library(char library[PATH_MAX])
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_system("--as-nccl: cannot find this program's own file");
    const char *folder = dirname(program);
    /* From this program's folder, once installed and in the build tree. */
    const char *const relative_paths[] = {BIN_TO_LIB, "../lib"};
    for (size_t index = 0; index < LENGTH_OF(relative_paths); index++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s/" LIBRARY, folder, relative_paths[index]);
        if (realpath(path, library))
            return SHMCCL_OK;
    }
    return error_set(SHMCCL_ERR_UNSUPPORTED,
                     "--as-nccl: there is no %s/%s/" LIBRARY "; it comes with a CMake build that has CUDA",
                     folder, relative_paths[0]);
}

/* A preloaded library wins even over a program's RPATH, and also answers dlopen by its soname. */
shmccl_status as_nccl_export(void)
{
    char library[PATH_MAX];
    TRY(find_library(library));
    if (strpbrk(library, " :"))
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "--as-nccl: \"%s\" has a blank or a colon, which LD_PRELOAD cannot hold; put its "
                         "folder on LD_LIBRARY_PATH instead",
                         library);
    /* Last, since profilers and sanitizers must come first. */
    const char *earlier = getenv("LD_PRELOAD");
    char *value;
    if (asprintf(&value, "%s%s%s", earlier ? earlier : "", earlier ? ":" : "", library) < 0)
        return error_system("--as-nccl: cannot extend LD_PRELOAD");
    shmccl_status status =
        setenv("LD_PRELOAD", value, true) == 0 ? SHMCCL_OK : error_system("cannot set LD_PRELOAD");
    free(value);
    return status;
}
