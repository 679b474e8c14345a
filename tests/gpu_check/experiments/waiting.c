/* What happens around a kernel that spins, and around a stream that waits. */
#include "gpu_check/experiments/experiment.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <pthread.h>
#include <string.h>

/* A call that takes this long counts as blocked. A display's watchdog allows a kernel twice as much. */
#define BLOCKED_SECONDS 1.0
#define STILL_BLOCKED_SECONDS 0.1 /* for a wait that should not pass */
#define RELEASE_SECONDS 5.0       /* for one that should */
#define MOST_QUEUED 20000

static _Atomic int calls_made;
static atomic_bool has_ended;

/* Releases the spinner when the calls have ended or one has blocked. */
static void *watch_calls(void *blocked_after)
{
    int seen = calls_made;
    for (double since = clock_now(); !has_ended; clock_sleep(1e-3)) {
        if (calls_made != seen) {
            seen = calls_made;
            since = clock_now();
        } else if (clock_now() - since > BLOCKED_SECONDS) {
            *(int *)blocked_after = seen;
            break;
        }
    }
    spinner_release();
    return NULL;
}

/* Makes the call up to `most` times while a kernel spins. Returns how many came before one blocked, or -1. */
static int count_until_blocked(void (*call)(void), int most)
{
    int blocked_after = -1;
    pthread_t watcher;
    calls_made = 0;
    has_ended = false;
    spinner_start();
    REQUIRE(pthread_create(&watcher, NULL, watch_calls, &blocked_after) == 0, "cannot start a thread");
    for (; calls_made < most && shared->words.second == 0; calls_made++)
        call();
    has_ended = true;
    pthread_join(watcher, NULL);
    MUST(cudaDeviceSynchronize());
    return blocked_after;
}

static void *device_memory, *pinned_memory, *imported_memory, *own_memory;
static cudaStream_t other_stream;

static void queue_launch(void)
{
    MUST(launch_nothing(stream));
}

static void queue_copy(void)
{
    MUST(cudaMemcpyAsync(shared->words.data, device_memory, 256, cudaMemcpyDeviceToHost, stream));
}

static void queue_write(void)
{
    stream_write(shared->words.data, 1);
}

static void show_depth(const char *name, void (*call)(void))
{
    call();
    MUST(cudaStreamSynchronize(stream));
    int depth = count_until_blocked(call, MOST_QUEUED);
    show_comparison(name, depth < 0 ? json_sprintf("more than %d", MOST_QUEUED) : json_integer(depth), "",
                    "1023, and as few as 1 with queue_depth=2", depth >= 0 && depth < 1000);
}

void try_queue_depth(void)
{
    gpu_open_with_words(0);
    MUST(cudaMalloc(&device_memory, DEVICE_BYTES));
    show_depth("launches behind a kernel that spins, until a call blocks", queue_launch);
    show_depth("copies", queue_copy);
    show_depth("stream writes", queue_write);
}

static int hand_off_rounds(void)
{
    return repeats / 5;
}

static void answer_hand_offs(void)
{
    gpu_open_with_words(0);
    partner_barrier();
    MUST(launch_ping_pong(on_gpu(&shared->words.second), on_gpu(&shared->words.first), hand_off_rounds(),
                          stream));
    MUST(cudaStreamSynchronize(stream));
}

void try_hand_off(void)
{
    partner_start(answer_hand_offs);
    gpu_open_with_words(0);
    partner_barrier();
    double start = clock_now();
    MUST(launch_ping_pong(on_gpu(&shared->words.first), on_gpu(&shared->words.second), hand_off_rounds(),
                          stream));
    MUST(cudaStreamSynchronize(stream));
    show_comparison("a round in which each waits for the other, on one GPU",
                    json_real(1e6 * (clock_now() - start) / hand_off_rounds()), "us",
                    "both run at once, or take turns of 2000 us with time_slice_ms=2", false);
    partner_finish();
}

#define CALLS(X)                                                                                          \
    X(allocate, "cudaMalloc", cudaMalloc(&device_memory, 16 * DEVICE_BYTES))                              \
    X(export_handle, "cudaIpcGetMemHandle", cudaIpcGetMemHandle(&shared->handles[1], device_memory))      \
    X(allocate_pinned, "cudaHostAlloc", cudaHostAlloc(&pinned_memory, DEVICE_BYTES, cudaHostAllocMapped)) \
    X(make_stream, "cudaStreamCreateWithFlags",                                                           \
      cudaStreamCreateWithFlags(&other_stream, cudaStreamNonBlocking))                                    \
    X(run_beside, "a kernel on another stream, to its end",                                               \
      launch_nothing(other_stream) ?: cudaStreamSynchronize(other_stream))                                \
    X(copy_beside, "a copy to pageable memory on another stream",                                         \
      cudaMemcpyAsync(own_memory, device_memory, 256, cudaMemcpyDeviceToHost, other_stream))              \
    X(register_memory, "cudaHostRegister", gpu_register(own_memory, DEVICE_BYTES))                        \
    X(unregister_memory, "cudaHostUnregister", cudaHostUnregister(own_memory))                            \
    X(free_pinned, "cudaFreeHost", cudaFreeHost(pinned_memory))                                           \
    X(free_device, "cudaFree", cudaFree(device_memory))                                                   \
    X(load_kernel, "cudaFuncGetAttributes of an unused kernel", load_unused_kernel())                     \
    X(launch_first, "the first launch of a kernel", launch_unused_kernel(other_stream))                   \
    X(open_handle, "cudaIpcOpenMemHandle",                                                                \
      cudaIpcOpenMemHandle(&imported_memory, shared->handles[0], cudaIpcMemLazyEnablePeerAccess))         \
    X(close_handle, "cudaIpcCloseMemHandle", cudaIpcCloseMemHandle(imported_memory))

static cudaError_t last_result;

#define DEFINE_CALL(function, name, call) \
    static void function(void)            \
    {                                     \
        last_result = call;               \
    }
CALLS(DEFINE_CALL)

static void show_whether_it_blocks(const char *name, void (*call)(void))
{
    bool blocks = count_until_blocked(call, 1) >= 0;
    json_t *seen = last_result ? json_sprintf("fails with %s", cudaGetErrorName(last_result))
                               : json_string(blocks ? "blocks" : "returns");
    show_comparison(name, seen, "", "returns, but in its hostile modes", blocks || last_result);
    cudaGetLastError();
}

/* Without IPC the handle stays empty, and opening it is shown to fail. */
static void export_to_parent(void)
{
    gpu_open(0);
    MUST(cudaMalloc(&device_memory, DEVICE_BYTES));
    cudaIpcGetMemHandle(&shared->handles[0], device_memory);
    partner_barrier();
    partner_barrier();
}

void try_blocking_calls(void)
{
    partner_start(export_to_parent);
    gpu_open_with_words(0);
    own_memory = map_file(make_shm_file(DEVICE_BYTES), DEVICE_BYTES);
    partner_barrier();
#define SHOW_CALL(function, name, call) show_whether_it_blocks(name, function);
    CALLS(SHOW_CALL)
    partner_barrier();
    partner_finish();
}

#define SENT_BYTE 0x5a

static void send_behind_a_wait(void)
{
    gpu_open_with_words(0);
    MUST(cudaMalloc(&device_memory, sizeof shared->words.data));
    MUST(cudaMemsetAsync(device_memory, SENT_BYTE, sizeof shared->words.data, stream));
    partner_barrier();
    MUST(cudaMemcpyAsync(shared->words.data, device_memory, sizeof shared->words.data, cudaMemcpyDefault,
                         stream));
    stream_write(&shared->words.first, 1);
    MUST(cudaStreamSynchronize(stream));
}

static void receive_from_partner(void)
{
    MUST(cudaMalloc(&device_memory, sizeof shared->words.data));
    stream_wait(&shared->words.first, 1);
    MUST(cudaMemcpyAsync(device_memory, shared->words.data, sizeof shared->words.data, cudaMemcpyDefault,
                         stream));
    show_answer("a wait holds its stream", !stream_ends_within(STILL_BLOCKED_SECONDS), true);
    partner_barrier();
    REQUIRE(stream_ends_within(RELEASE_SECONDS), "another process's stream write did not release a wait");
    partner_finish();
    unsigned char received[sizeof shared->words.data], sent[sizeof received];
    memset(sent, SENT_BYTE, sizeof sent);
    MUST(cudaMemcpy(received, device_memory, sizeof received, cudaMemcpyDefault));
    bool is_right = memcmp(received, sent, sizeof sent) == 0;
    show_answer("another process's write releases it, and the data before that write is there", is_right,
                true);
    REQUIRE(is_right, "a copy behind a wait did not get the data");
}

/* The CPU stores `earlier`, which cyclically precedes the awaited value and must not pass,
 * and then `release`. */
static void show_release(uint64_t awaited, const char *earlier_passes, uint64_t earlier,
                         const char *release_passes, uint64_t release)
{
    shared->words.second = earlier;
    show_answer(earlier_passes, stream_ends_within(STILL_BLOCKED_SECONDS), false);
    shared->words.second = release;
    show_answer(release_passes, stream_ends_within(RELEASE_SECONDS), true);
    /* A driver that does not compare cyclically still passes the awaited value itself. */
    shared->words.second = awaited;
    REQUIRE(stream_ends_within(RELEASE_SECONDS), "the CPU cannot release a stream wait");
}

void try_stream_waits(void)
{
    partner_start(send_behind_a_wait);
    gpu_open_with_words(0);
    receive_from_partner();

    PFN_cuStreamWaitValue32_v11070 wait_32 =
        (PFN_cuStreamWaitValue32_v11070)driver_function("cuStreamWaitValue32");
    MUST(wait_32(stream, (CUdeviceptr)on_gpu(&shared->words.second), 5, CU_STREAM_WAIT_VALUE_GEQ));
    show_release(5, "0xFFFFFFFF releases a 32-bit wait for 5", UINT32_MAX, "2^30 does", 1U << 30);

    shared->words.second = UINT64_MAX - 2;
    stream_wait(&shared->words.second, UINT64_MAX - 1);
    show_release(UINT64_MAX - 1, "2^64 - 3 releases a 64-bit wait for 2^64 - 2", UINT64_MAX - 2,
                 "5 does, across the wrap", 5);

    shared->words.second = UINT64_MAX;
    stream_wait(&shared->words.second, 5);
    show_release(5, "2^64 - 1 releases a 64-bit wait for 5", UINT64_MAX, "2^62 does", UINT64_C(1) << 62);
}
