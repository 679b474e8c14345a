/* What this machine has: its GPUs, their links, its platform and its NCCL. */
#include "gpu_check/experiments/experiment.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#define WATCHDOG_SECONDS 12
#define PEER_BYTE 0x69

void describe_devices(void)
{
    int count = 0, version = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error || count == 0) {
        show("CUDA's error", json_string(cudaGetErrorString(error ? error : cudaErrorNoDevice)), "");
        return;
    }
    if (dlsym(RTLD_DEFAULT, "gpusim_set"))
        show("runtime", json_string("the simulator's"), "");
    MUST(cudaDriverGetVersion(&version));
    show("the driver's CUDA", json_sprintf("%d.%d", version / 1000, version % 1000 / 10), "");
    show("GPUs", json_integer(count), "");
    for (int device = 0; device < count; device++) {
        struct cudaDeviceProp gpu;
        char name[32];
        MUST(cudaGetDeviceProperties(&gpu, device));
        snprintf(name, sizeof name, "GPU %d", device);
        show(name,
             json_sprintf("%s, sm_%d%d, %d SMs, %d copy engines, %zu MiB", gpu.name, gpu.major, gpu.minor,
                          gpu.multiProcessorCount, gpu.asyncEngineCount, gpu.totalGlobalMem / MIB),
             "");
    }
}

void describe_nccl(const char *library)
{
    void *nccl = dlopen(library, RTLD_LAZY);
    int (*get_version)(int *) = nccl ? (int (*)(int *))dlsym(nccl, "ncclGetVersion") : NULL;
    if (!get_version) {
        show("the loader's error", json_string(dlerror()), "");
        return;
    }
    int version;
    Dl_info found;
    char *path = dladdr((void *)get_version, &found) ? realpath(found.dli_fname, NULL) : NULL;
    REQUIRE(path && get_version(&version) == 0, "%s does not tell its file and version", library);
    show("file", json_string(path), "");
    show("version", json_integer(version), "");
    if (dlsym(nccl, "ncclIsShmccl"))
        show("maker", json_string("shmccl, in the place of NVIDIA's"), "");
    free(path);
}

static void show_fact(const char *name, bool is_so)
{
    show(name, json_string(is_so ? "yes" : "no"), "");
}

void try_platform(void)
{
    struct cudaDeviceProp gpu;
    struct utsname system;
    MUST(cudaGetDeviceProperties(&gpu, 0));
    uname(&system);
    show_fact("GeForce", strstr(gpu.name, "GeForce"));
    show_fact("WSL2", strcasestr(system.release, "microsoft"));
    show("compute mode", json_integer(gpu_attribute(cudaDevAttrComputeMode)), "");
    show_answer("kernels reach pageable memory", gpu_attribute(cudaDevAttrPageableMemoryAccess), false);
    show_answer("atomics on host memory are native", gpu_attribute(cudaDevAttrHostNativeAtomicSupported),
                false);
    show_answer("kernels can be preempted", gpu_attribute(cudaDevAttrComputePreemptionSupported), true);
    show_fact("a watchdog", gpu_attribute(cudaDevAttrKernelExecTimeout));
    gpu_open_with_words(0);
    show_answer("registered memory has another address on the GPU",
                (void *)on_gpu(&shared->words) != (void *)&shared->words, true);
    if (!gpu_attribute(cudaDevAttrKernelExecTimeout))
        return;
    spinner_start();
    double start = clock_now();
    stream_ends_within(WATCHDOG_SECONDS);
    show("a kernel spun for", json_real(clock_now() - start), "s");
    spinner_release();
    show_code("and ended with", cudaStreamSynchronize(stream), cudaErrorLaunchTimeout);
}

static void export_on_second_gpu(void)
{
    gpu_open(1);
    export_memory(0, PEER_BYTE);
    partner_barrier();
    partner_barrier();
}

/* Whether P2P carries the library's data is for doctor and p2p to show. */
void try_peers(void)
{
    partner_start(export_on_second_gpu);
    gpu_open(0);
    partner_barrier();
    int has_access;
    MUST(cudaDeviceCanAccessPeer(&has_access, 0, 1));
    show_fact("GPU 0 claims access to GPU 1", has_access);
    cudaError_t assumed = has_access ? cudaSuccess : cudaErrorPeerAccessUnsupported;
    show_code("enabling it", cudaDeviceEnablePeerAccess(1, 0), assumed);
    void *opened;
    cudaError_t error = cudaIpcOpenMemHandle(&opened, shared->handles[0], cudaIpcMemLazyEnablePeerAccess);
    show_code("opening a handle of GPU 1 on GPU 0", error, assumed);
    if (!error) {
        show_answer("the data can be read through it", holds(opened, PEER_BYTE), true);
        MUST(cudaIpcCloseMemHandle(opened));
    }
    partner_barrier();
    partner_finish();
}
