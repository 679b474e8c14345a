#include <shmccl/shmccl.h>

#define QUOTE(value) #value
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *shmccl_version(void)
{
    return DOTTED(SHMCCL_VERSION_MAJOR, SHMCCL_VERSION_MINOR, SHMCCL_VERSION_PATCH);
}
