/* Boxes on which registered memory, stream waits or kernels do not work as they should. */
#include "support.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

SIM_SUITE(bad_box);

enum {
    COUNT = 16384,
    SIZE = COUNT * sizeof(uint32_t),
    TRIES = 100
};

typedef struct {
    uint32_t *words;
    size_t stride; /* between the ranges of the two children */
    bool takes_turns;
    uint32_t *shared; /* each child's count of calls begun, each one's of calls ended, and the failures */
    int index;
} registrar;

static void register_again_and_again(void *argument)
{
    const registrar *self = argument;
    uint32_t *begun = self->shared, *ended = begun + 2, *failures = begun + 4;
    uint32_t *words = self->words + self->index * self->stride;
    OK(cudaSetDevice(self->index));
    for (uint32_t try = 1; try <= TRIES; try++) {
        poke(&begun[self->index], try);
        await(&begun[!self->index], try);
        if (self->takes_turns && self->index == 1)
            await(&ended[0], try);
        cudaError_t error = cudaHostRegister(words, SIZE, 0);
        CHECK(error == 0 || error == 1);
        failures[self->index] += error;
        OK(error ? 0 : cudaHostUnregister(words));
        poke(&ended[self->index], try);
    }
}

static uint32_t failures_of_two(registrar both)
{
    both.shared = shared_words(6);
    pid_t first = start_child(register_again_and_again, &both);
    both.index = 1;
    join_child(start_child(register_again_and_again, &both));
    join_child(first);
    return both.shared[4] + both.shared[5];
}

Test(bad_box, registrations_collide_only_on_the_same_pages_at_the_same_time)
{
    use_box("2x4090", "register_collisions=on");
    uint32_t *words = shared_words(2 * COUNT);
    cr_assert_gt(failures_of_two((registrar){words, .stride = COUNT - 1}), 0);
    cr_assert_eq(failures_of_two((registrar){words, .stride = COUNT}), 0);
    cr_assert_eq(failures_of_two((registrar){words, .takes_turns = true}), 0);
}

Test(bad_box, shared_pages_may_have_to_be_faulted_in_first)
{
    use_box("1x4090", "register_unfaulted=off");
    uint32_t *words = shared_words(COUNT);
    memset(words, 0, SIZE - sysconf(_SC_PAGESIZE));
    FAILS(1, cudaHostRegister(words, SIZE, 0));
    words[COUNT - 1] = 0;
    OK(cudaHostRegister(words, SIZE, 0));
    OK(cudaHostRegister(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), SIZE,
                        0));
}

Test(bad_box, registering_may_not_work_at_all)
{
    use_box("2x4090-no-register", "");
    FAILS(801, cudaHostRegister(shared_words(1), 4, 0));
}

static uint32_t *on_host, *alias, *pinned;

static void register_on(const char *box_name)
{
    use_box(box_name, "");
    on_host = shared_words(COUNT);
    on_host[0] = 5;
    alias = register_words(on_host, COUNT);
    pinned = pinned_words(COUNT);
}

/* Counts the words that are not 0, and clears them. */
static int count_wrong(uint32_t *words)
{
    OK(cudaDeviceSynchronize());
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += words[i] != 0;
    memset(words, 0, SIZE);
    return wrong;
}

Test(bad_box, plain_stores_to_registered_memory_may_be_corrupted)
{
    register_on("2x4090-bad-mapped");
    for (int device = 0; device < 2; device++) {
        OK(cudaSetDevice(device));
        uint32_t *zeros = device_words(COUNT);
        OK(launch_add(alias, zeros, 0, COUNT, NULL));
        cr_assert_eq(count_wrong(on_host) > 0, device == 1);
        OK(launch_add(pinned, alias, 0, COUNT, NULL));
        OK(cudaMemcpy(on_host, zeros, SIZE, cudaMemcpyDeviceToHost));
        cr_assert_eq(count_wrong(pinned) + count_wrong(on_host), 0);
        OK(launch_signal_and_wait(alias, alias, 3, NULL));
        OK(cudaDeviceSynchronize());
        cr_assert_eq(on_host[0], 3);
    }
}

Test(bad_box, a_card_may_see_a_snapshot_of_registered_memory)
{
    register_on("2x4090-incoherent");
    on_host[0] = 6;
    for (int device = 1; device >= 0; device--) {
        OK(cudaSetDevice(device));
        OK(launch_add(pinned, alias, 0, 1, NULL));
        OK(launch_add(alias + 1, pinned, 0, 1, NULL));
        OK(stream_write(NULL, alias + 2, 6));
        OK(stream_wait(NULL, alias + 2, 6));
        OK(cudaDeviceSynchronize());
        cr_assert_eq(pinned[0], device ? 5 : 6);
        cr_assert(on_host[1] == (device ? 0 : 6) && on_host[2] == on_host[1]);
    }
    OK(cudaSetDevice(1));
    uint32_t *copied = device_words(1);
    OK(cudaMemcpy(copied, on_host, 4, cudaMemcpyHostToDevice));
    cr_assert_eq(read_word(copied), 6);
    OK(stream_wait(NULL, alias, 6));
    check_is_stuck(NULL);
}

static int wrong_after_copies(uint32_t *to, const uint32_t *from)
{
    uint32_t *between = device_words(COUNT);
    OK(cudaMemcpyAsync(between, from, SIZE, cudaMemcpyHostToDevice, NULL));
    OK(cudaMemcpyAsync(to, between, SIZE, cudaMemcpyDeviceToHost, NULL));
    return count_wrong(to);
}

Test(bad_box, copies_may_corrupt_registered_memory_alone)
{
    static uint32_t pageable[COUNT];
    register_on("2x4090-bad-copies");
    on_host[0] = 0;
    for (int device = 0; device < 2; device++) {
        OK(cudaSetDevice(device));
        cr_assert_eq(wrong_after_copies(on_host, pinned) > 0, device == 1);
        cr_assert_eq(wrong_after_copies(pinned, on_host) > 0, device == 1);
        cr_assert_eq(wrong_after_copies(on_host, on_host) > 0, device == 1);
        cr_assert_eq(wrong_after_copies(pinned, pageable) + wrong_after_copies(pageable, pinned), 0);
    }
}

static cudaStream_t wait_64(uint64_t **word, uint64_t found, uint64_t wanted)
{
    PFN_cuStreamWaitValue64_v11070 function = driver_function("cuStreamWaitValue64");
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    *word = (uint64_t *)pinned_words(2);
    **word = found;
    OK(function(stream, (CUdeviceptr)*word, wanted, CU_STREAM_WAIT_VALUE_GEQ));
    return stream;
}

Test(bad_box, stream_waits_may_be_wrong)
{
    uint64_t *word;
    use_box("2x4090-bad-waits", "");
    OK(cudaStreamSynchronize(wait_64(&word, UINT64_MAX, 1)));
    check_is_stuck(wait_64(&word, 1, UINT64_MAX));
    CHECK(gpusim_set("stream_waits=low_word"));
    OK(cudaStreamSynchronize(wait_64(&word, 0, 1ULL << 32)));
    check_is_stuck(wait_64(&word, 1ULL << 32, 1));
    CHECK(gpusim_set("stream_waits=never_block"));
    OK(cudaStreamSynchronize(wait_64(&word, 0, 1)));
    CHECK(gpusim_set("stream_waits=stuck"));
    OK(cudaStreamSynchronize(wait_64(&word, 0, 0)));
    const int64_t polled = gpusim_count("bytes_polled", 0);
    cudaStream_t stream = wait_64(&word, 0, 1);
    while (gpusim_count("bytes_polled", 0) == polled)
        pause_briefly();
    poke((uint32_t *)word, 1);
    check_is_stuck(stream);
    CHECK(!gpusim_set("stream_waits=wrong") && stderr_has("never_block"));
}

Test(bad_box, kernels_may_have_no_image)
{
    use_box("1x4090", "kernel_images=off");
    uint32_t *word = device_words(1);
    FAILS(209, cudaFuncGetAttributes(&(struct cudaFuncAttributes){0}, add_kernel));
    FAILS(209, launch_add(word, word, 1, 1, NULL));
    cr_assert_eq(read_word(word), 0);
    cr_assert_eq(run->violations, 0);
}
