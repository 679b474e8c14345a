#include "gpu_check/experiments/experiment.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DRIVER_FUNCTIONS_VERSION 11070

int repeats = 500;
struct shared_state *shared;
cudaStream_t stream;

static pid_t partner;
static bool is_partner;

void must(const char *call, int error)
{
    REQUIRE(error == 0, "%s failed with error %d (%s)", call, error, cudaGetErrorName((cudaError_t)error));
}

static void print(json_t *figure)
{
    json_dumpf(figure, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(figure);
}

void show(const char *name, json_t *value, const char *unit)
{
    print(json_pack("{ss so? ss}", "name", name, "value", value, "unit", unit));
}

void show_microseconds(const char *name, double seconds)
{
    show(name, json_real(seconds * 1e6), "us");
}

void show_comparison(const char *name, json_t *value, const char *unit, const char *assumed, bool differs)
{
    print(json_pack("{ss so? ss ss sb}", "name", name, "value", value, "unit", unit, "assumed", assumed,
                    "differs", differs));
}

void show_code(const char *name, cudaError_t seen, cudaError_t assumed)
{
    char expected[96];
    snprintf(expected, sizeof expected, "%d %s", (int)assumed, cudaGetErrorName(assumed));
    show_comparison(name, json_sprintf("%d %s", (int)seen, cudaGetErrorName(seen)), "", expected,
                    seen != assumed);
    cudaGetLastError();
}

void show_answer(const char *question, bool seen, bool assumed)
{
    show_comparison(question, json_string(seen ? "yes" : "no"), "", assumed ? "yes" : "no", seen != assumed);
}

void *map_file(int file, size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (memory == MAP_FAILED)
        err(EXIT_FAILURE, "cannot map shared memory");
    return memory;
}

int make_shm_file(size_t bytes)
{
    char path[] = "/dev/shm/gpu-check-XXXXXX";
    int file = mkstemp(path);
    if (file < 0 || unlink(path) != 0 || posix_fallocate(file, 0, (off_t)bytes) != 0)
        err(EXIT_FAILURE, "cannot make a file in /dev/shm");
    return file;
}

void gpu_open(int device)
{
    MUST(cudaSetDevice(device));
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(kernels_load());
}

cudaError_t gpu_register(void *memory, size_t bytes)
{
    return cudaHostRegister(memory, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
}

uint64_t *on_gpu(volatile void *registered)
{
    void *address;
    MUST(cudaHostGetDevicePointer(&address, (void *)registered, 0));
    return address;
}

/* The processes take turns, since registering the same pages at the same moment may fail. */
void gpu_open_with_words(int device)
{
    gpu_open(device);
    while (atomic_exchange(&shared->is_registering, true))
        clock_sleep(1e-3);
    cudaError_t error = gpu_register(&shared->words, sizeof shared->words);
    shared->is_registering = false;
    must("cudaHostRegister", error);
}

int gpu_attribute(enum cudaDeviceAttr attribute)
{
    int value;
    MUST(cudaDeviceGetAttribute(&value, attribute, 0));
    return value;
}

void *driver_function(const char *name)
{
    void *function = NULL;
#if CUDART_VERSION >= 12050
    MUST(
        cudaGetDriverEntryPointByVersion(name, &function, DRIVER_FUNCTIONS_VERSION, cudaEnableDefault, NULL));
#else
    MUST(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL));
#endif
    REQUIRE(function, "the driver has no %s", name);
    return function;
}

/* The words' address on the device is looked up once, so that it is no part of what is timed. */
static CUdeviceptr address_of(volatile void *word)
{
    static CUdeviceptr words;
    if (!words)
        words = (CUdeviceptr)on_gpu(&shared->words);
    return words + ((uintptr_t)word - (uintptr_t)&shared->words);
}

void stream_wait(volatile void *word, uint64_t value)
{
    static PFN_cuStreamWaitValue64_v11070 wait_value;
    if (!wait_value)
        wait_value = (PFN_cuStreamWaitValue64_v11070)driver_function("cuStreamWaitValue64");
    MUST(wait_value(stream, address_of(word), value, CU_STREAM_WAIT_VALUE_GEQ));
}

void stream_write(volatile void *word, uint64_t value)
{
    static PFN_cuStreamWriteValue64_v11070 write_value;
    if (!write_value)
        write_value = (PFN_cuStreamWriteValue64_v11070)driver_function("cuStreamWriteValue64");
    MUST(write_value(stream, address_of(word), value, 0));
}

bool stream_ends_within(double seconds)
{
    for (double deadline = clock_now() + seconds; clock_now() < deadline; clock_sleep(1e-3))
        if (cudaStreamQuery(stream) != cudaErrorNotReady)
            return true;
    return false;
}

void spinner_start(void)
{
    shared->words.first = shared->words.second = 0;
    MUST(launch_ping_pong(on_gpu(&shared->words.first), on_gpu(&shared->words.second), 1, stream));
    while (shared->words.first == 0)
        REQUIRE(!stream_ends_within(1e-3), "a kernel that should spin has ended");
}

void spinner_release(void)
{
    shared->words.second = 1;
}

void partner_start(void (*work)(void))
{
    partner = fork();
    REQUIRE(partner >= 0, "cannot start a second process");
    if (partner > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    is_partner = true;
    work();
    exit(EXIT_SUCCESS);
}

void partner_barrier(void)
{
    int barrier_number = ++shared->barriers_reached[is_partner];
    for (; shared->barriers_reached[!is_partner] < barrier_number; clock_sleep(1e-4)) {
        siginfo_t info = {0};
        if (!is_partner)
            waitid(P_PID, partner, &info, WEXITED | WNOHANG | WNOWAIT);
        REQUIRE(!info.si_pid || shared->barriers_reached[true] >= barrier_number,
                "the second process has ended early");
    }
}

void partner_finish(void)
{
    int status;
    REQUIRE(waitpid(partner, &status, 0) == partner && status == 0, "the second process has failed");
}

void partner_kill(void)
{
    kill(partner, SIGKILL);
    waitpid(partner, NULL, 0);
}

void *export_memory(int handle, int byte)
{
    void *memory;
    MUST(cudaMalloc(&memory, DEVICE_BYTES));
    MUST(cudaMemsetAsync(memory, byte, DEVICE_BYTES, stream));
    MUST(cudaStreamSynchronize(stream));
    MUST(cudaIpcGetMemHandle(&shared->handles[handle], memory));
    return memory;
}

bool holds(const void *memory, int byte)
{
    static unsigned char copy[DEVICE_BYTES];
    memset(copy, ~byte, sizeof copy);
    return cudaMemcpy(copy, memory, sizeof copy, cudaMemcpyDefault) == cudaSuccess && copy[0] == byte &&
           memcmp(copy, copy + 1, sizeof copy - 1) == 0;
}
