#include "api/ddp/toy.h"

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

/* How rank 1 differs from a primary that has "a" and "b", each of 5 float32. */
struct difference {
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

static const struct difference differences[] = {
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
    static const struct difference none = {.parameters = {A, B}};
    for (size_t i = 0; i < LENGTH_OF(differences); i++) {
        const struct difference *own = rank->index == 1 ? &differences[i] : &none;
        struct toy toy = toy_describe(rank, own->parameters);
        float mean = 0;
        if (own->bucket_bytes)
            CHECK_OK(shmccl_ddp_set_bucket_bytes(toy.model, own->bucket_bytes));
        if (own->narrow_wire)
            CHECK_OK(shmccl_ddp_set_wire_dtype(toy.model, SHMCCL_BFLOAT16));
        if (own->has_buffer)
            CHECK_OK(shmccl_ddp_add_buffer(toy.model, "mean", &mean, 1, SHMCCL_FLOAT32));
        CHECK_ERROR(shmccl_ddp_wrap(toy.model), SHMCCL_ERR_MISMATCH, differences[i].words);
        CHECK(toy.count == 0 || toy_holds(&toy, 0, toy.values[0].start, rank->index + 1),
              "values were changed");
        toy_destroy(&toy);
    }
}

CASE(wrap, tells_every_rank_the_first_difference_between_models)
{
    ranks_run((struct team){.size = 3, .on_gpu = ON_GPU}, finds_differences, NULL);
}
