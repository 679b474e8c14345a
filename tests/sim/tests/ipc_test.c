#include "support.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

SIM_SUITE(ipc);

/* Each test talks to one child, forked before either uses CUDA. */
static struct {
    cudaIpcMemHandle_t handle;
    void *address;
    uint32_t exported, opened, may_go_on;
} * shared;

static pid_t start_peer(const char *box_name, const char *options, void (*body)(void *))
{
    use_box(box_name, options);
    shared = (void *)shared_words(sizeof *shared);
    return start_child(body, NULL);
}

static uint32_t *export_words(void)
{
    uint32_t *words = device_words(2);
    OK(cudaMemset(words, 1, 4));
    OK(cudaDeviceSynchronize());
    OK(cudaIpcGetMemHandle(&shared->handle, words));
    shared->address = words;
    poke(&shared->exported, 1);
    return words;
}

static cudaError_t open_words(uint32_t **words)
{
    await(&shared->exported, 1);
    return cudaIpcOpenMemHandle((void **)words, shared->handle, cudaIpcMemLazyEnablePeerAccess);
}

static void export_and_stay(void *unused)
{
    (void)unused;
    export_words();
    pause();
}

static void open_write_and_close(void *unused)
{
    (void)unused;
    uint32_t *words;
    OK(open_words(&words));
    OK(cudaMemset(words + 1, 2, 4));
    OK(cudaDeviceSynchronize());
    poke(&shared->opened, 1);
    await(&shared->may_go_on, 1);
    OK(cudaIpcCloseMemHandle(words));
    poke(&shared->opened, 2);
    pause();
}

Test(ipc, an_import_has_its_own_address_and_is_counted)
{
    start_peer("1x4090", "", export_and_stay);
    uint32_t *words, *again;
    OK(open_words(&words));
    cr_assert_neq(words, shared->address);
    FAILS(1, cudaMemset(shared->address, 0, 4));
    FAILS(1, cudaIpcOpenMemHandle((void **)&again, shared->handle, 0));
    OK(open_words(&again));
    cr_assert_eq(again, words);
    FAILS(1, cudaFree(words));
    OK(cudaIpcCloseMemHandle(words));
    cr_assert_eq(read_word(words), 0x01010101);
    OK(cudaIpcCloseMemHandle(words));
    FAILS(1, cudaIpcCloseMemHandle(words));
    shared->handle.reserved[20] ^= 1;
    FAILS(400, open_words(&words));
}

Test(ipc, freeing_before_the_importer_has_closed_is_a_violation)
{
    start_peer("1x4090", "", open_write_and_close);
    uint32_t *words = export_words();
    await(&shared->opened, 1);
    cr_assert_eq(read_word(words + 1), 0x02020202);
    cr_assert_neq(cudaFree(words), cudaSuccess);
    CHECK(stderr_has("still has open"));
    poke(&shared->may_go_on, 1);
    await(&shared->opened, 2);
    OK(cudaFree(words));
    cr_assert_eq(run->violations, 1);
}

Test(ipc, a_dead_importer_counts_as_closed_even_before_it_is_reaped)
{
    pid_t importer = start_peer("1x4090", "", open_write_and_close);
    uint32_t *words = export_words();
    await(&shared->opened, 1);
    OK(kill(importer, SIGKILL));
    OK(waitid(P_PID, importer, &(siginfo_t){0}, WEXITED | WNOWAIT));
    OK(cudaFree(words));
}

static void open_and_fault(void *unused)
{
    (void)unused;
    uint32_t *words;
    OK(open_words(&words));
    launch_add(words, words, 1, 3, NULL);
    FAILS(700, cudaDeviceSynchronize());
    FAILS(700, cudaIpcCloseMemHandle(words));
    poke(&shared->opened, 1);
    pause();
}

Test(ipc, an_importer_with_a_sticky_error_counts_as_closed)
{
    start_peer("1x4090", "", open_and_fault);
    uint32_t *words = export_words();
    await(&shared->opened, 1);
    OK(cudaFree(words));
}

Test(ipc, a_dead_exporters_memory_stays_readable)
{
    pid_t exporter = start_peer("1x4090", "", export_and_stay);
    uint32_t *words;
    OK(open_words(&words));
    OK(kill(exporter, SIGKILL));
    waitpid(exporter, NULL, 0);
    cr_assert_eq(read_word(words), 0x01010101);
    OK(cudaIpcCloseMemHandle(words));
    FAILS(400, open_words(&words));
}

static void open_too_late(void *unused)
{
    (void)unused;
    await(&shared->may_go_on, 1);
    uint32_t *words;
    FAILS(400, open_words(&words));
}

Test(ipc, the_handle_of_freed_memory_is_invalid)
{
    pid_t importer = start_peer("1x4090", "", open_too_late);
    OK(cudaFree(export_words()));
    device_words(2);
    poke(&shared->may_go_on, 1);
    join_child(importer);
}

Test(ipc, another_cards_handle_needs_p2p_or_that_card_current)
{
    start_peer("2x4090", "", export_and_stay);
    uint32_t *words;
    OK(cudaSetDevice(1));
    FAILS(217, open_words(&words));
    OK(cudaSetDevice(0));
    OK(open_words(&words));
    OK(cudaSetDevice(1));
    uint32_t *local = device_words(1);
    OK(cudaMemcpy(local, words, 4, cudaMemcpyDeviceToDevice));
    cr_assert_eq(read_word(local), 0x01010101);
    FAILS(1, stream_write(NULL, words, 1));
}

Test(ipc, with_p2p_a_hidden_cards_handle_opens)
{
    start_peer("4x3090-p2p", "", export_and_stay);
    setenv("CUDA_VISIBLE_DEVICES", "2", 1);
    uint32_t *words;
    OK(open_words(&words));
    OK(stream_write(NULL, words, 5));
    cr_assert_eq(read_word(words), 5);
    cr_assert_eq(run->gpus[2].peer_bytes_written, 4);
}

Test(ipc, only_the_start_of_a_cuda_malloc_can_be_exported_and_only_to_others)
{
    use_box("1x4090", "");
    cudaIpcMemHandle_t handle;
    uint32_t *words = device_words(2);
    void *other;
    OK(cudaIpcGetMemHandle(&handle, words));
    FAILS(201, cudaIpcOpenMemHandle(&other, handle, cudaIpcMemLazyEnablePeerAccess));
    OK(cudaMallocManaged(&other, 4, cudaMemAttachGlobal));
    FAILS(1, cudaIpcGetMemHandle(&handle, other));
    OK(cudaMallocAsync(&other, 4, NULL));
    FAILS(1, cudaIpcGetMemHandle(&handle, other));
    cr_assert_eq(run->violations, 0);
    FAILS(1, cudaIpcGetMemHandle(&handle, words + 1));
    cr_assert_eq(run->violations, 1);
}

Test(ipc, one_process_can_lack_it)
{
    start_peer("1x4090", "", export_and_stay);
    setenv("GPUSIM_SET", "ipc_open=off ipc_export=off", 1);
    uint32_t *words;
    FAILS(400, open_words(&words));
    FAILS(801, cudaIpcGetMemHandle(&shared->handle, device_words(1)));
}
