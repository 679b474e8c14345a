#include "base/self.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"

#include <errno.h>
#include <signal.h>
#include <sys/random.h>
#include <unistd.h>

uint64_t self_token_now;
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

void self_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

shmccl_status self_start_thread(const char *name, void *(*run)(void *), void *argument, pthread_t *thread)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        errno = failure;
        return error_system("cannot start the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return SHMCCL_OK;
}
