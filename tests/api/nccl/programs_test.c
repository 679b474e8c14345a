#include "support/shell.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define ON_BOX "gpusim --box 4x4090 -- "

TestSuite(programs, .timeout = 120);

Test(programs, one_built_with_our_header_runs)
{
    shell_expect(ON_BOX "nccl_client | tail -n 1", 0, "version 23203, sum 10\n");
}

#ifdef HAS_NVIDIA_NCCL
Test(programs, as_nccl_runs_one_built_for_nvidias_library_and_both_headers_agree)
{
    char ours[1024];
    snprintf(ours, sizeof ours, "%.1000s", shell_run(ON_BOX "nccl_client")->out);
    cr_assert_str_not_empty(ours);
    shell_expect(ON_BOX "shmccl run --as-nccl -n 1 env LD_BIND_NOW=1 nccl_client_nvidia", 0, ours);
}
#endif

Test(programs, as_nccl_keeps_what_was_preloaded_in_front)
{
    shell_expect(
        "LD_PRELOAD=libm.so.6 shmccl run --as-nccl -n 1 printenv LD_PRELOAD | sed 's|:/.*/lib/shmccl|:|'", 0,
        "libm.so.6:/nccl/lib/libnccl.so.2\n");
}

Test(programs, as_nccl_says_when_its_library_is_missing)
{
    shell_expect_error(
        "cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && mkdir bin && cp $(command -v shmccl) bin && "
        "bin/shmccl run --as-nccl -n 1 true",
        1, "it comes with the wheel, and with any build that has CUDA");
}

Test(programs, one_that_only_exits_on_an_error_still_shows_its_cause)
{
    shell_expect("gpusim --box 1x4090 -- env SHMCCL_ALGO=none nccl_client 2>&1 | grep -c 'ncclCommInitAll: "
                 ".*SHMCCL_ALGO'",
                 0, "1\n");
}
