/* Describing a model, and what follows from the description alone. */
#include "api/ddp/toy.h"
#include "base/narrow_floats.h"
#include "ddp/buckets.h"
#include "support/reference.h"

static void refuses_bad_descriptions(struct rank *rank)
{
    static const struct toy_parameter empty[] = {{0}};
    const shmccl_status bad = SHMCCL_ERR_ARGUMENT;
    struct toy toy = toy_describe(rank, empty);
    shmccl_ddp_model *model = toy.model;
    float values[2] = {0};
    CHECK_ERROR(shmccl_ddp_model_create(toy.ddp, NULL, &model), bad, "stream must be SHMCCL_HOST");
    CHECK_ERROR(shmccl_ddp_wrap(NULL), bad, "model is NULL");
    CHECK_ERROR(shmccl_ddp_wrap(model), bad, "no parameters");
    CHECK_ERROR(shmccl_ddp_add_parameter(model, NULL, values, 1, SHMCCL_FLOAT32, NULL), bad, "name is NULL");
    CHECK_ERROR(shmccl_ddp_add_parameter(model, "w", NULL, 1, SHMCCL_FLOAT32, NULL), bad, "values is NULL");
    CHECK_ERROR(shmccl_ddp_add_parameter(model, "w", values, 1, SHMCCL_INT32, NULL), bad,
                "int32 has no gradient");
    CHECK_ERROR(shmccl_ddp_add_parameter(model, "w", values, SIZE_MAX / 2, SHMCCL_FLOAT32, NULL), bad,
                "count");
    CHECK_ERROR(shmccl_ddp_add_buffer(model, "w", (char *)values + 1, 1, SHMCCL_FLOAT32), bad, "not aligned");
    CHECK_ERROR(shmccl_ddp_add_buffer(model, "w", values, 1, (shmccl_dtype)14), bad, "no dtype 14");
    CHECK_ERROR(shmccl_ddp_set_wire_dtype(model, SHMCCL_FLOAT16), bad, "dtype must be");
    CHECK_ERROR(shmccl_ddp_mark_ready(model, 0), bad, "after shmccl_ddp_wrap");

    CHECK_OK(shmccl_ddp_add_parameter(model, "w", values, 2, SHMCCL_FLOAT32, NULL));
    CHECK_OK(shmccl_ddp_wrap(model));
    CHECK_ERROR(shmccl_ddp_wrap(model), bad, "wrapped already");
    CHECK_ERROR(shmccl_ddp_set_bucket_bytes(model, 1), bad, "before shmccl_ddp_wrap");
    toy_destroy(&toy);
}

Test(description, refuses_bad_descriptions_and_goes_on)
{
    ranks_run((struct team){.size = 2}, refuses_bad_descriptions, NULL);
}

Test(description, buckets_hold_one_type_and_leave_as_backward_completes_them)
{
    struct tensor tensors[] = {
        {.count = 32, .dtype = SHMCCL_FLOAT32},  {.count = 64, .dtype = SHMCCL_FLOAT16},
        {.count = 999, .dtype = SHMCCL_FLOAT32}, {.count = 1, .dtype = SHMCCL_FLOAT32},
        {.count = 32, .dtype = SHMCCL_FLOAT32},  {.count = 64, .dtype = SHMCCL_FLOAT16},
    };
    static const int turns[] = {3, 2, 1, 0, 0, 2};
    struct buckets buckets;
    struct tensor_list list = {.items = tensors, .count = LENGTH_OF(tensors)};
    cr_assert_eq(buckets_lay_out(&list, 256, &buckets), SHMCCL_OK);
    cr_expect_eq(buckets.count, 4);
    for (int i = 0; i < list.count; i++) {
        const struct bucket *bucket = buckets.first;
        for (int turn = 0; turn < turns[i]; turn++)
            bucket = bucket->next;
        cr_expect_eq(buckets.locations[i].bucket, bucket, "parameter %d", i);
    }
    buckets_free(&buckets);
}

Test(wire, float32_is_rounded_to_the_nearest_even_bfloat16)
{
    static const uint32_t dropped[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
    for (uint32_t kept = 0; kept <= UINT16_MAX; kept++) {
        for (size_t i = 0; i < LENGTH_OF(dropped); i++) {
            uint32_t bits = kept << 16 | dropped[i];
            uint64_t expected = element_from_number(SHMCCL_BFLOAT16, element_to_number(SHMCCL_FLOAT32, bits));
            if (!element_same(SHMCCL_BFLOAT16, bfloat16_narrow(bits), expected))
                cr_assert_fail("%08x became %04x", bits, bfloat16_narrow(bits));
        }
    }
}
