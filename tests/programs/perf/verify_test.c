/* The measuring loop must catch a library that gives wrong results. */
#include "tools/bench/bench.h"
#include "tools/common/loop/spawn.h"
#include "tools/common/loop/trial.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>

#define RANKS 3
/* More than one period of the data. */
#define COUNT 70000

TestSuite(verify, .timeout = 120);

static shmccl_status spoil_the_last_element(const struct operation *operation)
{
    TRY(shmccl_library.run(operation));
    ((char *)operation->recv)[operation->count * shmccl_dtype_size(operation->dtype) - 1] ^= 1;
    return SHMCCL_OK;
}

static shmccl_status do_nothing(const struct operation *operation)
{
    (void)operation;
    return SHMCCL_OK;
}

static shmccl_status take_another_root(const struct operation *operation)
{
    struct operation other = *operation;
    other.root = 1;
    return shmccl_library.run(&other);
}

static shmccl_status take_the_maximum(const struct operation *operation)
{
    struct operation other = *operation;
    other.op = SHMCCL_MAX;
    return shmccl_library.run(&other);
}

struct attempt {
    struct library library;
    struct operation operation;
    struct timing timing;
};

static shmccl_status attempt_in_session(struct session *session, void *data)
{
    struct attempt *attempt = data;
    struct buffers buffers;
    session->library = &attempt->library;
    TRY(buffers_allocate(&session->memory, operation_bytes(&attempt->operation, RANKS), false, &buffers));
    TRY(trial_run(session, &(struct method){.checks = 1}, &buffers, attempt->operation, &attempt->timing));
    buffers_release(&session->memory, &buffers);
    session->library = &shmccl_library;
    return SHMCCL_OK;
}

static uint64_t count_wrong(shmccl_status (*run)(const struct operation *), struct operation operation)
{
    operation.count = COUNT;
    struct attempt attempt = {.library.run = run, .operation = operation};
    cr_assert_eq(spawn_run(&(struct spawn){.size = RANKS, .work = attempt_in_session, .data = &attempt}),
                 SHMCCL_OK, "%s", shmccl_last_error());
    return attempt.timing.wrong;
}

Test(verify, one_wrong_bit_on_each_rank_is_counted)
{
    cr_expect_eq(count_wrong(shmccl_library.run, (struct operation){.dtype = SHMCCL_BFLOAT16}), 0);
    cr_expect_eq(count_wrong(spoil_the_last_element, (struct operation){.dtype = SHMCCL_BFLOAT16}), RANKS);
}

Test(verify, a_call_that_does_nothing_is_caught_in_every_collective)
{
    for (int collective = 0; collective < OPERATION_KINDS; collective++) {
        struct operation operation = {.collective = collective, .dtype = SHMCCL_INT8};
        for (int in_place = 0;
             in_place <= operation_can_be_in_place(&operation) && collective != COLLECTIVE_BARRIER;
             in_place++) {
            operation.is_in_place = in_place;
            cr_expect_gt(count_wrong(do_nothing, operation), COUNT / 2, "%s",
                         operation_traits(&operation)->name);
        }
    }
}

Test(verify, the_wrong_root_or_operation_is_caught)
{
    cr_expect_gt(count_wrong(take_another_root, (struct operation){.collective = COLLECTIVE_BROADCAST}),
                 COUNT);
    for (shmccl_op op = SHMCCL_SUM; op <= SHMCCL_BXOR; op++)
        if (op != SHMCCL_MAX)
            cr_expect_gt(count_wrong(take_the_maximum, (struct operation){.op = op}), 0, "%s",
                         shmccl_op_name(op));
}

Test(verify, bench_fails_on_a_wrong_element, .init = cr_redirect_stdout)
{
    struct library faulty = shmccl_library;
    faulty.run = spoil_the_last_element;
    char *arguments[] = {"bench", "--host", "-g1", "--sizes=64", NULL};
    cr_redirect_stderr();
    cr_expect_eq(bench_main(&faulty, 4, arguments), 1);
    cr_expect_stderr_eq_str("shmccl: 2 elements were wrong\n");
}
