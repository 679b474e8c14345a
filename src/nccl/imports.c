#include "nccl/imports.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>

struct imports imported;
static char failure[1024];

static bool find_all(void *library)
{
#define FIND_IMPORT(function)                             \
    if (!(imported.function = dlsym(library, #function))) \
        return false;
    EACH_IMPORT(FIND_IMPORT)
    return true;
}

/* The loader takes the libshmccl that the process has, or else the one on this library's RUNPATH. */
static void load(void)
{
    void *library = dlopen(LIBSHMCCL_SONAME, RTLD_NOW | RTLD_LOCAL);
    if (!library || !find_all(library))
        snprintf(failure, sizeof failure, "%s", dlerror());
}

const char *imports_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *failure ? failure : NULL;
}
