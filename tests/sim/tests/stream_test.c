#include "support.h"

SIM_SUITE(stream);

Test(stream, streams_are_independent_except_that_legacy_and_blocking_ones_wait_for_each_other)
{
    use_box("2x4090", "");
    uint32_t *words = pinned_words(4);
    cudaStream_t first = new_stream(0), second = new_stream(0), apart = new_stream(cudaStreamNonBlocking);
    gate *closed = close_gate(first);
    OK(stream_write(second, words, 1));
    OK(cudaStreamSynchronize(second));
    check_is_stuck(NULL);

    OK(stream_write(cudaStreamLegacy, words + 1, 1));
    OK(stream_write(cudaStreamPerThread, words + 2, 1));
    OK(stream_write(apart, words + 3, 1));
    OK(cudaStreamSynchronize(apart));
    check_is_stuck(cudaStreamPerThread);
    cr_assert_arr_eq(words, ((uint32_t[]){1, 0, 0, 1}), 16);

    OK(cudaSetDevice(1));
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(0));
    WAITS_FOR(closed, cudaDeviceSynchronize());
    cr_assert_arr_eq(words, ((uint32_t[]){1, 1, 1, 1}), 16);
}

static void synchronize_own_stream(void *unused)
{
    (void)unused;
    OK(cudaStreamSynchronize(cudaStreamPerThread));
}

Test(stream, each_thread_has_its_own_per_thread_stream)
{
    use_box("1x4090", "");
    close_gate(cudaStreamPerThread);
    run_on_other_thread(synchronize_own_stream, NULL);
    check_is_stuck(cudaStreamPerThread);
    OK(cudaGetLastError());
}

Test(stream, a_destroyed_stream_finishes_its_work)
{
    use_box("1x4090", "");
    cudaStream_t stream;
    int priority;
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -100));
    OK(cudaStreamGetPriority(stream, &priority));
    cr_assert_eq(priority, -5);
    gate *closed = close_gate(stream);
    OK(cudaStreamDestroy(stream));
    FAILS(400, cudaStreamQuery(stream));
    WAITS_FOR(closed, cudaDeviceSynchronize());
}

Test(stream, a_wait_binds_to_the_latest_record_at_the_time_of_the_call)
{
    use_box("1x4090", "");
    cudaStream_t early = new_stream(cudaStreamNonBlocking), late = new_stream(cudaStreamNonBlocking);
    cudaStream_t recorder = new_stream(cudaStreamNonBlocking);
    cudaEvent_t event = new_event();
    OK(cudaEventQuery(event));
    OK(cudaStreamWaitEvent(early, event, 0));
    gate *closed = close_gate(recorder);
    OK(cudaEventRecord(event, recorder));
    OK(cudaStreamWaitEvent(late, event, 0));
    FAILS(600, cudaEventQuery(event));
    OK(cudaEventRecord(event, early));
    OK(cudaEventSynchronize(event));
    OK(cudaEventDestroy(event));
    FAILS(400, cudaEventQuery(event));
    WAITS_FOR(closed, cudaStreamSynchronize(late));
}

Test(stream, events_are_recorded_on_their_own_device_but_awaited_on_any)
{
    use_box("2x4090", "");
    cudaEvent_t event = new_event();
    gate *closed = close_gate(NULL);
    OK(cudaEventRecord(event, NULL));
    OK(cudaSetDevice(1));
    FAILS(400, cudaEventRecord(event, NULL));
    OK(cudaStreamWaitEvent(NULL, event, 0));
    WAITS_FOR(closed, cudaStreamSynchronize(NULL));
}

Test(stream, events_time_what_lies_between_them)
{
    use_box("1x4090", "");
    cudaEvent_t start = new_event(), end = new_event(), untimed;
    float milliseconds;
    FAILS(400, cudaEventElapsedTime(&milliseconds, start, end));
    OK(cudaEventRecord(start, NULL));
    OK(cudaEventSynchronize(start));
    gate *closed = close_gate(NULL);
    OK(cudaEventRecord(end, NULL));
    FAILS(600, cudaEventElapsedTime(&milliseconds, start, end));
    WAITS_FOR(closed, cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    cr_assert_geq(milliseconds, 30);

    OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    OK(cudaEventRecord(untimed, NULL));
    FAILS(400, cudaEventElapsedTime(&milliseconds, start, untimed));
}

static void announce_and_block(void *words)
{
    poke(words, 1);
    await((uint32_t *)words + 1, 1);
}

Test(stream, a_host_function_holds_up_its_stream_and_other_host_functions)
{
    use_box("1x4090", "");
    uint32_t *words = shared_words(4);
    cudaStream_t first = new_stream(0), second = new_stream(0);
    OK(cudaLaunchHostFunc(first, announce_and_block, words));
    await(words, 1);
    poke(words + 3, 1);
    OK(cudaLaunchHostFunc(second, announce_and_block, words + 2));
    check_is_stuck(first);
    cr_assert_eq(peek(words + 2), 0);
    poke(words + 1, 1);
    OK(cudaDeviceSynchronize());
    cr_assert_eq(peek(words + 2), 1);
}

static void call_cuda(void *result)
{
    *(cudaError_t *)result = cudaStreamQuery(NULL);
}

Test(stream, a_host_function_may_not_call_cuda)
{
    use_box("1x4090", "");
    cudaError_t result = cudaSuccess;
    OK(cudaLaunchHostFunc(NULL, call_cuda, &result));
    OK(cudaDeviceSynchronize());
    FAILS(800, result);
    cr_assert_eq(run->violations, 1);
}

Test(stream, a_wait_for_a_value_compares_cyclically)
{
    use_box("1x4090", "");
    uint32_t *word = shared_words(1), *alias = register_words(word, 1);
    poke(word, 0xffffffff);
    OK(stream_wait(NULL, alias, 5));
    check_is_stuck(NULL);
    poke(word, 5 + (1U << 30));
    OK(cudaStreamSynchronize(NULL));
    OK(stream_wait(NULL, alias, 0xfffffff0));
    OK(cudaStreamSynchronize(NULL));
}

Test(stream, a_batch_of_64_bit_operations_runs_in_order)
{
    use_box("1x4090", "");
    uint32_t *words = shared_words(6);
    _Atomic uint64_t *wide = (_Atomic uint64_t *)words;
    const CUdeviceptr alias = (CUdeviceptr)register_words(words, 6);
    PFN_cuStreamBatchMemOp_v11070 run_batch = driver_function("cuStreamBatchMemOp");
    PFN_cuStreamWriteValue64_v11070 write = driver_function("cuStreamWriteValue64");
    CUstreamBatchMemOpParams batch[256] = {
        {.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, alias, .value64 = 3ULL << 32 | 1}},
        {.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_64, alias + 8, .value64 = 1ULL << 32}},
        {.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_64, alias + 16, .value64 = 9}},
    };
    wide[1] = 0xffffffff;
    FAILS(1, run_batch(NULL, 256, batch, 0));
    OK(run_batch(NULL, 3, batch, 0));
    await(words, 1);
    check_is_stuck(NULL);
    cr_assert_eq(wide[0], 3ULL << 32 | 1);
    cr_assert_eq(wide[2], 0);
    OK(write(new_stream(cudaStreamNonBlocking), alias + 8, 1ULL << 32, 0));
    OK(cudaDeviceSynchronize());
    cr_assert_eq(wide[2], 9);
    cr_assert_eq(run->gpus[0].bytes_up, 24);
    cr_assert_eq(run->gpus[0].bytes_down, 8);
    cr_assert_gt(run->gpus[0].bytes_polled, 0);
}

Test(stream, value_operations_need_an_aligned_device_address_that_is_not_managed)
{
    use_box("1x4090", "");
    uint32_t *words = shared_words(2), *alias = register_words(words, 2), *managed;
    OK(cudaMallocManaged((void **)&managed, 4, cudaMemAttachGlobal));
    FAILS(1, stream_write(NULL, words, 1));
    FAILS(1, stream_write(NULL, managed, 1));
    FAILS(1, stream_write(NULL, (uint32_t *)((char *)alias + 2), 1));
    OK(cudaGetLastError());
}

Test(stream, entry_points_depend_on_the_version_and_the_box)
{
    use_box("1x4090", "");
    void *function;
    enum cudaDriverEntryPointQueryResult status;
    FAILS(1, cudaGetDriverEntryPointByVersion("cuStreamWaitValue32", &function, 99000, 0, &status));
    OK(cudaGetDriverEntryPointByVersion("cuStreamWaitValue32", &function, 11000, 0, &status));
    FAILS(801, ((PFN_cuStreamWaitValue32_v8000)function)(NULL, (CUdeviceptr)pinned_words(1), 0, 0));
    CHECK(gpusim_set("stream_operations=off"));
    OK(cudaGetDriverEntryPointByVersion("cuStreamWaitValue32", &function, 11070, 0, &status));
    cr_assert_null(function);
    cr_assert_eq(status, cudaDriverEntryPointSymbolNotFound);
    cr_assert_eq(run->violations, 0);
}
