/* `shmccl exec`. tests/python/test_exec.py has what needs a PyTorch. */
#include "api/nccl/harness.h"
#include "support/shell.h"

#include <stdlib.h>
#include <unistd.h>

#define ON_BOX "gpusim --box 2x4090 -- "
#define ANNOUNCEMENT "is running in place of NCCL"
#define IN_A_NEW_FOLDER "cd $(mktemp -d) && trap 'rm -r $PWD' EXIT && "

TestSuite(exec, .timeout = 120);

Test(exec, becomes_the_command_and_has_the_shells_statuses_for_one_that_cannot_run)
{
    shell_expect("echo in | shmccl exec sh -c 'cat; echo $0; exit 7' --help", 7, "in\n--help\n");
    shell_expect_error("shmccl exec -- no-such-program", 127, "cannot run \"no-such-program\"");
    shell_expect_error("shmccl exec -- /dev/null", 126, "Permission denied");
    shell_expect_error("shmccl exec --", 2, "needs a command");
    shell_expect_error("SHMCCL_WIRE=thin shmccl exec true", 1, "SHMCCL_WIRE is \"thin\"");
}

Test(exec, loads_nothing_into_a_process_but_its_own_library_and_the_c_library)
{
    shell_expect("shmccl exec -- grep -o '/lib[a-z+]*[.]so' /proc/self/maps | sort -u | "
                 "grep -vx -e /libc.so -e /libm.so -e /libdl.so -e /libpthread.so -e /libpcre.so",
                 0, "/libnccl.so\n");
}

Test(exec, says_that_it_is_in_use_only_when_it_is)
{
    cr_expect_eq(count_in(shell_run(ON_BOX "shmccl exec nccl_client")->err, ANNOUNCEMENT), 1);
    cr_expect_str_empty(shell_run("shmccl exec true")->err);
    cr_expect_str_empty(shell_run(ON_BOX "env SHMCCL_LOG=off shmccl exec nccl_client")->err);
    cr_expect_str_empty(shell_run(ON_BOX "nccl_client")->err);
}

Test(exec, wins_over_the_paths_that_vllm_and_sglang_are_given_but_refuses_another_preloaded_nccl)
{
    shell_expect(
        "VLLM_NCCL_SO_PATH=/x shmccl exec shmccl exec printenv VLLM_NCCL_SO_PATH SGLANG_NCCL_SO_PATH | "
        "grep -c '/shmccl/nccl/lib/libnccl.so.2$'",
        0, "2\n");
    shell_expect_error("LD_PRELOAD=/x/libnccl.so.2 shmccl exec true", 1, "LD_PRELOAD names another NCCL");
}

Test(exec, shortens_the_sleep_of_pytorchs_watchdog_unless_the_user_has_set_it)
{
    shell_expect("name=TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC; shmccl exec printenv $name; "
                 "env $name=7 shmccl exec printenv $name",
                 0, "1000\n7\n");
}

Test(exec, works_from_a_folder_with_a_blank)
{
    shell_expect(IN_A_NEW_FOLDER "from=$(dirname $(command -v shmccl))/.. && mkdir -p 'a b'/bin 'a b'/lib && "
                                 "cp $from/bin/shmccl 'a b'/bin && cp -r $from/lib/shmccl 'a b'/lib && "
                                 "'a b'/bin/shmccl exec grep -qF 'a b/lib/shmccl/nccl' /proc/self/maps",
                 0, "");
}

Test(exec, names_a_libshmccl_that_cannot_be_loaded)
{
    shell_expect_error(IN_A_NEW_FOLDER "touch libshmccl.so.0 && LD_LIBRARY_PATH=$PWD " ON_BOX
                                       "shmccl exec nccl_client >/dev/null",
                       1, "ncclCommInitAll: cannot load the rest of shmccl: /");
}

/* Each rank is rank 0 of its first communicator, and the launcher's rank 0 is not among them. */
static void join_alone(struct rank *rank)
{
    ncclComm_t comm;
    ncclUniqueId id;
    setenv("RANK", FORMAT("%d", 1 + rank->index), true);
    setenv("WORLD_SIZE", "3", true);
    CHECK_NCCL(ncclGetUniqueId(&id));
    CHECK_NCCL(ncclCommInitRank(&comm, 1, id, 0));
    CHECK_NCCL(ncclCommDestroy(nccl_join(rank)));
    CHECK_NCCL(ncclCommDestroy(comm));
}

static void join(struct rank *rank)
{
    CHECK_NCCL(ncclCommDestroy(nccl_join(rank)));
}

GPU_TEST(under_exec, a_job_says_once_that_shmccl_is_in_use_even_if_its_command_has_ended, "2x4090")
{
    setenv("_SHMCCL_EXEC", FORMAT("/proc/%d", (int)getpid()), true);
    cr_expect_eq(count_in(nccl_ranks_run((struct team){.size = 2}, join_alone)->log, ANNOUNCEMENT), 1);
    setenv("_SHMCCL_EXEC", "/proc/0", true);
    cr_expect_eq(count_in(nccl_ranks_run((struct team){.size = 2}, join)->log, ANNOUNCEMENT), 1);
}

static void join_on_the_first_of_two_nodes(struct rank *rank)
{
    static const char *const variables[] = {"RANK=0", "WORLD_SIZE=2", "LOCAL_RANK=0", "LOCAL_WORLD_SIZE=1"};
    for (size_t index = 0; index < LENGTH_OF(variables); index++)
        putenv((char *)variables[index]);
    ncclComm_t comm;
    CHECK_RESULT(ncclCommInitRank(&comm, 2, nccl_id(rank), 0), ncclInvalidUsage, "use shmccl's plugin");
    CHECK_NCCL(ncclCommInitRank(&comm, 1, nccl_id(rank), 0));
    CHECK_NCCL(ncclCommDestroy(comm));
}

GPU_TEST(under_exec, a_group_that_spans_nodes_is_refused_on_the_node_that_made_its_id_too, "1x4090")
{
    setenv("_SHMCCL_EXEC", "/proc/0", true);
    nccl_ranks_run((struct team){.size = 1}, join_on_the_first_of_two_nodes);
}
