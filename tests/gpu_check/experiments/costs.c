/* The costs of the operations that a collective is made of. Each figure is the median of several batches. */
#include "gpu_check/experiments/experiment.h"

#include <stdio.h>
#include <string.h>

#define BATCHES 7
#define SMALL_COPY_BYTES 256

struct cost {
    double to_submit, to_end; /* of one operation, in seconds */
};

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double samples[BATCHES])
{
    qsort(samples, BATCHES, sizeof *samples, by_size);
    return samples[BATCHES / 2];
}

static struct cost measure(void (*submit)(void), int count)
{
    double submitted[BATCHES], ended[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = clock_now();
        for (int index = 0; index < count; index++)
            submit();
        submitted[batch] = (clock_now() - start) / count;
        MUST(cudaStreamSynchronize(stream));
        ended[batch] = (clock_now() - start) / count;
    }
    return (struct cost){median(submitted), median(ended)};
}

static void show_cost(const char *operation, void (*submit)(void))
{
    struct cost cost = measure(submit, repeats);
    const double seconds[] = {cost.to_submit, cost.to_end, measure(submit, 1).to_end};
    static const char *const ways[] = {"on the CPU", "one of many in a stream", "alone, and waited for"};
    for (size_t index = 0; index < LENGTH_OF(ways); index++) {
        char name[128];
        snprintf(name, sizeof name, "%s, %s", operation, ways[index]);
        show_microseconds(name, seconds[index]);
    }
}

static void submit_launch(void)
{
    MUST(launch_nothing(stream));
}

void cost_of_launch(void)
{
    gpu_open(0);
    show_cost("an empty kernel", submit_launch);
}

static void submit_reads(void)
{
    MUST(launch_reads(on_gpu(shared->words.data), 10 * repeats, stream));
}

static void submit_writes(void)
{
    MUST(launch_writes(on_gpu(&shared->words.first), 10 * repeats, false, stream));
}

static void submit_fenced_writes(void)
{
    MUST(launch_writes(on_gpu(&shared->words.second), 10 * repeats, true, stream));
}

void cost_of_host_memory(void)
{
    gpu_open_with_words(0);
    int count = 10 * repeats;
    double launch = measure(submit_launch, 1).to_end;
    double writes = measure(submit_writes, 1).to_end;
    show_microseconds("a kernel's read of host memory", (measure(submit_reads, 1).to_end - launch) / count);
    show_microseconds("a kernel's write to host memory", (writes - launch) / count);
    show_microseconds("a system fence behind such a write",
                      (measure(submit_fenced_writes, 1).to_end - writes) / count);
    REQUIRE(shared->words.first == (uint64_t)count && shared->words.second == (uint64_t)count,
            "the kernel's writes did not arrive");
}

static void submit_write(void)
{
    stream_write(&shared->words.first, 1);
}

static void submit_wait(void)
{
    stream_wait(&shared->words.first, 1);
}

/* The stream is given time to reach its wait, as behind a late peer. */
static double time_wake_up(uint64_t value)
{
    stream_wait(&shared->words.first, value);
    stream_write(&shared->words.second, value);
    REQUIRE(!stream_ends_within(2e-3), "a stream wait did not wait");
    double start = clock_now();
    shared->words.first = value;
    while (shared->words.second != value)
        if (clock_now() - start > 0.1)
            MUST(cudaStreamSynchronize(stream));
    return clock_now() - start;
}

void cost_of_stream_operations(void)
{
    gpu_open_with_words(0);
    show_cost("a write", submit_write);
    REQUIRE(shared->words.first == 1, "a stream write did not arrive");
    show_cost("a wait that is already met", submit_wait);
    double samples[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++)
        samples[batch] = time_wake_up(2 + batch);
    show_microseconds("from the CPU's store, through a wait and a write, back to the CPU", median(samples));
}

static void *device_buffer;

static void submit_upload(void)
{
    MUST(
        cudaMemcpyAsync(shared->words.data, device_buffer, SMALL_COPY_BYTES, cudaMemcpyDeviceToHost, stream));
}

static void submit_download(void)
{
    MUST(
        cudaMemcpyAsync(device_buffer, shared->words.data, SMALL_COPY_BYTES, cudaMemcpyHostToDevice, stream));
}

void cost_of_small_copy(void)
{
    gpu_open_with_words(0);
    MUST(cudaMalloc(&device_buffer, SMALL_COPY_BYTES));
    shared->words.data[1] = 7;
    show_cost("256 B from host memory", submit_download);
    shared->words.data[1] = 0;
    show_cost("256 B to host memory", submit_upload);
    REQUIRE(shared->words.data[1] == 7, "the copies did not bring the data back");
}

static void count_call(void *calls)
{
    ++*(_Atomic uint64_t *)calls;
}

static void submit_host_function(void)
{
    MUST(launch_nothing(stream));
    MUST(cudaLaunchHostFunc(stream, count_call, &shared->words.first));
}

void cost_of_host_function(void)
{
    gpu_open(0);
    show_cost("an empty kernel and a host function", submit_host_function);
    REQUIRE(shared->words.first == (uint64_t)BATCHES * (repeats + 1), "not every host function has run");
}

static void make_context(void)
{
    partner_barrier();
    double start = clock_now();
    MUST(cudaFree(NULL));
    show("the time to make it in a second process", json_real(1e3 * (clock_now() - start)), "ms");
    partner_barrier();
    partner_barrier();
}

void cost_of_context(void)
{
    partner_start(make_context);
    gpu_open(0);
    size_t before, after, total;
    MUST(cudaMemGetInfo(&before, &total));
    partner_barrier();
    partner_barrier();
    MUST(cudaMemGetInfo(&after, &total));
    partner_barrier();
    show_comparison("the GPU's memory that it takes", json_real(((double)before - (double)after) / MIB),
                    "MiB", "none, since it keeps each process's memory apart", false);
    partner_finish();
}
