/* A world of one, seen from inside. */
#include "comm/comm.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define SUBGROUPS 700

static shmccl_comm *join_alone(void)
{
    shmccl_comm *comm;
    setenv("SHMCCL_LOG", "off", 1);
    setenv("SHMCCL_MEMORY", "256K", 1);
    cr_assert_eq(shmccl_comm_init("alone", 0, 1, NULL, &comm), SHMCCL_OK, "%s", shmccl_last_error());
    return comm;
}

Test(team, a_failure_word_that_was_overwritten_is_never_read_as_ok)
{
    static const uint32_t words[] = {0x3f800000, 0x100, 0xff, 0x70657473};
    for (size_t index = 0; index < LENGTH_OF(words); index++) {
        shmccl_comm *comm = join_alone();
        comm->team.control->failure = words[index];
        cr_expect_eq(shmccl_barrier(comm), SHMCCL_ERR_MISMATCH);
        cr_expect(strstr(shmccl_last_error(), "overwritten"), "%s", shmccl_last_error());
        shmccl_comm_destroy(comm);
    }
}

/* Every second subgroup goes first, which leaves more gaps than the file's free list has entries. */
Test(team, subgroups_reuse_their_places_in_the_file_in_any_order)
{
    static shmccl_comm *subgroups[SUBGROUPS];
    shmccl_comm *comm = join_alone();
    uint64_t first_end = 0;
    for (int turn = 0; turn < 3; turn++) {
        for (int index = 0; index < SUBGROUPS; index++)
            cr_assert_eq(shmccl_comm_split(comm, 0, 0, NULL, &subgroups[index]), SHMCCL_OK);
        uint64_t end = comm->team.segment->first->file_end;
        first_end = turn == 0 ? end : first_end;
        cr_assert_eq(end, first_end, "the file has grown in turn %d", turn);
        for (int index = 0; index < SUBGROUPS; index++)
            shmccl_comm_destroy(subgroups[index * 2 % SUBGROUPS + index * 2 / SUBGROUPS]);
    }
    shmccl_comm_destroy(comm);
}
