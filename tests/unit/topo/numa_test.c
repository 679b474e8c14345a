#include "topo/numa.h"

#include <criterion/criterion.h>
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

TestSuite(numa, .timeout = 30);

/* The policy of a page, or with MPOL_F_NODE its node; -1 if that cannot be asked. */
static int ask(const char *address, unsigned long flags)
{
    int answer = -1;
    syscall(SYS_get_mempolicy, &answer, NULL, 0UL, address, MPOL_F_ADDR | flags);
    return answer;
}

Test(numa, whole_pages_within_the_range_go_to_the_node_with_their_contents)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    memset(memory, 7, 4 * page);
    int node = ask(memory, MPOL_F_NODE);
    if (node < 0 || ask(memory, 0) != MPOL_DEFAULT)
        cr_skip_test("memory policies are not allowed here, or one is in force");

    cr_assert_eq(numa_move_to_node(memory + 1, 3 * page, node), SHMCCL_OK, "%s", shmccl_last_error());
    for (size_t index = 0; index < 4; index++) {
        cr_expect_eq(ask(memory + index * page, 0), index == 1 || index == 2 ? MPOL_PREFERRED : MPOL_DEFAULT);
        cr_expect_eq(memory[index * page], 7);
    }
    cr_assert_eq(numa_move_to_node(memory, page, 1023), SHMCCL_ERR_SYSTEM);
    cr_assert(strstr(shmccl_last_error(), "cannot move memory to NUMA node 1023: "));
    cr_assert_eq(numa_move_to_node(memory, page, -1), SHMCCL_ERR_ARGUMENT);
}
