/* What only host messages have: tags, requests, threads, and memory that is taken on first use. */
#include "api/common/cases.h"
#include "base/clock.h"
#include "support/injected_fault.h"
#include "support/random.h"
#include "support/sandbox.h"
#include "support/test_message.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (1 * MIB + 3) /* several times a pipe */

static void run_both_ways(struct team team, rank_function *body)
{
    ranks_run(team, body, NULL);
    team.as_threads = true;
    ranks_run(team, body, NULL);
}

/* Rank 0's send or rank 1's receive. */
static struct test_message one_way(const struct rank *rank, size_t count, int tag, uint64_t seed)
{
    return test_message_prepare(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index,
                                                            .count = count, seed, .tag = tag});
}

static struct test_message started(struct test_message message)
{
    CHECK_OK(test_message_start(&message));
    return message;
}

static bool has_ended(const struct test_message *message)
{
    int answer = -1;
    CHECK_OK(shmccl_request_test(message->request, &answer));
    CHECK(answer == 0 || answer == 1, "request_test answered %d", answer);
    return answer;
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* ---- Tags ---- */

static void overtake(struct rank *rank)
{
    struct test_message large = one_way(rank, 8 * MIB, 1, 1);
    struct test_message small = one_way(rank, 10, 2, 2);
    struct test_message other = one_way(rank, LARGE, -3, 3);
    size_t heap = heap_in_use();
    if (rank->index == 0)
        large = started(large);
    small = started(small);
    other = started(other);
    test_message_verify(&other);
    test_message_verify(&small);
    CHECK(heap_in_use() < heap + MIB, "the unmatched message was buffered");
    CHECK(rank->index == 1 || !has_ended(&large), "a large send ended before its receive was made");
    ranks_barrier();
    if (rank->index == 1)
        large = started(large);
    test_message_finish(&large);
    test_message_finish(&small);
    test_message_finish(&other);
}

Test(requests, an_unmatched_message_holds_up_no_other_tag)
{
    ranks_run((struct team){.size = 2}, overtake, NULL);
}

static void flood(struct rank *rank)
{
    enum {
        COUNT = 3000
    };
    struct test_message *messages = calloc(COUNT, sizeof *messages);
    for (int index = 0; index < COUNT; index++)
        messages[index] = one_way(rank, index % 7 ? 2000 : 0, 5, index);
    size_t heap = heap_in_use();
    for (int index = 0; index < COUNT && rank->index == 0; index++)
        CHECK_OK(test_message_start(&messages[index]));
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = 1});
    CHECK(heap_in_use() < heap + MIB, "%zu bytes are kept", heap_in_use() - heap);
    for (int index = 0; index < COUNT; index++) {
        if (rank->index == 1)
            CHECK_OK(test_message_start(&messages[index]));
        test_message_finish(&messages[index]);
    }
    free(messages);
}

Test(requests, a_flood_of_small_messages_takes_bounded_memory_and_keeps_its_order)
{
    ranks_run((struct team){.size = 2}, flood, NULL);
}

/* Each end starts its tags in an order of its own. The nth message of a tag is the same on both. */
static void shuffle_tags(struct rank *rank)
{
    enum {
        TAGS = 5,
        EACH = 12
    };
    struct random random = {rank->index};
    struct test_message messages[2 * TAGS * EACH];
    int made[2 * TAGS] = {0};
    for (size_t index = 0; index < LENGTH_OF(messages); index++) {
        int kind = (int)random_below(&random, 2 * TAGS);
        while (made[kind] == EACH)
            kind = (kind + 1) % (2 * TAGS);
        uint64_t seed = kind / 2 * EACH + made[kind]++;
        size_t count = hash_word(1, seed) % ((size_t)1 << hash_word(2, seed) % 20);
        messages[index] =
            started(test_message_prepare(rank, (struct test_message){kind % 2, rank->size - 1 - rank->index,
                                                                     .count = count, seed, .tag = kind / 2}));
    }
    for (size_t index = LENGTH_OF(messages); index-- > 0;)
        test_message_finish(&messages[index]);
}

Test(requests, order_holds_within_each_tag)
{
    run_both_ways((struct team){.size = 3}, shuffle_tags);
    run_both_ways((struct team){.size = 2, .settings = "memory=64K"}, shuffle_tags);
}

static void send_first(struct rank *rank)
{
    for (int lap = 0; lap < 200; lap++) {
        check_message(rank, (struct test_message){SEND, rank->size - 1 - rank->index, .count = 4 * KIB, lap});
        check_message(rank, (struct test_message){RECV, rank->size - 1 - rank->index, .count = 4 * KIB, lap});
    }
}

Test(requests, a_small_send_does_not_wait_for_its_receive)
{
    ranks_run((struct team){.size = 3, .settings = "memory=64K"}, send_first, NULL);
}

/* ---- Progress ---- */

static void move_unattended(struct rank *rank)
{
    for (int idle = 0; idle < 2; idle++) {
        struct test_message message = one_way(rank, LARGE, 0, idle);
        if (rank->index == idle)
            message = started(message);
        ranks_barrier();
        if (rank->index != idle)
            CHECK_OK(test_message_issue(&message, SHMCCL_HOST));
        if (idle == 0)
            ranks_barrier();
        else
            CHECK_OK(shmccl_barrier(rank->comm));
        test_message_finish(&message);
    }
}

Test(requests, move_while_the_caller_is_elsewhere_or_in_a_collective)
{
    run_both_ways((struct team){.size = 2}, move_unattended);
}

static void check_asleep(void)
{
    clock_sleep(0.02);
    clock_t before = clock();
    clock_sleep(0.3);
    CHECK(clock() - before < CLOCKS_PER_SEC / 20, "the process is busy");
}

static void idle_between_requests(struct rank *rank)
{
    int threads = count_resources().threads;
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = LARGE});
    CHECK(count_resources().threads == threads, "a blocking call started a thread");
    struct test_message message = one_way(rank, LARGE, 1, 1);
    if (rank->index == 1)
        message = started(message);
    check_asleep();
    CHECK(rank->index == 0 || !has_ended(&message), "a receive ended before its send was made");
    ranks_barrier();
    if (rank->index == 0)
        message = started(message);
    while (!has_ended(&message))
        clock_sleep(0.001);
    test_message_finish(&message);
    CHECK(count_resources().threads == threads + 1, "there is not one progress thread");
    check_asleep();
}

Test(requests, the_progress_thread_comes_with_the_first_and_sleeps_when_idle)
{
    ranks_run((struct team){.size = 2}, idle_between_requests, NULL);
}

struct talker {
    const struct rank *rank;
    int tag;
};

static void *talk(void *argument)
{
    const struct talker *talker = argument;
    const struct rank *rank = talker->rank;
    for (int lap = 0; lap < 60; lap++) {
        struct test_message message = {(lap + rank->index) % 2, !rank->index, .count = (size_t)1 << lap % 19,
                                       lap + talker->tag, .tag = talker->tag};
        message = test_message_prepare(rank, message);
        CHECK_OK(talker->tag ? test_message_start(&message) : test_message_issue(&message, SHMCCL_HOST));
        test_message_finish(&message);
    }
    return NULL;
}

static void talk_on_threads(struct rank *rank)
{
    pthread_t threads[4];
    struct talker talkers[4];
    for (int tag = 0; tag < 4; tag++) {
        talkers[tag] = (struct talker){rank, tag};
        CHECK(pthread_create(&threads[tag], NULL, talk, &talkers[tag]) == 0, "cannot start a thread");
    }
    for (int lap = 0; lap < 20; lap++)
        check_usable(rank);
    for (int tag = 0; tag < 4; tag++)
        pthread_join(threads[tag], NULL);
}

Test(requests, several_threads_talk_beside_collectives)
{
    run_both_ways((struct team){.size = 2}, talk_on_threads);
}

/* ---- Groups ---- */

static void start_in_group(struct rank *rank)
{
    struct test_message blocking = one_way(rank, LARGE, 0, 1);
    struct test_message later = one_way(rank, 5, 0, 2);
    CHECK_OK(shmccl_group_start());
    CHECK_OK(test_message_issue(&blocking, SHMCCL_HOST));
    CHECK_OK(test_message_start(&later));
    CHECK_ERROR(shmccl_request_wait(later.request), SHMCCL_ERR_UNSUPPORTED, "still open");
    CHECK_OK(shmccl_group_end());
    test_message_finish(&blocking);
    test_message_verify(&later);

    CHECK_OK(shmccl_group_start());
    CHECK_OK(test_message_start(&later));
    REFUSED(shmccl_send(NULL, 0, SHMCCL_INT8, 2, rank->comm, SHMCCL_HOST), "peer is 2");
    REFUSED(shmccl_group_end(), "peer is 2");
    REFUSED(shmccl_request_wait(later.request), "none of the group's calls ran");
    buffer_free(&later.buffer);
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = 77});
}

Test(requests, start_with_their_group_or_are_refused_with_it)
{
    ranks_run((struct team){.size = 2}, start_in_group, NULL);
}

/* ---- Failures ---- */

static void time_out(struct rank *rank)
{
    struct test_message never = one_way(rank, 10, 9, 0);
    if (rank->index == 1) {
        never = started(never);
        clock_sleep(0.5);
        CHECK(!has_ended(&never), "a request that nobody waited for has ended");
    }
    ranks_barrier();
    /* Messages with another tag keep coming, and are no progress. */
    while (rank->index == 0 && shmccl_send(NULL, 0, SHMCCL_INT8, 1, rank->comm, SHMCCL_HOST) == SHMCCL_OK)
        clock_sleep(0.01);
    if (rank->index == 1)
        CHECK_ERROR(shmccl_request_wait(never.request), SHMCCL_ERR_TIMEOUT,
                    "recv (10 x int8, from rank 0, tag 9)");
    buffer_free(&never.buffer);
}

Test(requests, time_out_only_while_they_are_waited_for)
{
    ranks_run((struct team){.size = 2, .timeout = 0.3}, time_out, NULL);
}

static void poll_for_the_lost(struct rank *rank)
{
    ranks_barrier();
    if (rank->index == 0)
        _exit(0);
    struct test_message message = started(one_way(rank, 10, 4, 0));
    int is_over = 0;
    shmccl_status status = SHMCCL_OK;
    for (; !is_over; clock_sleep(0.001))
        status = shmccl_request_test(message.request, &is_over);
    CHECK_ERROR(status, SHMCCL_ERR_PEER_LOST, "died during rank 1's recv (10 x int8, from rank 0, tag 4)");
    CHECK_ERROR(shmccl_request_wait(message.request), SHMCCL_ERR_PEER_LOST, "rank 0 (pid");
    buffer_free(&message.buffer);
}

Test(requests, polling_sees_a_death)
{
    ranks_run((struct team){.size = 2}, poll_for_the_lost, NULL);
}

static void outlive(struct rank *rank)
{
    struct test_message sent =
        started(test_message_prepare(rank, (struct test_message){SEND, 0, .count = 10, .tag = 1}));
    struct test_message unmatched =
        started(test_message_prepare(rank, (struct test_message){RECV, 0, .count = 10, .tag = 2}));
    pid_t child = fork();
    if (child == 0)
        _exit(shmccl_request_wait(unmatched.request));
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == SHMCCL_ERR_UNSUPPORTED, "the child ended with %d",
          status);

    REFUSED(shmccl_isend(NULL, 0, SHMCCL_INT8, 0, 0, rank->comm, NULL), "request is NULL");
    REFUSED(shmccl_request_wait(NULL), "request is NULL");
    REFUSED(shmccl_request_test(unmatched.request, NULL), "has_ended is NULL");
    shmccl_comm_destroy(rank->comm);
    rank->comm = NULL;
    test_message_finish(&sent);
    REFUSED(shmccl_request_wait(unmatched.request),
            "comm was destroyed before recv (10 x int8, from rank 0, tag 2)");
    buffer_free(&unmatched.buffer);
}

Test(requests, outlive_their_communicator_and_refuse_misuse)
{
    ranks_run((struct team){.size = 1}, outlive, NULL);
}

/* ---- Memory ---- */

static void pass_around(struct rank *rank)
{
    uint64_t before = sandbox_used_bytes();
    ranks_barrier();
    struct test_message messages[] = {
        test_message_prepare(rank,
                             (struct test_message){SEND, (rank->index + 1) % rank->size, .count = 100 * KIB}),
        test_message_prepare(rank, (struct test_message){RECV, (rank->index + rank->size - 1) % rank->size,
                                                         .count = 100 * KIB})};
    check_message_group(messages, 2);
    ranks_barrier();
    size_t taken = sandbox_used_bytes() - before;
    CHECK(taken == (size_t)2 * rank->size * 32 * KIB, "a ring of messages took %zu bytes", taken);
}

Test(pipes, only_the_pairs_that_talk_take_memory)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = SHMCCL_MAX_RANKS, .before = sandbox_enter}, pass_around, NULL);
}

static void run_out_of_space(struct rank *rank)
{
    ranks_barrier();
    int filler = open("/dev/shm/filler", O_CREAT | O_WRONLY | O_APPEND, 0600);
    CHECK(filler >= 0, "cannot make a file in /dev/shm");
    char page[4096] = {0};
    while (write(filler, page, sizeof page) > 0)
        continue;
    close(filler);
    ranks_barrier();
    struct test_message message = one_way(rank, 10, 0, 0);
    CHECK_ERROR(test_message_issue(&message, SHMCCL_HOST), SHMCCL_ERR_SYSTEM, "/dev/shm has 0 B free");
    buffer_free(&message.buffer);
}

Test(pipes, a_full_dev_shm_is_an_error_at_both_ends)
{
    sandbox_create("8m");
    ranks_run((struct team){.size = 2, .before = sandbox_enter}, run_out_of_space, NULL);
}
