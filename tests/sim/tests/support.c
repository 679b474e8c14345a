#include "support.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

run_state *run;
static bool is_child;

static const char *captured_stderr(void)
{
    static char text[8192];
    ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = 0;
    return text;
}

bool stderr_has(const char *text)
{
    return strstr(captured_stderr(), text) != NULL;
}

void expect_result(int result, int expected, const char *call, const char *file, int line)
{
    if (!is_child) {
        cr_assert_eq(result, expected, "%s:%d: %s gave %d, not %d\n%s", file, line, call, result, expected,
                     captured_stderr());
    } else if (result != expected) {
        dprintf(STDERR_FILENO, "%s:%d: in a child, %s gave %d, not %d\n", file, line, call, result, expected);
        _exit(1);
    }
}

void use_box(const char *name, const char *options)
{
    CHECK(dup2(memfd_create("stderr", 0), STDERR_FILENO) >= 0);
    int descriptor = memfd_create("run", 0);
    OK(ftruncate(descriptor, sizeof *run));
    run = mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    CHECK(run != MAP_FAILED);

    char path[4096];
    snprintf(path, sizeof path, "%s/%s.box", BOXES, name);
    box_set_defaults(&run->box);
    box_error error;
    cr_assert(box_read_file(&run->box, path, &error) && box_assign_all(&run->box, options, &error), "%s",
              error.text);
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    setenv(RUN_VARIABLE, path, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("CUDA_DEVICE_ORDER");
}

uint32_t *device_words(size_t count)
{
    void *words;
    OK(cudaMalloc(&words, count * sizeof(uint32_t)));
    OK(cudaMemset(words, 0, count * sizeof(uint32_t)));
    OK(cudaStreamSynchronize(NULL));
    return words;
}

uint32_t *pinned_words(size_t count)
{
    uint32_t *words;
    OK(cudaMallocHost((void **)&words, count * sizeof(uint32_t)));
    memset(words, 0, count * sizeof(uint32_t));
    return words;
}

uint32_t *shared_words(size_t count)
{
    void *words =
        mmap(NULL, count * sizeof(uint32_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(words != MAP_FAILED);
    return words;
}

uint32_t *register_words(uint32_t *words, size_t count)
{
    void *alias;
    /* Processes that register the same pages at once fail each other, so they take turns. */
    int turn = open("/proc/self/exe", O_RDONLY);
    flock(turn, LOCK_EX);
    OK(cudaHostRegister(words, count * sizeof *words, cudaHostRegisterMapped | cudaHostRegisterPortable));
    close(turn);
    OK(cudaHostGetDevicePointer(&alias, words, 0));
    return alias;
}

uint32_t read_word(const uint32_t *on_device)
{
    uint32_t word;
    OK(cudaMemcpy(&word, on_device, sizeof word, cudaMemcpyDeviceToHost));
    return word;
}

uint32_t peek(const uint32_t *word)
{
    return *(const _Atomic uint32_t *)word;
}

void poke(uint32_t *word, uint32_t value)
{
    *(_Atomic uint32_t *)word = value;
}

void await(const uint32_t *word, uint32_t value)
{
    while (peek(word) < value)
        usleep(100);
}

void pause_briefly(void)
{
    usleep(30000);
}

cudaStream_t new_stream(unsigned flags)
{
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

cudaEvent_t new_event(void)
{
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    return event;
}

void *driver_function(const char *name)
{
    void *function;
    OK(cudaGetDriverEntryPointByVersion(name, &function, 11070, cudaEnableDefault, NULL));
    return function;
}

CUresult stream_wait(cudaStream_t stream, const uint32_t *word, uint32_t value)
{
    PFN_cuStreamWaitValue32_v11070 function = driver_function("cuStreamWaitValue32");
    return function(stream, (CUdeviceptr)word, value, CU_STREAM_WAIT_VALUE_GEQ);
}

CUresult stream_write(cudaStream_t stream, uint32_t *word, uint32_t value)
{
    PFN_cuStreamWriteValue32_v11070 function = driver_function("cuStreamWriteValue32");
    return function(stream, (CUdeviceptr)word, value, 0);
}

gate *close_gate(cudaStream_t stream)
{
    gate *closed = pinned_words(1);
    OK(stream_wait(stream, closed, 1));
    return closed;
}

void open_gate(gate *closed)
{
    poke(closed, 1);
}

static void *pause_and_open(void *closed)
{
    pause_briefly();
    open_gate(closed);
    return NULL;
}

void open_gate_soon(gate *closed)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, pause_and_open, closed));
    OK(pthread_detach(thread));
}

void check_is_stuck(cudaStream_t stream)
{
    FAILS(600, cudaStreamQuery(stream));
    pause_briefly();
    FAILS(600, cudaStreamQuery(stream));
}

pid_t start_child(void (*body)(void *), void *argument)
{
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0)
        return child;
    is_child = true;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body(argument);
    _exit(0);
}

void join_child(pid_t child)
{
    int status = -1;
    waitpid(child, &status, 0);
    OK(status);
}

typedef struct {
    void (*body)(void *);
    void *argument;
} thread_task;

static void *run_task(void *task)
{
    ((thread_task *)task)->body(((thread_task *)task)->argument);
    return NULL;
}

void run_on_other_thread(void (*body)(void *), void *argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run_task, &(thread_task){body, argument}));
    OK(pthread_join(thread, NULL));
}
