#include "support.h"

#include <stdlib.h>
#include <string.h>

SIM_SUITE(device);

static struct cudaDeviceProp properties_of(int device)
{
    struct cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, device));
    return properties;
}

static int device_count(void)
{
    int count;
    OK(cudaGetDeviceCount(&count));
    return count;
}

Test(device, cards_say_that_they_are_simulated_and_can_be_told_apart)
{
    use_box("8x4090", "");
    cr_assert_eq(device_count(), 8);
    for (int device = 0; device < 8; device++) {
        struct cudaDeviceProp properties = properties_of(device);
        cr_assert_str_eq(properties.name, "NVIDIA GeForce RTX 4090 (simulated)");
        cr_assert_eq(properties.major * 10 + properties.minor, 89);
        cr_assert_eq(properties.totalGlobalMem, 24ULL << 30);
        cr_assert_eq(properties.sharedMemPerBlock, 49152);
        for (int other = 0; other < device; other++) {
            struct cudaDeviceProp others = properties_of(other);
            cr_assert_neq(memcmp(&properties.uuid, &others.uuid, sizeof others.uuid), 0);
            cr_assert_neq(properties.pciBusID, others.pciBusID);
        }
    }
    FAILS(101, cudaSetDevice(8));
}

Test(device, bus_ids_and_displays_come_from_the_box)
{
    use_box("2x4090-desktop", "bus_ids=0000:17:00.0,0001:b3:02.0");
    char text[16];
    int device, timeout;
    OK(cudaDeviceGetPCIBusId(text, sizeof text, 1));
    cr_assert_str_eq(text, "0001:B3:02.0");
    OK(cudaDeviceGetByPCIBusId(&device, "0001:b3:02.0"));
    cr_assert_eq(device, 1);
    for (device = 0; device < 2; device++) {
        OK(cudaDeviceGetAttribute(&timeout, cudaDevAttrKernelExecTimeout, device));
        cr_assert_eq(timeout, device == 0);
    }
}

Test(device, visible_devices_are_positions_or_uuids_up_to_the_first_bad_one)
{
    use_box("4x4090", "");
    setenv("CUDA_VISIBLE_DEVICES", "3,GPU-5173696d-756c,9,0", 1);
    cr_assert_eq(device_count(), 2);
    cr_assert_eq(properties_of(0).pciBusID, 4);
    cr_assert_eq(properties_of(1).pciBusID, 2);
}

Test(device, no_visible_device_is_error_100)
{
    use_box("4x4090", "");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    int count = 7;
    FAILS(100, cudaGetDeviceCount(&count));
    cr_assert_eq(count, 0);
}

Test(device, an_old_driver_is_error_35_and_leaves_the_count_alone)
{
    use_box("1x4090", "driver_version=11080");
    int count = 7, version;
    FAILS(35, cudaGetDeviceCount(&count));
    cr_assert_eq(count, 7);
    OK(cudaDriverGetVersion(&version));
    cr_assert_eq(version, 11080);
}

static void check_thread_is_fresh(void *device)
{
    OK(cudaGetLastError());
    OK(cudaGetDevice(device));
}

Test(device, the_current_device_and_the_last_error_belong_to_a_thread)
{
    use_box("2x4090", "");
    OK(cudaSetDevice(1));
    FAILS(101, cudaSetDevice(2));
    int device = -1;
    run_on_other_thread(check_thread_is_fresh, &device);
    cr_assert_eq(device, 0);
    OK(cudaGetDevice(&device));
    cr_assert_eq(device, 1);
    FAILS(101, cudaPeekAtLastError());
    FAILS(101, cudaGetLastError());
    OK(cudaGetLastError());
    cr_assert_str_eq(cudaGetErrorName(217), "cudaErrorPeerAccessUnsupported");
}

static void allocate_with_result(void *expected)
{
    void *memory;
    FAILS(*(int *)expected, cudaMalloc(&memory, 16));
}

Test(device, cuda_works_in_a_child_forked_before_the_first_call_but_not_after)
{
    use_box("1x4090", "");
    join_child(start_child(allocate_with_result, &(int){0}));
    device_count();
    join_child(start_child(allocate_with_result, &(int){3}));
    allocate_with_result(&(int){0});
}

Test(device, a_call_that_is_not_simulated_fails_loudly)
{
    use_box("1x4090", "");
    FAILS(801, cudaFreeArray(NULL));
    CHECK(stderr_has("cudaFreeArray is not simulated"));
    cr_assert_eq(run->violations, 1);
}

Test(device, a_reset_releases_all_that_belongs_to_the_current_device)
{
    use_box("2x4090", "");
    uint32_t *kept = device_words(1);
    OK(cudaSetDevice(1));
    uint32_t *lost = device_words(1);
    register_words(shared_words(1), 1);
    new_stream(0);
    new_event();
    cr_assert_eq(gpusim_count("allocations", 0), 3);
    cr_assert_eq(gpusim_count("streams", 0) + gpusim_count("events", 0), 2);
    OK(cudaDeviceReset());
    cr_assert_eq(gpusim_count("allocations", 0), 1);
    cr_assert_eq(gpusim_count("streams", 0) + gpusim_count("events", 0), 0);
    FAILS(1, cudaFree(lost));
    OK(cudaFree(kept));
}
