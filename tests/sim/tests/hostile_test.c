/* Each test shows a pattern that works with the default options and not in a hostile mode. */
#include "support.h"

#include <stdlib.h>
#include <time.h>

SIM_SUITE(hostile);

Test(hostile, with_one_resident_block_two_blocks_never_meet)
{
    use_box("1x4090", "");
    OK(launch_block_barrier(pinned_words(2)));
    OK(cudaDeviceSynchronize());
    CHECK(gpusim_set("resident_blocks=1"));
    OK(launch_block_barrier(pinned_words(2)));
    check_is_stuck(NULL);
}

static cudaStream_t wait_for_later_stream(void)
{
    cudaStream_t waiting = new_stream(cudaStreamNonBlocking);
    gate *closed = close_gate(waiting);
    OK(stream_write(new_stream(cudaStreamNonBlocking), closed, 1));
    return waiting;
}

Test(hostile, with_one_queue_a_wait_stalls_the_stream_that_would_release_it)
{
    use_box("1x4090", "");
    OK(cudaStreamSynchronize(wait_for_later_stream()));
    CHECK(gpusim_set("queues=1"));
    check_is_stuck(wait_for_later_stream());
}

Test(hostile, cudas_own_variable_sets_the_queues)
{
    use_box("1x4090", "");
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
    check_is_stuck(wait_for_later_stream());
}

Test(hostile, a_full_queue_blocks_the_caller)
{
    use_box("1x4090", "queue_depth=3");
    uint32_t *word = device_words(1);
    gate *closed = close_gate(NULL);
    OK(cudaMemsetAsync(word, 0, 4, NULL));
    OK(cudaMemsetAsync(word, 0, 4, NULL));
    WAITS_FOR(closed, cudaMemsetAsync(word, 0, 4, NULL));
}

Test(hostile, a_blocking_launch_returns_when_its_kernel_has_ended)
{
    use_box("1x4090", "");
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    gate *closed = pinned_words(1);
    WAITS_FOR(closed, launch_signal_and_wait(NULL, closed, 1, NULL));
}

Test(hostile, delayed_work_starts_only_when_the_host_asks)
{
    use_box("1x4090", "start_delay_ms=1000000");
    uint32_t *word = pinned_words(1);
    OK(launch_signal_and_wait(word, word, 1, NULL));
    pause_briefly();
    cr_assert_eq(peek(word), 0);
    cudaStreamQuery(NULL);
    await(word, 1);
    CHECK(gpusim_set("start_delay_ms=5"));
    OK(launch_signal_and_wait(word, word, 2, NULL));
    await(word, 2);
}

Test(hostile, memory_calls_wait_for_the_card)
{
    use_box("2x4090", "blocking_memory_calls=on");
    cudaStream_t stream = new_stream(cudaStreamNonBlocking);
    uint32_t *device = device_words(1), *pinned = pinned_words(1);
    gate *closed = close_gate(stream);
    WAITS_FOR(closed, cudaFree(device));
    closed = close_gate(stream);
    WAITS_FOR(closed, cudaHostRegister(shared_words(1), 4, 0));
    closed = close_gate(stream);
    OK(cudaSetDevice(1));
    OK(cudaFree(device_words(1)));
    WAITS_FOR(closed, cudaFreeHost(pinned));
}

Test(hostile, a_first_launch_waits_for_the_card_unless_the_kernel_was_loaded_there)
{
    use_box("2x4090", "blocking_first_launch=on");
    uint32_t *word = pinned_words(1);
    OK(cudaFuncGetAttributes(&(struct cudaFuncAttributes){0}, add_kernel));
    close_gate(new_stream(cudaStreamNonBlocking));
    OK(launch_add(word, word, 1, 1, NULL));
    OK(cudaSetDevice(1));
    gate *closed = close_gate(new_stream(cudaStreamNonBlocking));
    WAITS_FOR(closed, launch_add(word + 1, word, 1, 0, NULL));
}

enum {
    ROUNDS = 5,
    SLICE_MILLISECONDS = 20
};
static uint32_t *flags;

static void play(void *leads)
{
    int side = *(int *)leads;
    uint32_t *alias = register_words(flags, 2);
    OK(launch_ping_pong(alias + side, alias + 1 - side, ROUNDS, side, NULL));
    OK(cudaDeviceSynchronize());
}

Test(hostile, with_time_slices_each_hand_off_between_processes_costs_one)
{
    use_box("1x4090", "");
    run->box.time_slice_ms = SLICE_MILLISECONDS;
    flags = shared_words(2);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    pid_t other = start_child(play, &(int){1});
    play(&(int){0});
    join_child(other);
    clock_gettime(CLOCK_MONOTONIC, &end);
    cr_assert_geq((end.tv_sec - start.tv_sec) * 1000 + (end.tv_nsec - start.tv_nsec) / 1000000,
                  (2 * ROUNDS - 2) * SLICE_MILLISECONDS);
}

Test(hostile, the_watchdog_ends_a_spinning_kernel_on_the_display_card_but_not_a_stream_wait)
{
    use_box("2x4090-desktop", "watchdog_ms=5");
    gate *closed = close_gate(NULL);
    WAITS_FOR(closed, cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    closed = pinned_words(1);
    OK(launch_signal_and_wait(NULL, closed, 1, NULL));
    WAITS_FOR(closed, cudaDeviceSynchronize());
    OK(cudaSetDevice(0));
    launch_signal_and_wait(NULL, closed, 2, NULL);
    FAILS(702, cudaDeviceSynchronize());
    CHECK(stderr_has("watchdog"));
}

static void note_first_bus(void *bus)
{
    OK(cudaDeviceGetAttribute(bus, cudaDevAttrPciBusId, 0));
}

Test(hostile, with_permuted_ordinals_device_0_is_another_card_in_each_process)
{
    use_box("4x4090", "permute_ordinals=on");
    uint32_t *bus = shared_words(1), seen = 0;
    for (int i = 0; i < 4; i++) {
        join_child(start_child(note_first_bus, bus));
        seen |= 1U << *bus;
    }
    cr_assert_eq(seen, 0x1e);
}

Test(hostile, the_nth_call_fails_once)
{
    use_box("1x4090", "fail_call=2");
    void *memory;
    OK(cudaSetDevice(0));
    FAILS(2, cudaMalloc(&memory, 4));
    OK(cudaMalloc(&memory, 4));
    cr_assert_eq(gpusim_count("calls", 0), 3);
    cr_assert_eq(gpusim_count("allocations", 0), 1);

    CHECK(gpusim_set("fail_call=1 fail_call_name=cudaFree fail_call_error=719"));
    OK(cudaSetDevice(0));
    FAILS(719, cudaFree(memory));
    FAILS(719, cudaDeviceSynchronize());
}

static bool data_arrives_with_flag(void)
{
    uint32_t *words = pinned_words(3);
    OK(launch_unfenced_message(words));
    await(words + 1, 1);
    bool has_arrived = peek(words);
    poke(words + 2, 1);
    OK(cudaDeviceSynchronize());
    return has_arrived;
}

Test(hostile, with_weak_memory_a_flag_overtakes_unfenced_data)
{
    use_box("1x4090", "");
    int arrivals = 0;
    for (int i = 0; i < 20; i++)
        arrivals += data_arrives_with_flag();
    cr_assert_lt(arrivals, 20);
    CHECK(gpusim_set("weak_memory=off"));
    for (int i = 0; i < 20; i++)
        cr_assert(data_arrives_with_flag());
}

/* Queues a copy of sevens to registered memory behind a gate, so that the next work is there in time. */
static gate *queue_copy_up(uint32_t *words, cudaStream_t stream)
{
    uint32_t *sevens = device_words(4);
    OK(launch_add(sevens, sevens, 7, 4, stream));
    gate *closed = close_gate(stream);
    OK(cudaMemcpyAsync(words, sevens, 4 * sizeof *words, cudaMemcpyDeviceToHost, stream));
    return closed;
}

Test(hostile, with_weak_memory_a_kernels_flag_overtakes_the_copy_before_it)
{
    use_box("1x4090", "");
    uint32_t *words = shared_words(64);
    uint32_t *alias = register_words(words, 64);
    cudaStream_t stream = new_stream(0);
    gate *closed = queue_copy_up(words, stream);
    OK(launch_signal_and_wait(alias + 32, alias + 33, 1, stream));
    open_gate(closed);
    await(words + 32, 1);
    cr_assert(peek(words) == 0 && peek(words + 3) == 7);
    poke(words + 33, 1);
    OK(cudaStreamSynchronize(stream));
    cr_assert_eq(peek(words), 7);
}

Test(hostile, a_kernel_itself_sees_the_copy_before_it)
{
    use_box("1x4090", "");
    uint32_t *words = shared_words(64);
    uint32_t *alias = register_words(words, 64);
    uint32_t *sums = device_words(4);
    cudaStream_t stream = new_stream(0);
    gate *closed = queue_copy_up(words, stream);
    OK(launch_add(sums, alias, 1, 4, stream));
    open_gate(closed);
    OK(cudaStreamSynchronize(stream));
    cr_assert_eq(read_word(sums), 8);
}

/* The slow stream releases the fast one, and then reads the counter that the fast one increments. */
Test(hostile, a_slow_stream_runs_only_when_no_other_can)
{
    use_box("2x4090", "slow_stream=2 slow_gpus=0");
    OK(cudaStreamDestroy(new_stream(cudaStreamNonBlocking)));
    cudaStream_t fast = new_stream(cudaStreamNonBlocking), slow = new_stream(cudaStreamNonBlocking);
    uint32_t *words = pinned_words(4), *count = words, *seen = words + 1;
    for (uint32_t round = 1; round <= 10; round++) {
        OK(stream_wait(fast, words + 2, round));
        for (int i = 0; i < 20; i++)
            OK(launch_add(count, count, 1, 1, fast));
        OK(stream_write(slow, words + 2, round));
        OK(launch_add(seen, count, 0, 1, slow));
        OK(cudaDeviceSynchronize());
        cr_assert_eq(*seen, 20 * round);
    }
}

static void work_once_released(void *words)
{
    uint32_t *count = register_words(words, 3);
    OK(stream_wait(NULL, count + 1, 1));
    for (int i = 0; i < 200; i++)
        OK(launch_add(count, count, 1, 1, NULL));
    poke((uint32_t *)words + 2, 1);
    OK(cudaDeviceSynchronize());
}

Test(hostile, a_slow_stream_also_waits_for_other_processes)
{
    use_box("1x4090", "slow_stream=1");
    uint32_t *words = shared_words(3);
    pid_t child = start_child(work_once_released, words);
    await(words + 2, 1);
    uint32_t *count = register_words(words, 3), *seen = pinned_words(1);
    cudaStream_t slow = new_stream(cudaStreamNonBlocking);
    OK(stream_write(slow, count + 1, 1));
    OK(launch_add(seen, count, 0, 1, slow));
    OK(cudaStreamSynchronize(slow));
    cr_assert_eq(gpusim_count("pending", 0), 0);
    close_gate(slow);
    cr_assert_eq(gpusim_count("pending", 0), 1);
    cr_assert_eq(*seen, 200);
    join_child(child);
}
