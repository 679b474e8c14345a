/* What CMake says of a dependency that will not do. */
#include "support/shell.h"

#include <criterion/criterion.h>

#define CONFIGURE_WITH(packages)                                                   \
    "source=$PWD && cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && " packages " && " \
    "PKG_CONFIG_LIBDIR=$PWD " CMAKE " -S \"$source\" -B . -DSHMCCL_CUDA=OFF " CMAKE_TOOLS " >&2"

Test(configure, an_old_hwloc_is_told_from_a_missing_one, .timeout = 180)
{
    shell_expect_error(CONFIGURE_WITH("printf 'Name: hwloc\\nDescription:\\nVersion: 2.4.1\\n' >hwloc.pc"), 1,
                       "shmccl needs hwloc>=2.5, and found version 2.4.1.");
    shell_expect_error(CONFIGURE_WITH("true"), 1, "hwloc>=2.5 was not found.");
}
