#include "runtime/process.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

process_state process = {.lock = PTHREAD_MUTEX_INITIALIZER, .step_lock = PTHREAD_MUTEX_INITIALIZER};
_Thread_local int current_device;
_Thread_local bool has_set_device;

static bool has_initialized;
static cudaError_t initialization_error;

static void lock_before_fork(void)
{
    pthread_mutex_lock(&process.lock);
}

static void unlock_in_parent(void)
{
    pthread_mutex_unlock(&process.lock);
}

static void poison_child(void)
{
    if (has_initialized && !initialization_error)
        initialization_error = cudaErrorInitializationError;
    pthread_mutex_unlock(&process.lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_before_fork, unlock_in_parent, poison_child);
}

run_state *process_map_run(void)
{
    const char *path = getenv(RUN_VARIABLE);
    int descriptor = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return NULL;
    struct stat status;
    void *state = MAP_FAILED;
    if (fstat(descriptor, &status) == 0 && status.st_size == sizeof(run_state))
        state = mmap(NULL, sizeof(run_state), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    return state == MAP_FAILED ? NULL : state;
}

static bool variable_is(const char *name, const char *value)
{
    const char *found = getenv(name);
    return found && strcmp(found, value) == 0;
}

static cudaError_t read_options(void)
{
    process.box = process.run->box;
    const char *assignments = getenv("GPUSIM_SET");
    box_error error;
    if (assignments && !box_assign_all(&process.box, assignments, &error))
        return violation(cudaErrorInitializationError, "GPUSIM_SET: %s", error.text);
    if (variable_is("CUDA_LAUNCH_BLOCKING", "1"))
        process.box.blocking_launches = true;
    const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    if (connections)
        process.box.queues = strtoul(connections, NULL, 10);
    if (!process.box.driver_version)
        process.box.driver_version = CUDART_VERSION;
    return cudaSuccess;
}

cudaUUID_t gpu_uuid(int gpu)
{
    cudaUUID_t uuid;
    memcpy(uuid.bytes, "?simulated GPU ?", sizeof uuid.bytes);
    uuid.bytes[0] = uuid.bytes[15] = (char)(0x50 + gpu);
    return uuid;
}

static bool uuid_begins_with(int gpu, const char *prefix, size_t length)
{
    cudaUUID_t uuid = gpu_uuid(gpu);
    char text[48] = "GPU";
    char *end = text + strlen(text);
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        end += sprintf(end, "%s%02x", starts_group ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    return strncmp(text, prefix, length) == 0;
}

static int enumerated_gpu(uint64_t position)
{
    bool permutes = process.box.permute_ordinals && !variable_is("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    uint64_t rotation = permutes ? process.box.seed + process.serial : 0;
    return (int)((position + rotation) % process.box.gpus);
}

/* An entry of CUDA_VISIBLE_DEVICES is a position or the start of one UUID. Returns -1 for anything else. */
static int gpu_of_entry(const char *entry, size_t length)
{
    if (isdigit((unsigned char)*entry)) {
        uint64_t position = strtoull(entry, NULL, 10);
        return position < process.box.gpus ? enumerated_gpu(position) : -1;
    }
    int found = -1, matches = 0;
    for (int gpu = 0; gpu < (int)process.box.gpus; gpu++) {
        if (length > strlen("GPU-") && uuid_begins_with(gpu, entry, length)) {
            found = gpu;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

static cudaError_t enumerate_devices(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (uint64_t position = 0; !visible && position < process.box.gpus; position++)
        process.gpu_of_device[process.device_count++] = enumerated_gpu(position);
    while (visible && *visible) {
        size_t length = strcspn(visible, ",");
        int gpu = gpu_of_entry(visible, length);
        if (gpu < 0)
            break;
        if (device_of_gpu(gpu) >= 0)
            return cudaErrorInvalidDevice;
        process.gpu_of_device[process.device_count++] = gpu;
        visible += length + (visible[length] == ',');
    }
    return process.device_count ? cudaSuccess : cudaErrorNoDevice;
}

static cudaError_t join_run(void)
{
    process.run = process_map_run();
    if (!process.run) {
        report("this is the simulator's CUDA runtime, which works only under a running gpusim of the same "
               "build");
        return cudaErrorInsufficientDriver;
    }
    process.serial = ++process.run->processes;
    process.run->pids[process.serial % RUN_REMEMBERED] = getpid();
    cudaError_t error = read_options();
    if (error)
        return error;
    if (process.box.driver_version / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    return enumerate_devices();
}

cudaError_t process_initialize(void)
{
    if (!has_initialized)
        initialization_error = join_run();
    has_initialized = true;
    return initialization_error;
}

bool is_device(int device)
{
    return device >= 0 && device < process.device_count;
}

int current_gpu(void)
{
    return process.gpu_of_device[current_device];
}

int device_of_gpu(int gpu)
{
    for (int device = 0; device < process.device_count; device++)
        if (process.gpu_of_device[device] == gpu)
            return device;
    return -1;
}

static void print_line(const char *heading, const char *format, va_list arguments)
{
    char text[1400];
    vsnprintf(text, sizeof text, format, arguments);
    dprintf(STDERR_FILENO, "gpusim[%d]: %s%s\n", getpid(), heading, text);
}

void report(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

cudaError_t violation(cudaError_t error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("VIOLATION: ", format, arguments);
    va_end(arguments);
    if (process.run)
        process.run->violations++;
    return error;
}

int64_t now_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t seeded_number(uint64_t salt)
{
    const uint64_t parts[] = {process.box.seed, process.serial, salt, 0};
    uint64_t number = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        number = (number ^ parts[i]) * 0x9e3779b97f4a7c15U;
        number ^= number >> 29;
    }
    return number;
}

static void *abort_if_null(void *memory)
{
    if (!memory) {
        report("the simulator has run out of host memory");
        abort();
    }
    return memory;
}

void *allocate_zeroed(size_t size)
{
    return abort_if_null(calloc(1, size));
}

void *reserve_one_more(void *array, size_t count, size_t element_size)
{
    bool may_be_full = (count & (count - 1)) == 0;
    return may_be_full ? abort_if_null(realloc(array, (count ? 2 * count : 1) * element_size)) : array;
}

void start_thread(void *(*function)(void *), const char *name)
{
    /* The program's signals must not land on the simulator's threads. */
    sigset_t all, original;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &original);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, function, NULL);
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    if (error) {
        report("cannot start the thread %s: %s", name, strerror(error));
        abort();
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
}
