#include "base/self.h"

#include "base/clock.h"
#include "base/default_state.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/process.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/random.h>
#include <unistd.h>

/* A small `ulimit -s`, or a program's own default for threads, does not apply to the library's. */
#define LEAST_STACK_BYTES MIB

uint64_t self_token_now;
static atomic_int threads_asleep;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void draw_token(void)
{
    uint64_t random;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random)
        random = (uint64_t)(clock_now() * 1e9);
    self_token_now = hash_word(random, (uint64_t)getpid());
}

static void start_child(void)
{
    draw_token();
    threads_asleep = 0;
    self_unlock();
}

static void set_up(void)
{
    draw_token();
    pthread_atfork(self_lock, self_unlock, start_child);
}

uint64_t self_token(void)
{
    pthread_once(&once, set_up);
    return self_token_now;
}

void self_lock(void)
{
    pthread_once(&once, set_up);
    pthread_mutex_lock(&lock);
}

bool self_try_lock(void)
{
    return pthread_mutex_trylock(&lock) == 0;
}

void self_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

struct creation {
    pthread_t *thread;
    const pthread_attr_t *attributes;
    void *(*run)(void *);
    void *argument;
    int failure;
};

static void create_thread(void *argument)
{
    struct creation *creation = argument;
    creation->failure =
        pthread_create(creation->thread, creation->attributes, creation->run, creation->argument);
}

int self_try_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread)
{
    pthread_attr_t attributes;
    size_t stack_bytes;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    pthread_attr_setstacksize(&attributes, larger(stack_bytes, LEAST_STACK_BYTES));
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    struct creation creation = {thread, &attributes, run, argument, 0};
    default_state_run(create_thread, &creation);
    int failure = creation.failure;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!failure)
        pthread_setname_np(*thread, name);
    return failure;
}

shmccl_status self_start_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread)
{
    int failure = self_try_thread(name, run, argument, thread);
    if (!failure)
        return SHMCCL_OK;
    errno = failure;
    return error_system("cannot start the thread %s", name);
}

void self_count_asleep(int change)
{
    threads_asleep += change;
}

void self_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    self_count_asleep(1);
    pthread_cond_wait(condition, mutex);
    self_count_asleep(-1);
}

bool self_is_asleep(void)
{
    return process_thread_count(PROCESS_SELF) == threads_asleep + 1;
}
