/* How the driver handles the edge cases of IPC and of registered memory. */
#include "gpu_check/experiments/experiment.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define EXPORTED_BYTE 0x3c
#define DRIVER(name) ((PFN_##name##_v10020)driver_function(#name))

/* As for PyTorch's expandable segments. */
static void *allocate_virtual(void)
{
    const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    const CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t bytes;
    CUdeviceptr address;
    CUmemGenericAllocationHandle allocation;
    MUST(DRIVER(cuMemGetAllocationGranularity)(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    MUST(DRIVER(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
    MUST(DRIVER(cuMemCreate)(&allocation, bytes, &properties, 0));
    MUST(DRIVER(cuMemMap)(address, bytes, 0, allocation, 0));
    MUST(DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
    MUST(cudaMemset((void *)address, 0, bytes));
    return (void *)address;
}

static void show_registration_codes(void)
{
    char *pages = map_file(make_shm_file(4 * PAGE), 4 * PAGE);
    MUST(gpu_register(pages, 2 * PAGE + PAGE / 2));
    show_code("registering a range again", gpu_register(pages, 2 * PAGE + PAGE / 2),
              cudaErrorHostMemoryAlreadyRegistered);
    show_code("registering a range that overlaps it", gpu_register(pages + 2 * PAGE, 2 * PAGE),
              cudaErrorHostMemoryAlreadyRegistered);
    show_code("registering the rest of its last page", gpu_register(pages + 2 * PAGE + PAGE / 2, PAGE / 2),
              cudaSuccess);
}

void try_error_codes(void)
{
    gpu_open(0);
    show_registration_codes();
    void *memory;
    cudaIpcMemHandle_t handle;
    MUST(cudaMallocManaged(&memory, DEVICE_BYTES, cudaMemAttachGlobal));
    show_code("exporting managed memory", cudaIpcGetMemHandle(&handle, memory), cudaErrorInvalidValue);
    MUST(cudaMallocAsync(&memory, DEVICE_BYTES, stream));
    MUST(cudaStreamSynchronize(stream));
    show_code("exporting memory of cudaMallocAsync", cudaIpcGetMemHandle(&handle, memory),
              cudaErrorInvalidValue);
    show_code("exporting memory of cuMemMap", cudaIpcGetMemHandle(&handle, allocate_virtual()),
              cudaErrorInvalidValue);
    export_memory(0, EXPORTED_BYTE);
    show_code("opening a handle in its exporter",
              cudaIpcOpenMemHandle(&memory, shared->handles[0], cudaIpcMemLazyEnablePeerAccess),
              cudaErrorDeviceUninitialized);
}

static void export_and_wait(void)
{
    gpu_open(0);
    export_memory(0, EXPORTED_BYTE);
    export_memory(1, EXPORTED_BYTE);
    partner_barrier();
    pause();
}

void try_dead_exporter(void)
{
    partner_start(export_and_wait);
    gpu_open(0);
    partner_barrier();
    void *opened, *unopened;
    cudaError_t error = cudaIpcOpenMemHandle(&opened, shared->handles[0], cudaIpcMemLazyEnablePeerAccess);
    show_code("opening a handle while the exporter lives", error, cudaSuccess);
    REQUIRE(error || holds(opened, EXPORTED_BYTE), "imported memory does not hold the exporter's data");
    partner_kill();
    if (error)
        return;
    show_answer("the data can be read after its death", holds(opened, EXPORTED_BYTE), true);
    MUST(launch_writes(opened, 1, true, stream));
    show_code("a kernel's write to that memory", cudaStreamSynchronize(stream), cudaSuccess);
    show_code("opening another of its handles",
              cudaIpcOpenMemHandle(&unopened, shared->handles[1], cudaIpcMemLazyEnablePeerAccess),
              cudaErrorInvalidResourceHandle);
    show_code("closing the first", cudaIpcCloseMemHandle(opened), cudaSuccess);
}

/* A kernel writes through the new mapping, and the CPU must see that through `other_mapping`. */
static void show_registration(const char *name, int file, size_t bytes, const uint64_t *other_mapping)
{
    uint64_t *words = map_file(file, bytes);
    *words = 0;
    cudaError_t error = gpu_register(words, bytes);
    show_code(name, error, cudaSuccess);
    if (error)
        return;
    MUST(launch_writes(on_gpu(words), 3, true, stream));
    MUST(cudaStreamSynchronize(stream));
    REQUIRE(*(other_mapping ? other_mapping : words) == 3, "a kernel's write did not arrive after %s", name);
}

/* The limit does not bind a thread that has CAP_IPC_LOCK, as root's do. */
static void forbid_locking(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    REQUIRE(syscall(SYS_capget, &header, sets) == 0, "cannot read this process's capabilities");
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    REQUIRE(syscall(SYS_capset, &header, sets) == 0 && setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0}) == 0,
            "cannot set the memlock limit to zero");
}

void try_registration(void)
{
    gpu_open(0);
    int memfd = memfd_create("gpu-check", 0);
    REQUIRE(memfd >= 0 && ftruncate(memfd, DEVICE_BYTES) == 0, "cannot make a memfd");
    show_registration("registering a memfd", memfd, DEVICE_BYTES, NULL);

    int file = make_shm_file(DEVICE_BYTES);
    const uint64_t *other_mapping = map_file(file, DEVICE_BYTES);
    show_registration("registering a file in /dev/shm", file, DEVICE_BYTES, other_mapping);
    show_registration("registering a second mapping of it", file, DEVICE_BYTES, other_mapping);

    forbid_locking();
    show_registration("registering 16 MiB with a memlock limit of zero", make_shm_file(16 * MIB), 16 * MIB,
                      NULL);
}
