#include "tools/common/as_nccl.h"

#include "base/numbers.h"

#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SONAME "libnccl.so.2"
#define LIBRARY "shmccl/nccl/lib/" SONAME

shmccl_status as_nccl_find(char library[PATH_MAX])
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_system("cannot find this program's own file");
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
                     "there is no %s/%s/" LIBRARY
                     "; it comes with the wheel, and with any build that has CUDA",
                     folder, relative_paths[0]);
}

static shmccl_status set(const char *name, const char *value)
{
    return setenv(name, value, true) == 0 ? SHMCCL_OK : error_system("cannot set %s", name);
}

/* Sets the variable to two lists with a colon between them. Either may be NULL or empty. */
static shmccl_status set_joined(const char *name, const char *first, const char *second)
{
    first = first ? first : "";
    second = second ? second : "";
    char *value;
    if (asprintf(&value, "%s%s%s", first, *first && *second ? ":" : "", second) < 0)
        return error_system("cannot extend %s", name);
    shmccl_status status = set(name, value);
    free(value);
    return status;
}

/* A preloaded library wins even over a program's RPATH, and also answers dlopen by its soname. */
shmccl_status as_nccl_export(const char *library)
{
    if (strpbrk(library, ":;"))
        return error_set(SHMCCL_ERR_UNSUPPORTED,
                         "\"%s\" has a colon or a semicolon, which the loader's variables cannot hold; "
                         "install shmccl in another folder",
                         library);
    /* These two would make their programs open NCCL by its path. */
    TRY(set("VLLM_NCCL_SO_PATH", library));
    TRY(set("SGLANG_NCCL_SO_PATH", library));
    /* LD_PRELOAD cannot hold a blank, but the search path can. */
    bool has_blank = strchr(library, ' ');
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", library);
    if (has_blank)
        TRY(set_joined("LD_LIBRARY_PATH", dirname(folder), getenv("LD_LIBRARY_PATH")));
    /* Last, since profilers and sanitizers must come first. */
    return set_joined("LD_PRELOAD", getenv("LD_PRELOAD"), has_blank ? SONAME : library);
}
