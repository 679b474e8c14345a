#include "base/bfloat16.h"
#include "ddp/buckets.h"
#include "ddp/toy.h"
#include "support/reference.h"

TOY_TEST(wrap, gives_all_ranks_the_primarys_parameters_and_buffers_only_when_asked)
{
    struct toy toy = toy_describe(rank, toy_layers);
    struct buffer counter = buffer_make(rank, MEMORY_DEVICE, sizeof(int64_t), 0);
    int64_t *seen = (int64_t *)counter.contents;
    *seen = 10 + rank->index;
    buffer_upload(&counter);
    CHECK_OK(shmccl_ddp_add_buffer(toy.model, "counter", counter.start, 1, SHMCCL_INT64));
    CHECK_OK(shmccl_ddp_wrap(toy.model));
    for (int i = 0; i < toy.count; i++) {
        CHECK(toy_holds(&toy, i, toy.values[i].start, 1), "parameter %d after wrap", i);
        toy_write(&toy, i, toy.values[i].start, 5 + rank->index);
    }
    toy_pass(&toy, 1);
    CHECK_OK(shmccl_ddp_broadcast_parameters(toy.model));
    for (int i = 0; i < toy.count; i++)
        CHECK(toy_holds(&toy, i, toy.values[i].start, 5), "parameter %d after its broadcast", i);

    buffer_download(&counter);
    CHECK(*seen == 10 + rank->index, "the buffer was broadcast unasked");
    CHECK_OK(shmccl_ddp_broadcast_buffers(toy.model));
    buffer_download(&counter);
    CHECK(*seen == 10, "the buffer was not broadcast");
    toy_destroy(&toy);
    buffer_free(&counter);
}

/* How rank 1 departs from a primary that has "a" and "b", each of 5 float32. */
struct departure {
    struct toy_parameter parameters[4];
    const char *words;
    size_t bucket_bytes;
    bool narrow_wire;
    bool has_buffer;
};

#define A                      \
    {                          \
        "a", 5, SHMCCL_FLOAT32 \
    }
#define B                      \
    {                          \
        "b", 5, SHMCCL_FLOAT32 \
    }

static const struct departure departures[] = {
    {.parameters = {A, {"b", 7, SHMCCL_FLOAT32}},
     .words = "rank 1 has parameter \"b\" (7 x float32) where the primary has parameter \"b\" (5 x float32)"},
    {.parameters = {A, {"b", 5, SHMCCL_FLOAT16}}, .words = "\"b\" (5 x float16) where"},
    {.parameters = {B, A}, .words = "\"b\" (5 x float32) where the primary has parameter \"a\""},
    {.parameters = {A}, .words = "no further parameter where the primary has parameter \"b\""},
    {.parameters = {{0}}, .words = "no further parameter where the primary has parameter \"a\""},
    {.parameters = {A, B, {"c", 1, SHMCCL_FLOAT32}}, .words = "\"c\" (1 x float32) where the primary has no"},
    {.parameters = {A, B},
     .words = "buckets of 99 bytes where the primary has buckets of 26214400",
     .bucket_bytes = 99},
    {.parameters = {A, B}, .words = "bfloat16 on the wire", .narrow_wire = true},
    {.parameters = {A, B}, .words = "buffer \"mean\"", .has_buffer = true},
};

static void finds_differences(struct rank *rank)
{
    static const struct departure none = {.parameters = {A, B}};
    for (size_t i = 0; i < LENGTH_OF(departures); i++) {
        const struct departure *own = rank->index == 1 ? &departures[i] : &none;
        struct toy toy = toy_describe(rank, own->parameters);
        float mean = 0;
        if (own->bucket_bytes)
            CHECK_OK(shmccl_ddp_set_bucket_bytes(toy.model, own->bucket_bytes));
        if (own->narrow_wire)
            CHECK_OK(shmccl_ddp_set_wire_dtype(toy.model, SHMCCL_BFLOAT16));
        if (own->has_buffer)
            CHECK_OK(shmccl_ddp_add_buffer(toy.model, "mean", &mean, 1, SHMCCL_FLOAT32));
        CHECK_ERROR(shmccl_ddp_wrap(toy.model), SHMCCL_ERR_MISMATCH, departures[i].words);
        CHECK(toy.count == 0 || toy_holds(&toy, 0, toy.values[0].start, rank->index + 1),
              "values were changed");
        toy_destroy(&toy);
    }
}

Test(wrap, tells_every_rank_the_first_difference_between_models)
{
    ranks_run((struct team){.size = 3}, finds_differences, NULL);
}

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
    CHECK_ERROR(shmccl_ddp_add_buffer(model, "w", values, 1, (shmccl_dtype)12), bad, "no dtype 12");
    CHECK_ERROR(shmccl_ddp_set_wire_dtype(model, SHMCCL_FLOAT16), bad, "dtype must be");
    CHECK_ERROR(shmccl_ddp_mark_ready(model, 0), bad, "after shmccl_ddp_wrap");

    CHECK_OK(shmccl_ddp_add_parameter(model, "w", values, 2, SHMCCL_FLOAT32, NULL));
    CHECK_OK(shmccl_ddp_wrap(model));
    CHECK_ERROR(shmccl_ddp_wrap(model), bad, "wrapped already");
    CHECK_ERROR(shmccl_ddp_set_bucket_bytes(model, 1), bad, "before shmccl_ddp_wrap");
    toy_destroy(&toy);
}

Test(wrap, refuses_bad_descriptions_and_goes_on)
{
    ranks_run((struct team){.size = 2}, refuses_bad_descriptions, NULL);
}

Test(wrap, buckets_hold_one_type_and_leave_as_backward_completes_them)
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
        cr_expect_eq(buckets.seats[i].bucket, bucket, "parameter %d", i);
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
