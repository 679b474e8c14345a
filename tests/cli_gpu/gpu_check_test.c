#include "support/shell.h"

#include <criterion/criterion.h>

/* In a folder of its own, with the real command, and with stand-ins for whatever installs, builds or tests.
 */
#define GPU_CHECK_WITHOUT_GPUS                                                                             \
    "export BUILD_DIR=$(mktemp -d) && trap 'rm -r $BUILD_DIR' EXIT && bin=$BUILD_DIR/bin && "              \
    "mkdir $bin && ln -s $(command -v shmccl) $bin && "                                                    \
    "for name in dpkg-query apt-get cmake ctest; do "                                                      \
    "    printf '#!/bin/sh\\necho ii\\n' >$bin/$name && chmod +x $bin/$name; done && "                     \
    "gpusim --box 2x4090 -- env PATH=$bin:$PATH CUDA_VISIBLE_DEVICES= scripts/gpu-check >/dev/null 2>&1; " \
    "echo $?; sed -n '/^======== Summary/,$ s/ ([0-9]* s)$//; /^======== Summary/,$ p' "                   \
    "$BUILD_DIR/gpu-check.txt"

Test(gpu_check, hidden_gpus_end_it_before_the_simulator_can_vouch_for_them, .timeout = 120)
{
    shell_expect(GPU_CHECK_WITHOUT_GPUS, 0,
                 "1\n"
                 "======== Summary\n"
                 "Configure: passed\n"
                 "Build: passed\n"
                 "shmccl doctor: passed\n"
                 "CUDA finds no GPU, so nothing more was run. scripts/test uses simulated ones.\n");
}

Test(gpu_check, doctor_says_the_words_that_let_it_go_on, .timeout = 120)
{
    shell_expect("gpusim --box 1x4090 -- shmccl doctor | grep -c 'CUDA finds GPU'", 0, "1\n");
}
