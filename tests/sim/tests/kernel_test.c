#include "support.h"

SIM_SUITE(kernel);

/* The launch itself reports the fault only if the kernel is quick. */
static void check_fault(int error, const char *explanation)
{
    FAILS(error, cudaDeviceSynchronize());
    cr_assert(stderr_has(explanation));
}

Test(kernel, reaches_every_kind_of_memory_and_its_bytes_are_counted)
{
    use_box("1x4090", "");
    const unsigned count = 40000;
    uint32_t *host = shared_words(count), *alias = register_words(host, count), *pinned = pinned_words(count);
    uint32_t *device, *managed, *pooled;
    OK(cudaMalloc((void **)&device, count * sizeof *device));
    OK(cudaMallocManaged((void **)&managed, count * sizeof *managed, cudaMemAttachGlobal));
    OK(cudaMallocAsync((void **)&pooled, count * sizeof *pooled, NULL));
    for (unsigned i = 0; i < count; i++)
        host[i] = 3 * i;
    OK(launch_add(device, alias, 1, count, NULL));
    OK(launch_add(pooled, device, 10, count, NULL));
    OK(launch_add(managed, pooled, 100, count, NULL));
    OK(launch_add(pinned, managed, 1000, count, NULL));
    OK(cudaDeviceSynchronize());
    unsigned wrong = 0;
    for (unsigned i = 0; i < count; i++)
        wrong += pinned[i] != 3 * i + 1111;
    cr_assert_eq(wrong, 0);
    cr_assert_eq(gpusim_count("bytes_down", 0), 4 * count);
    cr_assert_eq(gpusim_count("bytes_up", 0), 4 * count);
    cr_assert_eq(gpusim_count("launches", 0), 4);
}

Test(kernel, arguments_are_copied_at_the_launch)
{
    use_box("1x4090", "");
    uint32_t *word = pinned_words(1), addend = 5, count = 1;
    void *arguments[] = {&word, &word, &addend, &count};
    gate *closed = close_gate(NULL);
    OK(cudaLaunchKernel(add_kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, arguments, 0, NULL));
    addend = 6;
    WAITS_FOR(closed, cudaDeviceSynchronize());
    cr_assert_eq(*word, 5);
}

Test(kernel, a_bad_launch_is_refused_and_harms_nothing)
{
    use_box("2x4090", "");
    uint32_t *word = pinned_words(1), one = 1;
    void *arguments[] = {&word, &word, &one, &one};
    const dim3 single = {1, 1, 1};
    FAILS(9, cudaLaunchKernel(add_kernel, (dim3){0, 1, 1}, single, arguments, 0, NULL));
    FAILS(9, cudaLaunchKernel(add_kernel, single, (dim3){64, 32, 1}, arguments, 0, NULL));
    FAILS(1, cudaLaunchKernel(add_kernel, single, single, arguments, 49153, NULL));
    FAILS(98, cudaLaunchKernel(word, single, single, arguments, 0, NULL));
    cudaStream_t stream = new_stream(0);
    OK(cudaSetDevice(1));
    FAILS(400, cudaLaunchKernel(add_kernel, single, single, arguments, 0, stream));
    OK(cudaFuncSetAttribute(add_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 50000));
    OK(cudaLaunchKernel(add_kernel, single, single, arguments, 49153, NULL));
    OK(cudaDeviceSynchronize());
    cr_assert_eq(*word, 1);
}

Test(kernel, a_card_older_than_the_ptx_has_no_image)
{
    use_box("1x4090", "compute_capability=61");
    FAILS(209, cudaFuncGetAttributes(&(struct cudaFuncAttributes){0}, add_kernel));
}

Test(kernel, each_card_has_its_own_variables)
{
    use_box("2x4090", "");
    uint32_t *totals = pinned_words(2);
    OK(cudaMemcpyToSymbol(variable_symbol, &(uint32_t){7}, 4, 0, cudaMemcpyHostToDevice));
    FAILS(1, cudaMemcpyToSymbol(variable_symbol, totals, 4, 1, cudaMemcpyHostToDevice));
    cudaGetLastError();
    for (int device = 0; device < 2; device++) {
        OK(cudaSetDevice(device));
        OK(launch_add_variable(totals + device));
        OK(cudaDeviceSynchronize());
    }
    cr_assert_arr_eq(totals, ((uint32_t[]){7, 41}), 8);
}

static void set_word(void *word)
{
    poke(word, 1);
}

Test(kernel, a_fault_drains_all_streams_and_sticks_for_the_whole_process)
{
    use_box("2x4090", "");
    uint32_t *words = device_words(3), *reached = shared_words(1);
    close_gate(new_stream(cudaStreamNonBlocking));
    gate *closed = close_gate(NULL);
    OK(launch_add(words, words, 1, 4, NULL));
    OK(cudaLaunchHostFunc(NULL, set_word, reached));
    open_gate(closed);
    check_fault(700, "FAULT on GPU 0");
    cr_assert_eq(*reached, 0);
    FAILS(700, cudaGetLastError());
    FAILS(700, cudaGetLastError());
    FAILS(700, cudaDeviceReset());
    FAILS(700, cudaMalloc((void **)&words, 4));
}

Test(kernel, faults_on_a_misaligned_address)
{
    use_box("1x4090", "");
    uint32_t *words = device_words(2);
    launch_add(words, (uint32_t *)((char *)words + 2), 1, 1, NULL);
    check_fault(716, "cudaErrorMisalignedAddress");
}

Test(kernel, faults_on_unregistered_host_memory)
{
    use_box("1x4090", "");
    launch_add(device_words(1), shared_words(1), 1, 1, NULL);
    check_fault(700, "unregistered");
}

Test(kernel, faults_on_the_host_address_of_registered_memory)
{
    use_box("1x4090", "");
    uint32_t *word = shared_words(1);
    launch_add(register_words(word, 1), word, 1, 1, NULL);
    check_fault(700, "cudaHostGetDevicePointer");
}

Test(kernel, faults_on_memory_freed_before_the_launch_even_if_earlier_work_keeps_it_alive)
{
    use_box("1x4090", "");
    uint32_t *word = device_words(1);
    close_gate(new_stream(cudaStreamNonBlocking));
    OK(cudaFree(word));
    launch_add(word, word, 1, 1, NULL);
    check_fault(700, "freed");
}

Test(kernel, faults_on_an_atomic_in_registered_memory)
{
    use_box("1x4090", "");
    uint32_t *pinned = pinned_words(1);
    OK(launch_atomic_increment(pinned));
    OK(cudaDeviceSynchronize());
    cr_assert_eq(*pinned, 32);
    launch_atomic_increment(register_words(shared_words(1), 1));
    check_fault(717, "atomic_increment");
}

Test(kernel, kernels_on_any_streams_and_cards_can_spin_on_each_other)
{
    use_box("2x4090", "");
    uint32_t *flags = pinned_words(4);
    cudaStream_t streams[4];
    for (int rank = 0; rank < 4; rank++) {
        OK(cudaSetDevice(rank / 2));
        streams[rank] = new_stream(0);
        OK(launch_ping_pong(flags + rank, flags + (rank + 3) % 4, 50, rank == 0, streams[rank]));
    }
    OK(cudaStreamSynchronize(streams[3]));
    cr_assert_eq(peek(flags + 3), 50);
}

enum {
    RANKS = 8,
    ROUNDS = 200
};
static uint32_t *ring_flags;

static void pass_token(void *argument)
{
    int rank = *(int *)argument;
    uint32_t *alias = register_words(ring_flags, RANKS);
    OK(launch_ping_pong(alias + rank, alias + (rank + RANKS - 1) % RANKS, ROUNDS, rank == 0, NULL));
    OK(cudaDeviceSynchronize());
}

Test(kernel, kernels_of_eight_processes_can_spin_on_each_other)
{
    use_box("1x4090", "");
    ring_flags = shared_words(RANKS);
    pid_t children[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        children[rank] = start_child(pass_token, &rank);
    for (int rank = 0; rank < RANKS; rank++)
        join_child(children[rank]);
    cr_assert_eq(ring_flags[RANKS - 1], ROUNDS);
    cr_assert_eq(run->gpus[0].bytes_up, RANKS * ROUNDS * 4);
}

Test(kernel, trips_and_system_fences_add_up_over_launches)
{
    use_box("1x4090", "count_trips=on");
    uint32_t *words = pinned_words(MESSAGE_WORDS + 2), *flags = words + MESSAGE_WORDS;
    for (int launch = 0; launch < 2; launch++) {
        OK(launch_add(words, words, 1, MESSAGE_WORDS, NULL));
        OK(launch_fenced_message(words, flags, flags + 1, 1));
    }
    OK(cudaDeviceSynchronize());
    cr_assert_eq(gpusim_count("system_fences", 0), 2);
    cr_assert_eq(gpusim_count("link_trips", 0), 4);
}
