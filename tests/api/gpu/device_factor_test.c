#include "api/common/cases.h"

#include <cuda_runtime_api.h>

struct scaling {
    struct rank *rank;
    shmccl_dtype dtype;
    size_t count;
    struct buffer data;
    struct buffer factor;
    shmccl_op op;
};

static double factor_of(const struct scaling *scaling, int rank, int round)
{
    double whole = rank % 2 ? -2 - round : 3 + rank + round;
    return reference_is_float(scaling->dtype) ? whole / 4 : whole;
}

static uint64_t input_of(const struct scaling *scaling, int rank, size_t index)
{
    return element_from_number(scaling->dtype, (double)(index % 23 + rank));
}

static struct scaling begin_scaling(struct rank *rank, shmccl_dtype dtype, size_t count)
{
    size_t size = shmccl_dtype_size(dtype);
    struct scaling scaling = {rank, dtype, count, buffer_make(rank, MEMORY_DEVICE, count * size, 0),
                              .factor = buffer_make(rank, MEMORY_DEVICE, size, size)};
    CHECK_OK(shmccl_op_create_device_scaled_sum(scaling.factor.start, dtype, rank->comm, &scaling.op));
    return scaling;
}

static void upload(struct scaling *scaling, int round)
{
    int rank = scaling->rank->index;
    for (size_t index = 0; index < scaling->count; index++)
        element_set(scaling->dtype, scaling->data.contents, index, input_of(scaling, rank, index));
    element_set(scaling->dtype, scaling->factor.contents, 0,
                element_from_number(scaling->dtype, factor_of(scaling, rank, round)));
    buffer_upload(&scaling->data);
    buffer_upload(&scaling->factor);
}

static shmccl_status issue(const struct scaling *scaling, shmccl_dtype dtype, shmccl_stream stream)
{
    return shmccl_all_reduce(scaling->data.start, scaling->data.start, scaling->count, dtype, scaling->op,
                             scaling->rank->comm, stream);
}

static void verify(struct scaling *scaling, int round)
{
    const struct rank *rank = scaling->rank;
    CHECK_OK(shmccl_comm_synchronize(rank->comm, rank->stream));
    buffer_download(&scaling->data);
    for (size_t index = 0; index < scaling->count; index++) {
        double factors[SHMCCL_MAX_GPU_RANKS];
        uint64_t inputs[SHMCCL_MAX_GPU_RANKS];
        for (int from = 0; from < rank->size; from++) {
            factors[from] = factor_of(scaling, from, round);
            inputs[from] = input_of(scaling, from, index);
        }
        struct operation operation = {scaling->dtype, REFERENCE_SCALED_SUM, .factors = factors};
        CHECK(element_get(scaling->dtype, scaling->data.contents, index) ==
                  reference_reduce(&operation, inputs, rank->size),
              "element %zu of %s is wrong in round %d", index, shmccl_dtype_name(scaling->dtype), round);
    }
}

static void end_scaling(struct scaling *scaling)
{
    CHECK_OK(shmccl_op_destroy(scaling->op, scaling->rank->comm));
    buffer_free(&scaling->data);
    buffer_free(&scaling->factor);
}

static void scale_each_type(struct rank *rank)
{
    for (shmccl_dtype dtype = 0; dtype < REFERENCE_DTYPES; dtype++) {
        if (dtype == SHMCCL_BOOL)
            continue;
        struct scaling scaling = begin_scaling(rank, dtype, *(const size_t *)rank->argument);
        upload(&scaling, 0);
        CHECK_OK(issue(&scaling, dtype, rank->stream));
        verify(&scaling, 0);
        end_scaling(&scaling);
    }
}

GPU_TEST(device_factor, scales_every_type_on_every_route, "4x3090-p2p")
{
    struct team team = {.size = 3, .settings = SMALL_CHUNKS};
    run_on_every_route("direct", team, scale_each_type, &(size_t){300});
    run_plan("cpu", "auto", team, scale_each_type, &(size_t){300});
    run_plan("auto", "auto", (struct team){.size = 2}, scale_each_type, &(size_t){3});
    run_plan("auto", "auto", (struct team){.size = 1}, scale_each_type, &(size_t){300});
}

static void replay_with_new_factors(struct rank *rank)
{
    struct scaling scaling = begin_scaling(rank, SHMCCL_BFLOAT16, 700);
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK_CUDA(cudaStreamBeginCapture(rank->stream, cudaStreamCaptureModeGlobal));
    CHECK_OK(issue(&scaling, scaling.dtype, rank->stream));
    CHECK_CUDA(cudaStreamEndCapture(rank->stream, &graph));
    CHECK_CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    for (int round = 0; round < 3; round++) {
        upload(&scaling, round);
        CHECK_CUDA(cudaGraphLaunch(replay, rank->stream));
        verify(&scaling, round);
    }
    CHECK_CUDA(cudaGraphExecDestroy(replay));
    CHECK_CUDA(cudaGraphDestroy(graph));
    end_scaling(&scaling);
}

GPU_TEST(device_factor, is_read_again_by_each_replay, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2, .settings = "shared_gpu=spin"}, replay_with_new_factors,
             NULL);
}

static void misuse(struct rank *rank)
{
    struct scaling scaling = begin_scaling(rank, SHMCCL_FLOAT32, 8);
    REFUSED(issue(&scaling, SHMCCL_INT32, rank->stream),
            "a factor of float32 on the GPU, but dtype is int32");
    REFUSED(issue(&scaling, SHMCCL_FLOAT32, SHMCCL_HOST), "stream is SHMCCL_HOST");
    CHECK_OK(shmccl_op_destroy(scaling.op, rank->comm));
    float on_host = 2;
    CHECK_OK(shmccl_op_create_device_scaled_sum(&on_host, SHMCCL_FLOAT32, rank->comm, &scaling.op));
    REFUSED(issue(&scaling, SHMCCL_FLOAT32, rank->stream), "the factor of op");
    end_scaling(&scaling);
    check_usable(rank);
}

SIMULATED_TEST(device_factor, needs_a_stream_its_own_type_and_memory_that_the_gpu_can_read, "2x4090")
{
    run_plan("auto", "auto", (struct team){.size = 2}, misuse, NULL);
}
