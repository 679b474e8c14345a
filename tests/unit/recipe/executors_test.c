/* The tree on the host, and in recipe_gpu_tests on every route. */
#include "api/common/cases.h"
#include "support/buffer.h"
#include "support/reference.h"

#include <criterion/criterion.h>

/* Only the tree adds rank 3's value to rank 1's first. Rank order gives 1 and 2, and a ring 0 and 1. */
static void check_order_of_sums(struct rank *rank)
{
    static const double inputs[][2] = {{-256, 1}, {256, 256}, {0, 1}, {1, -256}, {0, 0}};
    static const double sums[] = {0, 2};
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, 2 * shmccl_dtype_size(SHMCCL_BFLOAT16), 0);
    for (int index = 0; index < 2; index++)
        element_set(SHMCCL_BFLOAT16, buffer.contents, index,
                    element_from_number(SHMCCL_BFLOAT16, inputs[rank->index][index]));
    buffer_upload(&buffer);
    CHECK_OK(shmccl_all_reduce(buffer.start, buffer.start, 2, SHMCCL_BFLOAT16, SHMCCL_SUM, rank->comm,
                               rank->stream));
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&buffer);
    for (int index = 0; index < 2; index++) {
        double sum = element_to_number(SHMCCL_BFLOAT16, element_get(SHMCCL_BFLOAT16, buffer.contents, index));
        CHECK(sum == sums[index], "element %d is %g", index, sum);
    }
    buffer_free(&buffer);
}

static void all_reduces(struct rank *rank)
{
    if (rank->size >= 4)
        check_order_of_sums(rank);
    for (int index = 0; index < 4; index++)
        check_call(rank,
                   (struct call){ALL_REDUCE, index % 2 ? SHMCCL_FLOAT32 : SHMCCL_INT64,
                                 index % 2 ? SHMCCL_AVG : SHMCCL_SUM, 1501 + index, .in_place = index < 2});
}

CASE(tree, runs_right_on_every_executor)
{
    for (int size = 2; size <= 4; size += 2)
        run_on_every_route("ring", (struct team){.size = size, .settings = SMALL_CHUNKS}, all_reduces, NULL);
}

CASE_ON(tree, runs_right_where_ranks_share_a_gpu_and_wait_on_the_host, "1x4090")
{
    run_on_every_route("ring", (struct team){.size = 5, .settings = SMALL_CHUNKS}, all_reduces, NULL);
}
