/* `shmccl bench` on host buffers. */
#include "programs/perf/filters.h"
#include "support/shell.h"

#include <criterion/criterion.h>
#include <math.h>
#include <unistd.h>

#define BENCH "shmccl bench --host -n 1 "
#define SIZES " | awk '!/^#/ { print $1 }' | xargs"

TestSuite(bench, .timeout = 120);

Test(bench, prints_the_columns_of_nccl_tests)
{
    shell_expect(BENCH "-b 1K -e 1K | sed -E 's/(Pid|shmccl) +[0-9.]+/\\1/; s/(Avg.*:).*/\\1/' | awk '!/^#/ "
                       "{ $6 = $7 = $8 = $10 = $11 = $12 = \"#\" } 1'",
                 0,
                 "# shmccl  ranks: 2  warmup iters: 1  iters: 1  validation: 1  graph: 0\n"
                 "#\n"
                 "# Using devices\n"
                 "#  Rank  0 Pid on host memory\n"
                 "#  Rank  1 Pid on host memory\n"
                 "#\n"
                 "# all_reduce                                                  out-of-place                 "
                 "    in-place\n"
                 "#       size         count      type   redop    root     time   algbw   busbw  #wrong     "
                 "time   algbw   busbw  #wrong\n"
                 "#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             "
                 "(us)  (GB/s)  (GB/s)\n"
                 "1024 256 float32 sum -1 # # # 0 # # # 0\n"
                 "# Out of bounds values : 0 OK\n"
                 "# Avg bus bandwidth    :\n");
}

Test(bench, every_collective_has_the_size_count_and_root_of_nccl_tests)
{
    shell_expect(BENCH "all -g 3 -r 2 --sizes 1000 -d double" ROWS, 0,
                 "1000 125 float64 sum -1 0 0\n"
                 "1000 125 float64 none 2 0 0\n"
                 "1000 125 float64 sum 2 0 0\n"
                 "960 40 float64 none -1 0 0\n"
                 "960 40 float64 sum -1 0 0\n"
                 "960 40 float64 none 2 0 0\n"
                 "960 40 float64 none 2 0 0\n"
                 "960 40 float64 none -1 0 0\n"
                 "0 0 int8 none -1 0 0\n"
                 "1000 125 float64 none -1 0 N/A\n");
}

Test(bench, bandwidths_follow_the_formulas_of_nccl_tests)
{
    static const double factors[] = {1.5, 1, 1, 0.75, 0.75, 0.75, 0.75, 0.75, 0, 1};
    json_t *document = shell_json(BENCH "all -g 4 --sizes 4K --json");
    json_t *rows = json_object_get(document, "rows");
    cr_assert_eq(json_array_size(rows), sizeof factors / sizeof *factors);
    for (size_t index = 0; index < json_array_size(rows); index++) {
        double size, time, algorithm, bus;
        cr_assert_eq(json_unpack(json_array_get(rows, index), "{sF s{sF sF sF}}", "size", &size,
                                 "out_of_place", "time_us", &time, "algbw", &algorithm, "busbw", &bus),
                     0);
        cr_expect_leq(fabs(algorithm * time * 1e3 - size), size * 1e-6, "row %zu", index);
        cr_expect_leq(fabs(bus - algorithm * factors[index]), bus * 1e-6, "row %zu", index);
    }
    json_decref(document);
}

Test(bench, every_type_and_operation_verifies_also_misaligned_and_under_a_ring)
{
    /* 7 integer types have 8 operations, 4 floating ones 5, and bool 7. */
    shell_expect("SHMCCL_ALGO=ring " BENCH "-g 3 -d all -o all -u 1 --sizes 1000" ROWS " | grep -c ' 0 0$'",
                 0, "93\n");
    shell_expect(BENCH "reduce_scatter -g 2 -d all -o all --sizes 200K" ROWS " | grep -c ' 0 0$'", 0, "93\n");
}

Test(bench, sizes_go_by_step_by_factor_or_by_list)
{
    shell_expect(BENCH "-b 1M -e 3M" SIZES, 0, "1048576 2097152 3145728\n");
    shell_expect(BENCH "-b 8 -e 40 -i 16" SIZES, 0, "8 24 40\n");
    shell_expect(BENCH "-b 0 -e 8 -f 2 -d int8" SIZES, 0, "0 1 2 4 8\n");
    shell_expect(BENCH "-e 200" SIZES, 0, "8 32 128\n");
    shell_expect(BENCH "--sizes 1K,4" SIZES, 0, "1024 4\n");
}

Test(bench, what_was_not_checked_or_measured_says_so)
{
    shell_expect(BENCH "--sizes 8 -c 0 --place in" ROWS, 0, "8 2 float32 sum -1 N/A N/A\n");
    shell_expect(BENCH "--sizes 8 -c 0 | grep Out", 0, "# Out of bounds values : not checked\n");
}

Test(bench, runs_as_one_rank_under_a_launcher)
{
    shell_expect("shmccl run -n 3 " BENCH "-g 1 --sizes 8 | grep -c Rank", 0, "3\n");
    if (access("/usr/bin/mpirun.mpich", X_OK) != 0)
        cr_skip_test("MPICH is not installed");
    shell_expect("mpirun.mpich -n 3 " BENCH "--sizes 8 </dev/null | grep -c Rank", 0, "3\n");
}

Test(bench, wrong_usage_is_named)
{
    shell_expect_error(BENCH "allreduce", 2,
                       "there is no collective \"allreduce\"; choose from all_reduce, ");
    shell_expect_error(BENCH "gather scatter", 2, "\"scatter\" is one word too many");
    shell_expect_error(BENCH "-d float8", 2, "there is no type \"float8\"");
    shell_expect_error(BENCH "-o band", 2, "no operation that applies");
    shell_expect_error(BENCH "-b 2M -e 1M", 2, "--minbytes is above --maxbytes");
    shell_expect_error(BENCH "-b 8 -i 0", 2, "more than 4096 sizes");
    shell_expect_error(BENCH "--sizes 8,x", 2, "--sizes has \"x\"");
    shell_expect_error(BENCH "--sizes 8 -f 2", 2, "--sizes excludes");
    shell_expect_error(BENCH "-r 2", 2, "--root is 2, but there are only 2 ranks");
    shell_expect_error(BENCH "-G 1", 2, "--cudagraph needs GPU buffers");
    shell_expect_error(BENCH "--gpu", 2, "--host and --gpu exclude each other");
    shell_expect_error("shmccl run -n 2 " BENCH "-g 3", 2, "--ranks is 3, but shmccl run has started 2");
}

Test(bench, what_the_machine_lacks_is_named)
{
    shell_expect_error("CUDA_VISIBLE_DEVICES= shmccl bench --gpu", 1, "there is no GPU to use");
    shell_expect_error("ASAN_OPTIONS=allocator_may_return_null=1 " BENCH "--sizes 60000G", 1,
                       "cannot allocate a buffer of");
}
