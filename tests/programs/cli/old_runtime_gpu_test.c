/* A program may have loaded an older libcudart of the same soname before it loads shmccl. */
#include "support/shell.h"

#include <criterion/criterion.h>
#include <string.h>

#define BUILD "$(dirname $(command -v gpusim))/../"
#define WITH_OLD_RUNTIME "env LD_BIND_NOW=1 LD_LIBRARY_PATH=" BUILD "sim/old "
/* With such slow reads by kernels, only a lack of stream waits keeps the call from the copy engines. */
#define BROADCAST "SHMCCL_LINK=read:1 SHMCCL_LOG=info shmccl bench broadcast --sizes 1M -w 0 -n 1"

TestSuite(old_runtime, .timeout = 300);

Test(old_runtime, has_every_symbol_that_the_libraries_and_programs_need)
{
    shell_expect("nm -D --defined-only " BUILD
                 "sim/old/libcudart.so | grep -cw cudaGetDriverEntryPointByVersion",
                 1, "0\n");
    shell_expect("cd " BUILD " && " WITH_OLD_RUNTIME "ldd -r lib/libshmccl.so "
                 "bin/shmccl 2>&1 | grep -oE 'undefined symbol.*|not found|sim/old/libcudart'",
                 0, "sim/old/libcudart\nsim/old/libcudart\n");
    /* libnccl.so looks up its calls of the runtime when it is first used. */
    cr_expect_eq(shell_run("gpusim --box 2x4090 -- " WITH_OLD_RUNTIME "nccl_client")->status, 0);
}

Test(old_runtime, still_gives_stream_waits)
{
    const struct shell *with = shell_run("gpusim --box 2x4090 -- " WITH_OLD_RUNTIME BROADCAST);
    cr_expect(with->status == 0 && strstr(with->err, "over memcpy"), "%s", with->err);
    const struct shell *without =
        shell_run("gpusim --box 2x4090 --set stream_operations=off -- " WITH_OLD_RUNTIME BROADCAST);
    cr_expect(without->status == 0 && strstr(without->err, "over mapped"), "%s", without->err);
    shell_expect("gpusim --box 2x4090 --set stream_operations=off -- " WITH_OLD_RUNTIME
                 "shmccl doctor | grep -c 'no stream waits'",
                 0, "1\n");
}
