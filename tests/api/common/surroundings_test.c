/* The caller's process may have closed streams, a full stderr, a strict umask or small stacks. */
#include "api/common/cases.h"
#include "support/injected_fault.h"
#include "support/shell.h"
#include "support/test_message.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTES 4096
#define NOBODY 65534

static void use_a_subgroup(struct rank *rank)
{
    struct rank member = *rank;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &member.comm));
    CHECK_OK(try_attach(rank, member.comm));
    CHECK_OK(try_sum(rank, member.comm, BYTES));
    if (rank->size == 2)
        check_message(&member, (struct test_message){rank->index ? SEND : RECV, !rank->index, .count = 100});
    shmccl_comm_destroy(member.comm);
}

static void print_to_closed_streams(struct rank *rank)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        close(stream);
    CHECK_OK(try_join(rank));
    use_a_subgroup(rank);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        CHECK(fcntl(stream, F_GETFD) < 0, "the library has taken descriptor %d", stream);
    CHECK_OK(try_sum(rank, rank->comm, BYTES));
}

CASE(surroundings, closed_standard_streams_stay_closed)
{
    for (int size = 1; size <= 2; size++)
        run_plan("auto", "auto", (struct team){size, .without_comm = true}, print_to_closed_streams, NULL);
}

/* Returns the pipe's other end. */
static int fill_stderr(void)
{
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0, "cannot make a pipe");
    while (write(ends[1], "x", 1) > 0)
        continue;
    fcntl(ends[1], F_SETFL, 0);
    dup2(ends[1], STDERR_FILENO);
    return ends[0];
}

/* LeakSanitizer writes to stderr at the exit. */
static void empty_stderr(int reader)
{
    char bytes[BYTES];
    while (read(reader, bytes, sizeof bytes) > 0)
        continue;
}

/* The warning is due after a second, and the timeout after two. */
static void time_out_after_a_warning(struct rank *rank)
{
    if (rank->index == 0) {
        int reader = fill_stderr();
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, 2));
        CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_TIMEOUT, "rank 1");
        empty_stderr(reader);
    }
    ranks_barrier();
}

CASE(surroundings, a_full_stderr_hides_no_timeout)
{
    run_plan("auto", "auto", (struct team){.size = 2}, time_out_after_a_warning, NULL);
}

/* The first failure's line blocks the writer. The second communicator needs the same monitor. */
static void lose_a_peer_twice(struct rank *rank)
{
    shmccl_comm *subgroup;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &subgroup));
    int reader = fill_stderr();
    ranks_barrier();
    if (rank->index == 1)
        raise(SIGKILL);
    CHECK_ERROR(try_sum(rank, rank->comm, BYTES), SHMCCL_ERR_PEER_LOST, "rank 1");
    CHECK_ERROR(shmccl_barrier(subgroup), SHMCCL_ERR_PEER_LOST, "rank 1");
    shmccl_comm_destroy(subgroup);
    empty_stderr(reader);
}

CASE(surroundings, a_full_stderr_hides_no_death)
{
    survive_plan("auto", "auto", (struct team){.size = 2}, rank_bit(1), lose_a_peer_twice, NULL);
}

#if !ON_GPU

static void *work_and_fail(void *argument)
{
    struct rank *rank = argument;
    static float values[64 * KIB];
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, NULL, &rank->comm));
    shmccl_comm *subgroup;
    CHECK_OK(shmccl_comm_split(rank->comm, 0, 0, NULL, &subgroup));
    for (size_t count = 1; count <= LENGTH_OF(values); count *= 16)
        CHECK_OK(
            shmccl_all_reduce(values, values, count / 2, SHMCCL_FLOAT16, SHMCCL_AVG, subgroup, SHMCCL_HOST));
    shmccl_comm_destroy(subgroup);
    int peer;
    CHECK_OK(rank->index ? shmccl_send(values, 1, SHMCCL_INT32, 0, rank->comm, SHMCCL_HOST)
                         : shmccl_recv_any(values, 1, SHMCCL_INT32, 0, rank->comm, &peer));
    CHECK_ERROR(
        shmccl_all_reduce(values, values, 1 + rank->index, SHMCCL_INT32, SHMCCL_SUM, rank->comm, SHMCCL_HOST),
        SHMCCL_ERR_MISMATCH, "disagree");
    return NULL;
}

/* The size is also the default for new threads, as after `ulimit -s`. */
static void work_on_a_small_stack(struct rank *rank)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 32 * KIB);
    pthread_setattr_default_np(&attributes);
    CHECK(pthread_create(&thread, &attributes, work_and_fail, rank) == 0, "cannot start a thread");
    pthread_join(thread, NULL);
}

Test(surroundings, a_stack_of_32_kib_is_enough)
{
    ranks_run((struct team){.size = 2, .without_comm = true}, work_on_a_small_stack, NULL);
}

/* Permissions do not hold for root. */
static void join_under_a_umask(struct rank *rank)
{
    umask(*(const mode_t *)rank->argument);
    CHECK(geteuid() != 0 || setuid(NOBODY) == 0, "cannot become nobody");
    CHECK_OK(try_join(rank));
    use_a_subgroup(rank);
}

Test(surroundings, ranks_meet_under_any_umask)
{
    static const mode_t masks[] = {0277, 0777, 0};
    for (size_t index = 0; index < LENGTH_OF(masks); index++)
        ranks_run((struct team){.size = 3, .without_comm = true}, join_under_a_umask, &masks[index]);
}

static void unload_while_live(struct rank *rank)
{
    const char *path = FORMAT("%s/../lib/libshmccl.so.0", program_folder());
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(library, "%s", dlerror());
    __typeof__(shmccl_comm_init) *init;
    *(void **)&init = dlsym(library, "shmccl_comm_init");
    shmccl_comm *comm;
    CHECK(init(rank->job, 0, 1, NULL, &comm) == SHMCCL_OK, "init has failed");
    dlclose(library);
    CHECK(dlopen(path, RTLD_NOW | RTLD_NOLOAD), "the library was unloaded under its threads");
}

Test(surroundings, dlclose_leaves_the_library_loaded)
{
    ranks_run((struct team){.size = 1, .without_comm = true}, unload_while_live, NULL);
}

#endif
