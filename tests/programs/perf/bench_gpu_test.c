/* `shmccl bench` and `shmccl tune` on simulated boxes. */
#include "programs/perf/filters.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <string.h>

#define ON(box) "gpusim --box " box " -- shmccl "
#define COLLECTIVES "all_reduce,broadcast,reduce,all_gather,reduce_scatter,gather,scatter,all_to_all"
#define COUNT_RIGHT_ROWS ROWS " | grep -c ' 0 0$'"

TestSuite(gpu_bench, .timeout = 300);

Test(gpu_bench, each_gpu_gets_a_rank_and_the_simulation_is_announced_twice)
{
    shell_expect(
        WITH_STATUS(ON("4x3090-p2p") "bench --sizes 8") " | grep -oE 'on device [0-9]|^# SIMULATED "
                                                        "GPU|status.*' | xargs",
        0, "on device 0 on device 1 on device 2 on device 3 # SIMULATED GPU # SIMULATED GPU status 0\n");
    shell_expect(ON("2x4090") "bench --sizes 8 --json | grep -E '\"(buffers|simulated)\"' | xargs", 0,
                 "buffers: gpu, simulated: true,\n");
    shell_expect(ON("2x4090") "bench --host --sizes 8 | grep -c SIMULATED", 1, "0\n");
}

Test(gpu_bench, every_collective_verifies_eagerly_in_a_graph_and_on_a_shared_gpu)
{
    shell_expect(ON("2x4090") "bench " COLLECTIVES " --sizes 64,40K -r 1 -u 1 -z 1" COUNT_RIGHT_ROWS, 0,
                 "16\n");
    shell_expect(ON("2x4090") "bench " COLLECTIVES " --sizes 4K -G 2 -n 2" COUNT_RIGHT_ROWS, 0, "8\n");
    shell_expect(ON("1x4090") "bench " COLLECTIVES " --sizes 4K -d half" COUNT_RIGHT_ROWS, 0, "8\n");
}

Test(gpu_bench, a_coded_row_has_its_bytes_on_the_wire_and_its_error)
{
    shell_expect(
        "SHMCCL_WIRE=int8 " ON(
            "2x4090") "bench all_reduce,sendrecv -d bfloat16 --sizes 4K,320K -n 1 --place out 2>/dev/null"
                      " | awk '!/^#/ { $2 = $3 = $4 = $5 = $6 = $7 = $8 = $10 = $11 = $12 = $13 = \"\"; "
                      "print }' | sed -E 's/0\\.00[1-9][0-9]*/small/' | xargs",
        0, "4096 0 327680 0 # int8: 174080 B, error small 4096 0 327680 0 # lossless: 250880 B\n");
    shell_expect("SHMCCL_WIRE=int4 shmccl bench --host --sizes 1M -n 1 --place in --json 2>/dev/null"
                 " | grep -oE '\"(wire|wire_bytes|wrong)\".*|\"error\": 0\\.0' | xargs",
                 0, "wire: int4, wire_bytes: 147456, wrong: 0, error: 0.0 wrong: 0,\n");
}

Test(gpu_bench, a_lossy_wire_is_announced_although_the_first_communicator_is_quiet)
{
    shell_expect("SHMCCL_WIRE=int8 shmccl bench --host --sizes 8 2>&1 | grep -c 'the wire is int8'", 0,
                 "1\n");
}

Test(gpu_bench, a_buffer_that_does_not_fit_is_named)
{
    shell_expect_error(ON("2x4090 --set memory=1M") "bench --sizes 2M", 1,
                       "cannot allocate a buffer of 2.0 MiB on the GPU");
}

Test(gpu_bench, each_size_runs_the_plan_of_its_tuned_range)
{
    shell_expect("SHMCCL_TUNE=1K:ring:memcpy:128,4K:cpu:memcpy,max:direct:mapped:256 " ON(
                     "4x4090") "bench --sizes 1K,4K,8K --json | grep -E '\"plan\"|^  \"wrong\"' | cut -d , "
                               "-f 1 | tr -d '\"' | xargs",
                 0, "plan: ring over memcpy plan: cpu over memcpy plan: direct over mapped wrong: 0\n");
}

Test(gpu_bench, all_gather_and_reduce_scatter_run_the_plans_of_their_own_ranges)
{
    shell_expect("SHMCCL_TUNE=all_gather:4K:ring:mixed,reduce_scatter:max:direct:memcpy " ON(
                     "2x4090") "bench all_reduce,all_gather,reduce_scatter --sizes 4K --json | grep -E "
                               "'\"plan\"|^  \"wrong\"' | cut -d , -f 1 | tr -d '\"' | xargs",
                 0, "plan: oneshot over mapped plan: ring over mixed plan: direct over memcpy wrong: 0\n");
}

Test(gpu_bench, tune_tries_only_the_routes_that_the_box_has)
{
    shell_expect(
        ON("2x4090") "tune -e 1K --json | grep -oE '[a-z]+ over [a-z0-9]+' | sort -u | xargs", 0,
        "cpu over memcpy direct over mapped direct over memcpy direct over mixed oneshot over mapped oneshot "
        "over memcpy oneshot over mixed ring over mapped ring over memcpy ring over mixed\n");
    shell_expect(
        ON("2x4090 --set p2p=all") "tune -e 1K --json | grep -oE '[a-z]+ over p2p' | sort -u | xargs", 0,
        "direct over p2p oneshot over p2p ring over p2p\n");
}

Test(gpu_bench, tune_says_that_its_times_are_simulated)
{
    struct shell *shell = shell_expect(ON("2x4090") "tune -e 1K | cut -d = -f 1", 0, "SHMCCL_TUNE\n");
    cr_expect_not_null(strstr(shell->err, "\nSIMULATED GPU: "), "%s", shell->err);
}
