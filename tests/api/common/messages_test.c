#include "api/common/cases.h"
#include "base/clock.h"
#include "support/random.h"
#include "support/test_message.h"

#include <unistd.h>

/* More than the staging memory of a connection holds. */
#define LARGE (ON_GPU ? 20 * KIB + 3 : MIB + 3)

/* On GPUs: every route, as processes and as threads, and then sharing one GPU, gated and spinning. */
static void run_every_way(struct team team, rank_function *body)
{
    team.settings = SMALL_CHUNKS;
    for (int as_threads = 0; as_threads < 2; as_threads++) {
        team.as_threads = as_threads;
        run_on_every_route("auto", team, body, NULL);
    }
    team.gpu_limit = 1;
    for (int as_threads = 0; as_threads < 2 && ON_GPU; as_threads++) {
        team.as_threads = as_threads;
        run_plan("auto", as_threads ? "p2p" : "mapped", team, body, NULL);
    }
    team.as_threads = false;
    team.settings = SMALL_CHUNKS " shared_gpu=spin";
    if (ON_GPU)
        run_plan("auto", "auto", team, body, NULL);
}

/* Processes only, since one of them may die. */
static void run_every_failure(const char *settings, rank_function *body)
{
    struct team team = {.size = 2, .settings = settings};
    run_on_every_route("auto", team, body, NULL);
    team.gpu_limit = 1;
    if (ON_GPU)
        run_plan("auto", "auto", team, body, NULL);
}

static void bounce(struct rank *rank)
{
    const size_t counts[] = {0, 1, 2, 3, 255, 256, 257, 0, 1021, LARGE / 8};
    for (size_t index = 0; index < LENGTH_OF(counts); index++)
        for (int sender = 0; sender < 2; sender++)
            check_message(rank, (struct test_message){rank->index == sender ? SEND : RECV, !rank->index,
                                                      .count = counts[index], index,
                                                      (index + sender * 5) % (SHMCCL_BOOL + 1),
                                                      index % 3 + rank->index});
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = LARGE});
}

CASE(messages, arrive_whole_at_any_count_type_and_alignment)
{
    run_every_way((struct team){.size = 2}, bounce);
}

/* Up to two messages from each rank to each, itself too. Each rank orders its peers differently. */
static void send_at_random(struct rank *rank)
{
    struct random random = {rank->index};
    for (uint64_t lap = 0; lap < (ON_GPU ? 2 : 8); lap++) {
        struct test_message messages[4 * SHMCCL_MAX_GPU_RANKS];
        int count = 0;
        for (uint64_t turn = 0; turn < 2; turn++) {
            int first = (int)random_below(&random, 2 * rank->size);
            for (int step = 0; step < 2 * rank->size; step++) {
                enum end end = (first + step) % 2;
                int peer = (first + step) / 2 % rank->size;
                int pair = end == SEND ? rank->index * rank->size + peer : peer * rank->size + rank->index;
                struct random shared = {hash_word(hash_word(lap, 0), 2 * pair + turn)};
                size_t bytes = random_below(&shared, LARGE >> random_below(&shared, 8));
                if (!random_one_in(&shared, 4))
                    messages[count++] = test_message_prepare(
                        rank, (struct test_message){end, peer, .count = bytes, 2 * lap + turn,
                                                    .shift = random_below(&random, 17)});
            }
        }
        check_message_group(messages, count);
    }
}

CASE(messages, of_a_group_progress_together_in_any_order)
{
    run_every_way((struct team){.size = 3}, send_at_random);
}

/* Rank 0 groups its calls. The others make theirs one by one, in the opposite order. */
static void group_on_one_side(struct rank *rank)
{
    if (rank->index == 0) {
        struct test_message messages[] = {
            test_message_prepare(rank, (struct test_message){SEND, 1, .count = LARGE}),
            test_message_prepare(rank, (struct test_message){RECV, 1, .count = LARGE}),
            test_message_prepare(rank, (struct test_message){SEND, 2, .count = LARGE})};
        check_message_group(messages, 3);
    } else if (rank->index == 1) {
        check_message(rank, (struct test_message){RECV, 2, .count = 1});
        check_message(rank, (struct test_message){SEND, 0, .count = LARGE});
        check_message(rank, (struct test_message){RECV, 0, .count = LARGE});
    } else {
        check_message(rank, (struct test_message){RECV, 0, .count = LARGE});
        check_message(rank, (struct test_message){SEND, 1, .count = 1});
    }
}

CASE(messages, match_however_the_peers_group_theirs)
{
    if (!box_excuses_unlike_groups())
        run_every_way((struct team){.size = 3}, group_on_one_side);
}

/* Each rank in turn has the group. Its peer waits for each call in turn, in either order. */
static void mix_with_a_collective(struct rank *rank)
{
    for (int lap = 0; lap < 4; lap++) {
        struct test_message message = test_message_prepare(
            rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = LARGE, lap});
        struct trial *trial =
            trial_prepare(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, 301, .seed = lap});
        bool is_grouped = rank->index == lap / 2;
        bool is_message_first = is_grouped == lap % 2;
        if (is_grouped)
            CHECK_OK(shmccl_group_start());
        CHECK_OK(is_message_first ? test_message_issue(&message, rank->stream)
                                  : trial_issue(trial, rank->stream));
        CHECK_OK(is_message_first ? trial_issue(trial, rank->stream)
                                  : test_message_issue(&message, rank->stream));
        if (is_grouped)
            CHECK_OK(shmccl_group_end());
        trial_verify(trial, rank->stream);
        trial_free(trial);
        test_message_finish(&message);
    }
}

CASE(messages, progress_together_with_the_collectives_of_their_group)
{
    if (!box_excuses_concurrency())
        run_every_way((struct team){.size = 2}, mix_with_a_collective);
}

static void talk_to_oneself(struct rank *rank)
{
    struct test_message messages[] = {
        test_message_prepare(rank, (struct test_message){RECV, rank->index, .count = LARGE, .shift = 1}),
        test_message_prepare(rank, (struct test_message){SEND, rank->index, .count = LARGE})};
    REFUSED(test_message_issue(&messages[0], rank->stream), "has made no send for it");
    REFUSED(test_message_issue(&messages[1], rank->stream), "has made no recv for it");
    check_message_group(messages, 2);
    check_usable(rank);
}

CASE(messages, to_oneself_need_both_ends)
{
    run_plan("auto", "auto", (struct team){.size = 1}, talk_to_oneself, NULL);
    run_plan("auto", "auto", (struct team){.size = 2}, talk_to_oneself, NULL);
}

static void give_bad_arguments(struct rank *rank)
{
    struct buffer buffer = buffer_make(rank, MEMORY_DEVICE, 64, 0);
    shmccl_comm *comm = rank->comm;
    REFUSED(shmccl_send(buffer.start, 1, SHMCCL_INT32, 0, NULL, rank->stream), "send: comm is NULL");
    REFUSED(shmccl_send(buffer.start, 1, SHMCCL_INT32, 2, comm, rank->stream), "send: peer is 2");
    REFUSED(shmccl_recv(buffer.start, 1, SHMCCL_INT32, -1, comm, rank->stream), "recv: peer is -1");
    REFUSED(shmccl_recv(buffer.start, 1, (shmccl_dtype)14, 0, comm, rank->stream), "dtype is 14");
    REFUSED(shmccl_recv(buffer.start, SIZE_MAX / 2, SHMCCL_INT32, 0, comm, rank->stream), "overflows");
    REFUSED(shmccl_recv(NULL, 1, SHMCCL_INT32, 0, comm, rank->stream), "recv is NULL");
    REFUSED(shmccl_send(buffer.start + 1, 1, SHMCCL_INT32, 0, comm, rank->stream), "not aligned");
    if (!ON_GPU)
        REFUSED(shmccl_send(buffer.start, 1, SHMCCL_INT32, 0, comm, NULL), "no device is attached");
    buffer_free(&buffer);
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = 9});
}

CASE(messages, with_a_bad_argument_are_refused_and_do_no_harm)
{
    run_plan("auto", "auto", (struct team){.size = 2}, give_bad_arguments, NULL);
}

/* ---- Failures ---- */

/* The status of the call, and then of its stream, which must drain either way. */
static shmccl_status attempt(struct rank *rank, struct test_message message)
{
    message = test_message_prepare(rank, message);
    shmccl_status status = test_message_issue(&message, rank->stream);
    shmccl_status drained = shmccl_comm_synchronize(rank->comm, rank->stream);
    buffer_download(&message.buffer);
    buffer_free(&message.buffer);
    return status == SHMCCL_OK ? drained : status;
}

static const struct disagreement {
    struct test_message ends[2];
    const char *calls[2];
} disagreements[] = {
    {{{SEND, 1, .count = 10, .dtype = SHMCCL_FLOAT16}, {RECV, 0, .count = 10, .dtype = SHMCCL_BFLOAT16}},
     {"send (10 x float16, to rank 1)", "recv (10 x bfloat16, from rank 0)"}},
    {{{SEND, 1, .count = 0}, {RECV, 0, .count = 5}},
     {"send (0 x int8, to rank 1)", "recv (5 x int8, from rank 0)"}},
    {{{SEND, 1, .count = 40000}, {RECV, 0, .count = 0}},
     {"send (40000 x int8, to rank 1)", "recv (0 x int8, from rank 0)"}},
};

static void disagree(struct rank *rank)
{
    const struct disagreement *disagreement = rank->argument;
    shmccl_status status = attempt(rank, disagreement->ends[rank->index]);
    CHECK(rank->index == 0 || status == SHMCCL_ERR_MISMATCH, "the receive gave %s",
          shmccl_status_name(status));
    ranks_barrier();
    for (int end = 0; end < 2; end++)
        CHECK_ERROR(shmccl_comm_status(rank->comm), SHMCCL_ERR_MISMATCH, disagreement->calls[end]);
}

CASE(messages, whose_ends_disagree_show_both_calls)
{
    for (size_t index = 0; index < LENGTH_OF(disagreements); index++) {
        struct team team = {.size = 2, .settings = SMALL_CHUNKS, .gpu_limit = index == 1};
        run_plan("auto", routes[index % ROUTES], team, disagree, &disagreements[index]);
    }
}

static void die_before_sending(struct rank *rank)
{
    ranks_barrier();
    if (rank->index == 0)
        _exit(0);
    CHECK_ERROR(attempt(rank, (struct test_message){RECV, 0, .count = 10}), SHMCCL_ERR_PEER_LOST,
                "died during rank 1's ");
}

static void leave_before_receiving(struct rank *rank)
{
    if (rank->index == 0)
        CHECK_ERROR(attempt(rank, (struct test_message){SEND, 1, .count = LARGE}), SHMCCL_ERR_PEER_LOST,
                    "destroyed its communicator without finishing rank 0's ");
}

CASE(messages, name_a_peer_that_is_lost)
{
    run_every_failure(SMALL_CHUNKS, die_before_sending);
    run_every_failure(SMALL_CHUNKS, leave_before_receiving);
}

static void never_send(struct rank *rank)
{
    CHECK_OK(shmccl_comm_set_timeout(rank->comm, 0.5));
    ranks_barrier();
    if (rank->index == 1)
        CHECK_ERROR(attempt(rank, (struct test_message){RECV, 0, .count = 10}), SHMCCL_ERR_TIMEOUT,
                    "recv (10 x int8, from rank 0): rank 0 (pid");
    ranks_barrier();
}

CASE(messages, time_out_and_name_the_peer)
{
    run_every_failure("", never_send);
}

static void abort_a_wait(struct rank *rank)
{
    ranks_barrier();
    if (rank->index == 1) {
        clock_sleep(0.1);
        shmccl_comm_abort(rank->comm);
    }
    CHECK_ERROR(attempt(rank, (struct test_message){SEND, !rank->index, .count = LARGE}), SHMCCL_ERR_ABORTED,
                "rank 1 (pid");
}

CASE(messages, end_on_an_abort)
{
    run_every_failure(SMALL_CHUNKS, abort_a_wait);
}

static void send_and_leave(struct rank *rank)
{
    if (rank->index == 1)
        clock_sleep(0.2);
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = LARGE});
    if (rank->index == 1)
        clock_sleep(0.2);
    check_message(rank, (struct test_message){rank->index ? RECV : SEND, !rank->index, .count = 100});
}

CASE(messages, reach_a_slow_receiver_after_the_sender_has_left)
{
    run_every_failure(SMALL_CHUNKS, send_and_leave);
}
