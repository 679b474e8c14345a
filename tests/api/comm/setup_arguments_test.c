/* Bad arguments to the calls that are not collectives. */
#include "api/common/cases.h"

static void bad_inits(struct rank *rank)
{
    shmccl_comm *comm = NULL, *comms[2];
    REFUSED(shmccl_comm_init(NULL, 0, 1, NULL, &comm), "job");
    REFUSED(shmccl_comm_init(rank->job, -1, 2, NULL, &comm), "rank");
    REFUSED(shmccl_comm_init(rank->job, 2, 2, NULL, &comm), "rank");
    REFUSED(shmccl_comm_init(rank->job, 0, 0, NULL, &comm), "size");
    REFUSED(shmccl_comm_init(rank->job, 0, SHMCCL_MAX_RANKS + 1, NULL, &comm), "size");
    REFUSED(shmccl_comm_init(rank->job, 0, 1, NULL, NULL), "comm");
    REFUSED(shmccl_comm_init_env(NULL, NULL), "comm");
    REFUSED(shmccl_comm_init_all(0, NULL, NULL, comms), "size");
    REFUSED(shmccl_comm_init_all(SHMCCL_MAX_RANKS + 1, NULL, NULL, comms), "size");
    REFUSED(shmccl_comm_init_all(2, NULL, NULL, NULL), "comms");
    CHECK(!comm, "a refused init returned a communicator");
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm));
    check_usable(rank);
}

Test(arguments, a_bad_init_is_refused_and_leaves_the_name_free)
{
    ranks_run((struct team){.size = 2, .without_comm = true}, bad_inits, NULL);
}

static void null_communicators(struct rank *rank)
{
    shmccl_op op;
    REFUSED(shmccl_barrier(NULL), "comm");
    REFUSED(shmccl_barrier_named(NULL, "name"), "comm");
    REFUSED(shmccl_comm_split(NULL, 0, 0, NULL, &rank->comm), "comm");
    REFUSED(shmccl_comm_attach_device(NULL, 0), "comm");
    REFUSED(shmccl_comm_synchronize(NULL, SHMCCL_HOST), "comm");
    REFUSED(shmccl_comm_status(NULL), "comm");
    REFUSED(shmccl_op_create_scaled_sum(&(float){1}, SHMCCL_FLOAT32, NULL, &op), "comm");
    REFUSED(shmccl_op_destroy(SHMCCL_SUM, NULL), "comm");
    CHECK(shmccl_comm_rank(NULL) == -1 && shmccl_comm_size(NULL) == 0 && shmccl_comm_device(NULL) == -1,
          "no communicator has a rank, a size or a device");
    shmccl_comm_abort(NULL);
    shmccl_comm_destroy(NULL);
}

Test(arguments, a_null_communicator_is_refused_everywhere)
{
    ranks_run((struct team){.size = 1, .without_comm = true}, null_communicators, NULL);
}

static void bad_calls_on_one_rank(struct rank *rank)
{
    shmccl_comm *subgroup;
    shmccl_op op;
    if (rank->index == 0) {
        REFUSED(shmccl_barrier_named(rank->comm, NULL), "name");
        REFUSED(shmccl_comm_split(rank->comm, -2, 0, NULL, &subgroup), "color");
        REFUSED(shmccl_comm_split(rank->comm, 0, 0, NULL, NULL), "subgroup is NULL");
        REFUSED(shmccl_comm_synchronize(rank->comm, NULL), "stream");
        REFUSED(shmccl_op_create_scaled_sum(NULL, SHMCCL_FLOAT32, rank->comm, &op), "factor");
        REFUSED(shmccl_op_create_scaled_sum(&(float){1}, REFERENCE_DTYPES, rank->comm, &op), "factor_dtype");
        REFUSED(shmccl_op_create_scaled_sum(&(float){1}, SHMCCL_FLOAT32, rank->comm, NULL), "op");
        REFUSED(shmccl_op_destroy(SHMCCL_SUM, rank->comm), "op");
    }
    check_usable(rank);
}

Test(arguments, bad_barriers_splits_and_operations_leave_the_communicator_usable)
{
    ranks_run((struct team){.size = 2}, bad_calls_on_one_rank, NULL);
}
