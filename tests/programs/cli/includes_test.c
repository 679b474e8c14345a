#include "support/shell.h"

#include <criterion/criterion.h>

Test(includes, the_linter_names_those_that_point_the_wrong_way, .timeout = 120)
{
    shell_expect(
        "check=$PWD/scripts/check-includes && cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && "
        "mkdir -p src/bootstrap && printf '#include %s\\n' '\"base/log.h\"' '\"comm/comm.h\"' '<cuda.h>' "
        "'\"monitor/team.h\"' >src/bootstrap/new.c && $check src/bootstrap/new.c",
        1,
        "src/bootstrap/new.c:2: src/bootstrap must not include \"comm/comm.h\"\n"
        "src/bootstrap/new.c:3: src/bootstrap must not include <cuda.h>\n");
}

/* In a new folder. `plant FILE HEADER...` writes a file with those includes. */
#define PLANTED(files)                                                                                      \
    "check=$PWD/scripts/check-includes && cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && "                    \
    "plant() { file=$1; shift; mkdir -p ${file%/*}; printf '#include \"%s\"\\n' \"$@\" >$file; } && " files \
    " && $check $(find * -type f | LC_ALL=C sort)"

Test(includes, a_subcommand_may_use_only_the_library_and_the_common_folder, .timeout = 120)
{
    shell_expect(
        PLANTED("plant tools/a/a.c tools/a/own.h tools/commands.h tools/common/loop/x.h comm/comm.h "
                "cuda/gpu.h tools/b/b.h ../b/b.h perf/peers/peer.h && plant tools/b/b.h base/log.h && "
                "plant tools/common/c.c tools/common/gpu/x.h tools/b/b.h tools/commands.h"),
        1,
        "tools/a/a.c:6: tools/a must not include \"tools/b/b.h\"\n"
        "tools/a/a.c:7: tools/a must not include \"../b/b.h\"\n"
        "tools/a/a.c:8: tools/a must not include \"perf/peers/peer.h\"\n"
        "tools/common/c.c:2: tools/common must not include \"tools/b/b.h\"\n"
        "tools/common/c.c:3: tools/common must not include \"tools/commands.h\"\n");
}

Test(includes, the_folders_of_cuda_and_of_the_host_have_an_order, .timeout = 120)
{
    shell_expect(PLANTED("plant cuda/collective/a.c cuda/gpu.h cuda/runtime/x.h cuda/sendrecv/x.h && "
                         "plant cuda/device/a.cu cuda/runtime/x.h && "
                         "plant cuda/setup/a.c cuda/collective/x.h cuda/sendrecv/x.h cuda/device/x.h && "
                         "plant src/comm/a.c cuda/gpu.h cuda/runtime/x.h && "
                         "plant src/host/collective/a.c host/reduce/x.h && "
                         "plant src/host/reduce/a.c host/sendrecv/x.h && "
                         "plant tools/common/a.c cuda/runtime/x.h && "
                         "plant tools/common/gpu/a.c cuda/runtime/x.h"),
                 1,
                 "cuda/collective/a.c:3: cuda/collective must not include \"cuda/sendrecv/x.h\"\n"
                 "cuda/device/a.cu:1: cuda/device must not include \"cuda/runtime/x.h\"\n"
                 "src/comm/a.c:2: src/comm must not include \"cuda/runtime/x.h\"\n"
                 "src/host/reduce/a.c:1: src/host/reduce must not include \"host/sendrecv/x.h\"\n"
                 "tools/common/a.c:1: tools/common must not include \"cuda/runtime/x.h\"\n");
}

#define A_USES_B "plant src/base/a.c base/a.h base/b.h && "

Test(includes, a_circle_between_modules_is_named, .timeout = 120)
{
    shell_expect(PLANTED(A_USES_B "plant src/base/b.c base/b.h"), 0, "");
    shell_expect(PLANTED(A_USES_B "plant src/base/b.c base/b.h base/a.h"), 1,
                 "a circle of includes: src/base/a src/base/b\n");
}

Test(includes, a_new_folder_of_the_library_needs_a_rule, .timeout = 120)
{
    shell_expect_error(PLANTED("plant cuda/new/a.c base/log.h"), 1, "cuda/new is a new folder");
}
