#include "support.h"

#include <sys/resource.h>
#include <sys/wait.h>

SIM_SUITE(memory);

Test(memory, fresh_memory_is_junk_and_costs_nothing_until_it_is_used)
{
    use_box("1x4090", "");
    const size_t count = 1ULL << 31;
    uint32_t *words;
    OK(cudaMalloc((void **)&words, count * sizeof *words));
    cr_assert_eq((uintptr_t)words % 256, 0);
    OK(cudaMemset(words + count / 2, 0, sizeof *words));
    cr_assert_eq(read_word(words + count / 2), 0);
    cr_assert_neq(read_word(words + count / 2 + 1), 0);
    cr_assert_neq(read_word(words + count - 1), 0);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    cr_assert_lt(usage.ru_maxrss, 1 << 20, "8 GiB were allocated, and %ld KiB are resident", usage.ru_maxrss);
}

static void read_on_host(void *word)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    peek(word);
}

Test(memory, the_host_cannot_read_device_memory)
{
    use_box("1x4090", "");
    join_child(start_child(read_on_host, pinned_words(1)));
    int status = 0;
    waitpid(start_child(read_on_host, device_words(1)), &status, 0);
    cr_assert_neq(status, 0);
}

Test(memory, a_card_runs_out)
{
    use_box("2x4090", "memory=1M");
    void *first, *second;
    size_t available, total;
    OK(cudaMalloc(&first, 768 << 10));
    OK(cudaMemGetInfo(&available, &total));
    cr_assert_eq(available, 256 << 10);
    FAILS(2, cudaMalloc(&second, 768 << 10));
    OK(cudaFree(first));
    FAILS(1, cudaFree(first));
    OK(cudaMalloc(&second, 768 << 10));
    cr_assert_neq(first, second);
}

Test(memory, pinned_memory_runs_out)
{
    use_box("1x4090", "pinned_limit=8K");
    uint32_t *words = shared_words(2048);
    void *pinned;
    OK(cudaHostAlloc(&pinned, 4096, 0));
    FAILS(2, cudaHostRegister(words, 4097, 0));
    OK(cudaFreeHost(pinned));
    OK(cudaHostRegister(words, 8192, 0));
    FAILS(2, cudaMallocHost(&pinned, 1));
    CHECK(gpusim_set("host_register=off"));
    FAILS(801, cudaHostRegister(shared_words(1), 4, 0));
}

Test(memory, registrations_are_judged_by_bytes_and_get_an_alias)
{
    use_box("1x4090", "");
    uint32_t *words = shared_words(64);
    uint32_t *alias = register_words(words + 5, 10);
    cr_assert_neq(alias, words + 5);
    cr_assert_eq((uintptr_t)alias % 4096, 20);
    FAILS(712, cudaHostRegister(words + 14, 8, 0));
    FAILS(712, cudaHostRegister(words, 21, 0));
    OK(cudaHostRegister(words, 20, 0));
    FAILS(713, cudaHostUnregister(words + 6));
    OK(cudaHostUnregister(words + 5));
    FAILS(713, cudaHostUnregister(words + 5));
    FAILS(1, cudaHostGetDevicePointer((void **)&alias, words + 5, 0));
}

Test(memory, copies_keep_to_one_allocation_and_to_their_direction)
{
    use_box("1x4090", "");
    uint32_t *device = device_words(8), *host = shared_words(16);
    FAILS(1, cudaMemcpy(host, device + 1, 32, cudaMemcpyDeviceToHost));
    FAILS(1, cudaMemset(device + 8, 0, 1));
    FAILS(1, cudaMemset(host, 0, 1));
    FAILS(1, cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice));
    register_words(host + 4, 4);
    FAILS(1, cudaMemcpy(device, host, 32, cudaMemcpyHostToDevice));
    FAILS(1, cudaMemcpy(device, host + 4, 32, cudaMemcpyHostToDevice));
    OK(cudaMemcpy(device, host + 4, 16, cudaMemcpyDefault));
}

static struct cudaPointerAttributes attributes_of(const void *pointer)
{
    struct cudaPointerAttributes attributes;
    OK(cudaPointerGetAttributes(&attributes, pointer));
    return attributes;
}

Test(memory, a_2d_copy_moves_its_rows_alone_and_counts_once)
{
    use_box("1x4090", "");
    uint32_t *device = device_words(8), *host = shared_words(12), pageable[] = {1, 2, 0, 3, 4, 0, 5, 6};
    register_words(host, 12);
    const int64_t copies = gpusim_count("copies", 0), bytes_up = gpusim_count("bytes_up", 0);
    OK(cudaMemcpy2DAsync(device, 8, pageable, 12, 8, 3, cudaMemcpyHostToDevice, NULL));
    OK(cudaMemcpy2DAsync(host + 2, 16, device, 8, 8, 3, cudaMemcpyDefault, NULL));
    OK(cudaDeviceSynchronize());
    cr_assert_arr_eq(host, ((uint32_t[]){0, 0, 1, 2, 0, 0, 3, 4, 0, 0, 5, 6}), 48);
    cr_assert_eq(gpusim_count("copies", 0) - copies, 2);
    cr_assert_eq(gpusim_count("bytes_up", 0) - bytes_up, 24);
}

Test(memory, a_2d_copy_keeps_to_its_pitches_and_to_one_allocation)
{
    use_box("1x4090", "");
    uint32_t *device = device_words(8), *host = pinned_words(8);
    const enum cudaMemcpyKind any = cudaMemcpyDefault;
    FAILS(12, cudaMemcpy2DAsync(host, 4, device, 8, 8, 2, any, NULL));
    FAILS(12, cudaMemcpy2DAsync(host, 8, device, 4, 8, 2, any, NULL));
    FAILS(12, cudaMemcpy2DAsync(host, 1ULL << 31, device, 8, 8, 1, any, NULL));
    OK(cudaMemcpy2DAsync(host, (1ULL << 31) - 1, device, 8, 8, 1, any, NULL));
    OK(cudaMemcpy2DAsync(host, 24, device, 24, 8, 2, any, NULL));
    FAILS(1, cudaMemcpy2DAsync(host, 25, device, 24, 8, 2, any, NULL));
    FAILS(1, cudaMemcpy2DAsync(host, 24, device, 25, 8, 2, any, NULL));
    FAILS(1, cudaMemcpy2DAsync(host, 8, device, 8, 8, (1ULL << 61) + 1, any, NULL));
    FAILS(1, cudaMemcpy2DAsync(host, 8, device, 8, 8, 2, cudaMemcpyHostToDevice, NULL));
    OK(cudaMemcpy2DAsync(host, 8, device, 8, 8, 0, any, NULL));
    OK(cudaDeviceSynchronize());
}

Test(memory, pointers_tell_their_kind)
{
    use_box("2x4090", "");
    OK(cudaSetDevice(1));
    uint32_t *device = device_words(4), *host = shared_words(4);
    void *managed;
    OK(cudaMallocManaged(&managed, 16, cudaMemAttachGlobal));
    OK(cudaSetDevice(0));
    cr_assert_eq(attributes_of(device + 3).type, cudaMemoryTypeDevice);
    cr_assert_eq(attributes_of(device + 3).device, 1);
    cr_assert_null(attributes_of(device).hostPointer);
    cr_assert_eq(attributes_of(managed).type, cudaMemoryTypeManaged);
    cr_assert_eq(attributes_of(host).type, cudaMemoryTypeUnregistered);
    uint32_t *alias = register_words(host, 4);
    cr_assert_eq(attributes_of(host + 1).type, cudaMemoryTypeHost);
    cr_assert_eq(attributes_of(host + 1).devicePointer, alias + 1);
    cr_assert_eq(attributes_of(alias + 1).hostPointer, host + 1);
}

Test(memory, a_long_copy_arrives_whole_through_two_cards)
{
    use_box("2x4090", "");
    const size_t count = 300001, size = count * sizeof(uint32_t);
    uint32_t *sent = shared_words(count), *received = shared_words(count), *first = device_words(count);
    for (size_t i = 0; i < count; i++)
        sent[i] = i * 2654435761U;
    OK(cudaSetDevice(1));
    uint32_t *second = device_words(count);
    OK(cudaSetDevice(0));
    OK(cudaMemcpy(first, sent, size, cudaMemcpyHostToDevice));
    OK(cudaMemcpyPeer(second, 1, first, 0, size));
    OK(cudaSetDevice(1));
    OK(cudaMemcpy(received, second, size, cudaMemcpyDeviceToHost));
    cr_assert_arr_eq(received, sent, size);
    for (int gpu = 0; gpu < 2; gpu++) {
        cr_assert_eq(run->gpus[gpu].bytes_up, size);
        cr_assert_eq(run->gpus[gpu].bytes_down, size);
    }
}

Test(memory, calls_that_may_return_early_do)
{
    use_box("1x4090", "");
    uint32_t *device = device_words(3), *pinned = pinned_words(3), pageable = 7;
    gate *closed = close_gate(NULL);
    OK(cudaMemset(device, 1, 4));
    OK(cudaMemcpyAsync(device + 1, &pageable, 4, cudaMemcpyHostToDevice, NULL));
    OK(cudaMemcpy(device + 2, device, 4, cudaMemcpyDeviceToDevice));
    OK(cudaMemcpyAsync(pinned, device, 12, cudaMemcpyDeviceToHost, NULL));
    OK(cudaFree(device));
    pageable = 8;
    cr_assert_eq(pinned[0], 0);
    WAITS_FOR(closed, cudaDeviceSynchronize());
    cr_assert_arr_eq(pinned, ((uint32_t[]){0x01010101, 7, 0x01010101}), 12);
}

Test(memory, calls_that_must_wait_do)
{
    use_box("1x4090", "");
    uint32_t *device = device_words(1), *pinned = pinned_words(2), pageable = 0;
    gate *closed = close_gate(NULL);
    WAITS_FOR(closed, cudaMemcpyAsync(&pageable, device, 4, cudaMemcpyDeviceToHost, NULL));
    closed = close_gate(NULL);
    WAITS_FOR(closed, cudaMemcpyAsync(pinned, pinned + 1, 4, cudaMemcpyHostToHost, NULL));
    closed = close_gate(NULL);
    WAITS_FOR(closed, cudaMemcpy(device, pinned, 4, cudaMemcpyHostToDevice));
    closed = close_gate(NULL);
    WAITS_FOR(closed, cudaMemcpy(device, &pageable, 4, cudaMemcpyHostToDevice));
    closed = close_gate(NULL);
    WAITS_FOR(closed, cudaMemset(pinned, 0, 4));
}

Test(memory, pool_memory_exists_only_once_its_stream_has_reached_it)
{
    use_box("1x4090", "");
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    uint32_t *words, *result = pinned_words(1);
    OK(cudaMallocAsync((void **)&words, 4, stream));
    OK(cudaMemsetAsync(words, 2, 4, stream));
    OK(cudaMemcpyAsync(result, words, 4, cudaMemcpyDeviceToHost, stream));
    OK(cudaFreeAsync(words, stream));
    OK(cudaStreamSynchronize(stream));
    cr_assert_eq(*result, 0x02020202);

    close_gate(stream);
    OK(cudaMallocAsync((void **)&words, 4, stream));
    FAILS(700, cudaMemcpy(result, words, 4, cudaMemcpyDeviceToHost));
}

Test(memory, unregistering_under_a_pending_copy_is_a_fault)
{
    use_box("1x4090", "");
    uint32_t *host = shared_words(1), *device = device_words(1);
    register_words(host, 1);
    gate *closed = close_gate(NULL);
    OK(cudaMemcpyAsync(host, device, 4, cudaMemcpyDeviceToHost, NULL));
    OK(cudaHostUnregister(host));
    open_gate(closed);
    FAILS(700, cudaDeviceSynchronize());
}

#define DRIVER(name) ((PFN_##name##_v10020)driver_function(#name))

Test(memory, a_mapping_of_the_drivers_holds_data_and_cannot_be_exported_or_freed)
{
    use_box("1x4090", "");
    const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    size_t bytes;
    CUdeviceptr address;
    CUmemGenericAllocationHandle allocation;
    cudaIpcMemHandle_t handle;
    OK(DRIVER(cuMemGetAllocationGranularity)(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    FAILS(1, DRIVER(cuMemCreate)(&allocation, bytes / 2, &properties, 0));
    OK(DRIVER(cuMemCreate)(&allocation, bytes, &properties, 0));
    OK(DRIVER(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
    FAILS(1, DRIVER(cuMemMap)(address + 4096, bytes, 0, allocation, 0));
    OK(DRIVER(cuMemMap)(address, bytes, 0, allocation, 0));
    const CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
    OK(cudaMemset((void *)address, 1, bytes));
    cr_assert_eq(read_word((uint32_t *)(address + bytes) - 1), 0x01010101);
    FAILS(1, cudaIpcGetMemHandle(&handle, (void *)address));
    FAILS(1, cudaFree((void *)address));
}
