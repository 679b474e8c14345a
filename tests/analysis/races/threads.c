/*
 * Ranks as threads on one mapping, for ThreadSanitizer: any report is a race in the protocol. This is a plain
 * program, since the sanitizer does not follow Criterion's workers and forks.
 */
#include "base/clock.h"
#include "base/numbers.h"
#include "support/random.h"

#include <shmccl/shmccl.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_SIZE 3
#define CALLS 150
#define MOST_COUNT 3000

#define EXPECT(condition) ((condition) ? (void)0 : fail(#condition))

struct member {
    int rank;
    int size;
    uint64_t seed;
    const shmccl_config *config;
    void (*ending)(struct member *member);
    shmccl_comm *comm;
    int send[MOST_SIZE * MOST_COUNT];
    int recv[MOST_SIZE * MOST_COUNT];
};

static _Noreturn void fail(const char *condition)
{
    fprintf(stderr, "not true: %s; last error: %s\n", condition, shmccl_last_error());
    _exit(EXIT_FAILURE);
}

static shmccl_status sum(struct member *member, shmccl_comm *comm, size_t count)
{
    return shmccl_all_reduce(member->send, member->recv, count, SHMCCL_INT32, SHMCCL_SUM, comm, SHMCCL_HOST);
}

/* Each rank sends its own number, so the last element received shows whether data moved. */
static void make_call(struct member *member, shmccl_comm *comm, struct random *random)
{
    int size = shmccl_comm_size(comm);
    int rank = shmccl_comm_rank(comm);
    int root = (int)random_below(random, size);
    size_t count = 1 + random_below(random, random_one_in(random, 2) ? 16 : MOST_COUNT);
    int *send = member->send;
    int *recv = member->recv;
    for (size_t index = 0; index < count * size; index++) {
        send[index] = rank;
        recv[index] = -1;
    }
    int total = size * (size - 1) / 2;
    switch (random_below(random, 9)) {
    case 0:
        EXPECT(!sum(member, comm, count) && recv[count - 1] == total);
        break;
    case 1:
        EXPECT(!shmccl_broadcast(send, recv, count, SHMCCL_INT32, root, comm, SHMCCL_HOST));
        EXPECT(recv[count - 1] == root);
        break;
    case 2:
        EXPECT(!shmccl_reduce(send, recv, count, SHMCCL_INT32, SHMCCL_SUM, root, comm, SHMCCL_HOST));
        EXPECT(recv[count - 1] == (rank == root ? total : -1));
        break;
    case 3:
        EXPECT(!shmccl_all_gather(send, recv, count, SHMCCL_INT32, comm, SHMCCL_HOST));
        EXPECT(recv[count * size - 1] == size - 1);
        break;
    case 4:
        EXPECT(!shmccl_all_to_all(send, recv, count, SHMCCL_INT32, comm, SHMCCL_HOST));
        EXPECT(recv[count * size - 1] == size - 1);
        break;
    case 5:
        EXPECT(!shmccl_group_start());
        EXPECT(!shmccl_send(send, count, SHMCCL_INT32, (rank + root) % size, comm, SHMCCL_HOST));
        EXPECT(!shmccl_recv(recv, count, SHMCCL_INT32, (rank + size - root) % size, comm, SHMCCL_HOST));
        EXPECT(!shmccl_group_end() && recv[count - 1] == (rank + size - root) % size);
        break;
    case 6:
        EXPECT(!shmccl_reduce_scatter(send, recv, count, SHMCCL_INT32, SHMCCL_SUM, comm, SHMCCL_HOST));
        EXPECT(recv[count - 1] == total);
        break;
    case 7:
        EXPECT(!shmccl_all_reduce(send, send, count, SHMCCL_INT32, SHMCCL_SUM, comm, SHMCCL_HOST));
        EXPECT(send[count - 1] == total);
        break;
    default:
        EXPECT(!shmccl_barrier_named(comm, root ? "here" : ""));
    }
}

static void end_well(struct member *member)
{
    EXPECT(!shmccl_comm_status(member->comm));
}

static void end_in_a_mismatch(struct member *member)
{
    EXPECT(sum(member, member->comm, member->rank ? MOST_COUNT : 1) == SHMCCL_ERR_MISMATCH);
}

static void end_with_a_rank_gone(struct member *member)
{
    EXPECT(member->rank == 0 || sum(member, member->comm, MOST_COUNT) == SHMCCL_ERR_PEER_LOST);
}

static void *abort_soon(void *comm)
{
    clock_sleep(0.01);
    shmccl_comm_abort(comm);
    return NULL;
}

static void end_in_aborts(struct member *member)
{
    pthread_t threads[2];
    for (size_t index = 0; index < LENGTH_OF(threads); index++)
        EXPECT(!pthread_create(&threads[index], NULL, abort_soon, member->comm));
    shmccl_status status;
    while ((status = sum(member, member->comm, MOST_COUNT)) == SHMCCL_OK)
        continue;
    EXPECT(status == SHMCCL_ERR_ABORTED);
    for (size_t index = 0; index < LENGTH_OF(threads); index++)
        pthread_join(threads[index], NULL);
}

static pthread_barrier_t calls_are_over;

static void *run_member(void *argument)
{
    struct member *member = argument;
    struct random shared = {member->seed};
    struct random own = {member->seed * MOST_SIZE + member->rank};
    char job[64];
    shmccl_comm *subgroup;
    snprintf(job, sizeof job, "races-%d", getpid());
    EXPECT(!shmccl_comm_init(job, member->rank, member->size, member->config, &member->comm));
    EXPECT(!shmccl_comm_split(member->comm, member->rank / 2, 0, NULL, &subgroup));
    for (int call = 0; call < CALLS; call++) {
        /* Long enough for the others to sleep, and for their monitors to inspect the call. */
        if (random_one_in(&own, CALLS))
            clock_sleep(0.03);
        struct random draws = {random_bits(&shared)};
        make_call(member, random_one_in(&shared, 5) ? subgroup : member->comm, &draws);
    }
    shmccl_comm_destroy(subgroup);
    pthread_barrier_wait(&calls_are_over);
    member->ending(member);
    shmccl_comm_destroy(member->comm);
    return NULL;
}

static void run_job(int size, uint64_t seed, const shmccl_config *config)
{
    static void (*const endings[])(struct member *) = {end_well, end_in_a_mismatch, end_with_a_rank_gone,
                                                       end_in_aborts};
    static struct member members[MOST_SIZE];
    pthread_t threads[MOST_SIZE];
    EXPECT(!pthread_barrier_init(&calls_are_over, NULL, size));
    for (int rank = 0; rank < size; rank++) {
        members[rank] =
            (struct member){rank, size, seed, config, .ending = endings[seed % LENGTH_OF(endings)]};
        EXPECT(!pthread_create(&threads[rank], NULL, run_member, &members[rank]));
    }
    for (int rank = 0; rank < size; rank++)
        pthread_join(threads[rank], NULL);
    pthread_barrier_destroy(&calls_are_over);
}

/*
 * Both sizes matter: two ranks reply into the slots that they have just read, and more write only their own.
 */
int main(void)
{
    static const char *const algorithms[] = {"auto", "ring", "direct", "oneshot"};
    static const char *const chunk_sizes[] = {"auto", "512", "128"};
    shmccl_config *config;
    EXPECT(!shmccl_config_create(&config));
    for (uint64_t seed = 0; seed < LENGTH_OF(algorithms) * LENGTH_OF(chunk_sizes); seed++) {
        EXPECT(!shmccl_config_set(config, "algo", algorithms[seed / LENGTH_OF(chunk_sizes)]));
        EXPECT(!shmccl_config_set(config, "piece", chunk_sizes[seed % LENGTH_OF(chunk_sizes)]));
        EXPECT(!shmccl_config_set(config, "report", seed % 5 == 0 ? "json" : "off"));
        for (int size = 2; size <= MOST_SIZE; size++)
            run_job(size, seed, config);
    }
    shmccl_config_destroy(config);
    return EXIT_SUCCESS;
}
