/* There are so many messages or operations that a search through all for each one would outlast the deadline.
 */
#include "api/common/cases.h"

#define MANY 400000

static int values[2 * MANY];
static shmccl_request *requests[2 * MANY];

static void start(struct rank *rank, bool is_send, int index, int tag)
{
    int peer = rank->size - 1 - rank->index;
    values[index] = is_send ? index : -1;
    if (is_send)
        CHECK_OK(shmccl_isend(&values[index], 1, SHMCCL_INT32, peer, tag, rank->comm, &requests[index]));
    else
        CHECK_OK(shmccl_irecv(&values[index], 1, SHMCCL_INT32, peer, tag, rank->comm, &requests[index]));
}

static void finish(int first, int end)
{
    for (int index = first; index < end; index++) {
        CHECK_OK(shmccl_request_wait(requests[index]));
        CHECK(values[index] == index, "message %d has %d", index, values[index]);
    }
}

static void read_the_later_tag_first(struct rank *rank)
{
    if (rank->index == 0) {
        for (int index = 0; index < 2 * MANY; index++)
            start(rank, true, index, index / MANY);
        finish(0, 2 * MANY);
        return;
    }
    for (int tag = 1; tag >= 0; tag--) {
        for (int index = tag * MANY; index < (tag + 1) * MANY; index++)
            start(rank, false, index, tag);
        finish(tag * MANY, (tag + 1) * MANY);
    }
}

Test(many_messages, wait_in_order_under_one_tag_while_another_is_read)
{
    ranks_run((struct team){.size = 2}, read_the_later_tag_first, NULL);
}

static void receive_in_reverse(struct rank *rank)
{
    int early_rank = *(const int *)rank->argument;
    if (rank->index != early_rank)
        ranks_barrier();
    for (int turn = 0; turn < MANY; turn++) {
        int index = rank->index == 0 ? turn : MANY - 1 - turn;
        start(rank, rank->index == 0, index, index - MANY / 2);
    }
    if (rank->index == early_rank)
        ranks_barrier();
    finish(0, MANY);
}

Test(many_messages, match_by_tag_whichever_end_comes_first)
{
    for (int early_rank = 0; early_rank < 2; early_rank++)
        ranks_run((struct team){.size = 2}, receive_in_reverse, &early_rank);
}

static void send_to_oneself_in_vain(struct rank *rank)
{
    for (int index = 0; index < MANY; index++)
        start(rank, true, index, 1);
    for (int turn = 0; turn < MANY / 4; turn++)
        REFUSED(shmccl_send(values, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST), "send");
    for (int index = 0; index < MANY; index++) {
        shmccl_request *request;
        int value;
        CHECK_OK(shmccl_irecv(&value, 1, SHMCCL_INT32, 0, 1, rank->comm, &request));
        CHECK_OK(shmccl_request_wait(request));
        CHECK(value == index, "message %d has %d", index, value);
    }
    finish(0, MANY);
}

Test(many_messages, outlive_refused_sends_to_oneself)
{
    ranks_run((struct team){.size = 1}, send_to_oneself_in_vain, NULL);
}

static void create_many_ops(struct rank *rank)
{
    static shmccl_op ops[4 * MANY];
    for (int round = 0; round < 2; round++) {
        for (int32_t index = 0; index < 4 * MANY; index += round + 1) {
            if (round > 0)
                CHECK_OK(shmccl_op_destroy(ops[index], rank->comm));
            CHECK_OK(shmccl_op_create_scaled_sum(&index, SHMCCL_INT32, rank->comm, &ops[index]));
        }
    }
    for (int32_t index = 0; index < 4 * MANY; index += 997) {
        int32_t value = 1;
        CHECK_OK(shmccl_all_reduce(&value, &value, 1, SHMCCL_INT32, ops[index], rank->comm, SHMCCL_HOST));
        CHECK(value == index, "operation %d scales by %d", index, value);
    }
}

Test(operations, very_many_keep_their_own_factors)
{
    ranks_run((struct team){.size = 1}, create_many_ops, NULL);
}
