#include "support.h"

SIM_SUITE(link);

enum {
    COUNT = 4096,
    SIZE = COUNT * sizeof(uint32_t)
};

static uint32_t *on_card[2], *pattern;

/* Gives cards 0 and 1 a buffer of zeros each, and access to each other. */
static void connect_cards(const char *box_name, const char *options)
{
    use_box(box_name, options);
    pattern = pinned_words(COUNT);
    for (int i = 0; i < COUNT; i++)
        pattern[i] = i + 1;
    for (int device = 1; device >= 0; device--) {
        OK(cudaSetDevice(device));
        OK(cudaDeviceEnablePeerAccess(1 - device, 0));
        on_card[device] = device_words(COUNT);
    }
}

static int count_wrong(int device)
{
    static uint32_t found[COUNT];
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(device));
    OK(cudaMemcpy(found, on_card[device], SIZE, cudaMemcpyDeviceToHost));
    OK(cudaMemset(on_card[device], 0, SIZE));
    OK(cudaDeviceSynchronize());
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += found[i] != pattern[i];
    return wrong;
}

static int wrong_after_kernel(int from)
{
    OK(cudaSetDevice(from));
    OK(launch_add(on_card[1 - from], pattern, 0, COUNT, NULL));
    return count_wrong(1 - from);
}

static int wrong_after_copy(int from)
{
    OK(cudaSetDevice(from));
    OK(cudaMemcpy(on_card[from], pattern, SIZE, cudaMemcpyHostToDevice));
    OK(cudaMemcpyPeerAsync(on_card[1 - from], 1 - from, on_card[from], from, SIZE, NULL));
    OK(cudaMemset(on_card[from], 0, SIZE));
    return count_wrong(1 - from);
}

Test(link, claims_follow_the_box)
{
    use_box("4x3090-nvlink", "");
    for (int from = 0; from < 4; from++) {
        for (int to = 0; to < 4; to++) {
            int claim;
            OK(cudaDeviceCanAccessPeer(&claim, from, to));
            cr_assert_eq(claim, from != to && from / 2 == to / 2);
        }
    }
    FAILS(217, cudaDeviceEnablePeerAccess(2, 0));
    FAILS(705, cudaDeviceDisablePeerAccess(1));
    OK(cudaDeviceEnablePeerAccess(1, 0));
    FAILS(704, cudaDeviceEnablePeerAccess(1, 0));
}

Test(link, a_good_link_carries_all_and_only_while_it_is_enabled)
{
    connect_cards("4x3090-p2p", "");
    cr_assert_eq(wrong_after_kernel(0), 0);
    cr_assert_eq(wrong_after_copy(0), 0);
    cr_assert_eq(run->gpus[0].peer_bytes_written, 2 * SIZE);
    OK(cudaSetDevice(0));
    OK(cudaDeviceDisablePeerAccess(1));
    cr_assert_eq(wrong_after_kernel(1), 0);
    launch_add(on_card[1], pattern, 0, 1, NULL);
    FAILS(700, cudaDeviceSynchronize());
    CHECK(stderr_has("peer access"));
}

Test(link, can_drop_some_writes)
{
    connect_cards("2x4090", "p2p=all drop_writes=all");
    cr_assert_eq(wrong_after_kernel(0), COUNT / 2);
    cr_assert_eq(wrong_after_copy(1), COUNT / 2);
}

Test(link, can_corrupt_writes)
{
    connect_cards("2x4090", "p2p=all corrupt_writes=all");
    cr_assert_gt(wrong_after_kernel(0), 0);
    cr_assert_gt(wrong_after_copy(1), 0);
}

Test(link, can_work_one_way_only)
{
    connect_cards("2x4090-one-way-p2p", "");
    cr_assert_eq(wrong_after_kernel(0) + wrong_after_copy(0), 0);
    cr_assert_eq(wrong_after_kernel(1), COUNT);
    cr_assert_eq(wrong_after_copy(1), COUNT);
}

Test(link, can_read_as_ones)
{
    connect_cards("2x4090", "p2p=all read_ones=all");
    OK(launch_add(on_card[0], on_card[1], 0, 1, NULL));
    OK(cudaMemcpyPeerAsync(on_card[0] + 1, 0, on_card[1], 1, 4, NULL));
    cr_assert_eq(read_word(on_card[0]), 0xffffffff);
    cr_assert_eq(read_word(on_card[0] + 1), 0xffffffff);
    cr_assert_eq(wrong_after_kernel(0), 0);
}

Test(link, can_hang_while_other_streams_go_on)
{
    connect_cards("2x4090-hanging-p2p", "");
    cudaStream_t computing = new_stream(cudaStreamNonBlocking), copying = new_stream(cudaStreamNonBlocking);
    OK(launch_add(on_card[1], pattern, 0, COUNT, computing));
    OK(cudaMemcpyPeerAsync(on_card[1], 1, on_card[0], 0, SIZE, copying));
    check_is_stuck(computing);
    check_is_stuck(copying);
    cr_assert_eq(read_word(on_card[1]), 0);
}

Test(link, without_peer_access_a_copy_avoids_the_broken_link)
{
    connect_cards("2x4090-broken-p2p", "");
    cr_assert_gt(wrong_after_copy(0), 0);
    for (int device = 0; device < 2; device++) {
        OK(cudaSetDevice(device));
        OK(cudaDeviceDisablePeerAccess(1 - device));
    }
    cr_assert_eq(wrong_after_copy(0), 0);
}

/* Card 1 waits for a flag while card 0 writes to its memory. Returns how many messages it got wrong. */
static int stale_messages(uint32_t count, bool trusts_host_flag)
{
    static uint32_t value;
    uint32_t *host_flag = pinned_words(1), *found = pinned_words(MESSAGE_WORDS);
    uint32_t *adjacent_flag = on_card[1] + MESSAGE_WORDS;
    int stale = 0;
    while (count-- > 0) {
        OK(cudaSetDevice(1));
        OK(launch_receive(found, on_card[1], trusts_host_flag ? host_flag : adjacent_flag, ++value));
        OK(cudaSetDevice(0));
        OK(launch_fenced_message(on_card[1], adjacent_flag, host_flag, value));
        OK(cudaDeviceSynchronize());
        cr_assert_eq(read_word(on_card[1] + MESSAGE_WORDS - 1), value);
        OK(cudaSetDevice(1));
        OK(cudaDeviceSynchronize());
        stale += found[0] != value || found[MESSAGE_WORDS - 1] != value;
    }
    return stale;
}

Test(link, a_flag_in_host_memory_overtakes_the_data_and_one_beside_it_does_not)
{
    connect_cards("4x3090-p2p", "late_peer_writes=on");
    cr_assert_eq(stale_messages(30, true), 30);
    cr_assert_eq(stale_messages(30, false), 0);
    CHECK(gpusim_set("late_peer_writes=off"));
    cr_assert_eq(stale_messages(30, true), 0);
}

Test(link, a_kernel_reads_its_own_late_writes)
{
    connect_cards("4x3090-p2p", "late_peer_writes=on");
    OK(launch_write_and_read(on_card[1], on_card[0]));
    cr_assert_eq(read_word(on_card[0]), 7);
}
