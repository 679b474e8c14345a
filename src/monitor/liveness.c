#include "monitor/liveness.h"

#include "base/self.h"

#include <semaphore.h>
#include <stdlib.h>
#include <sys/queue.h>

#define MOST_MUTEXES 1024

struct liveness_holder {
    LIST_ENTRY(liveness_holder) link;
    pthread_t thread;
    sem_t asked;
    sem_t answered;
    void (*action)(struct rank_state *);
    struct rank_state *subject;
    int mutex_count; /* with the action that is asked for; the thread ends at 0 */
};

static struct holders {
    pthread_mutex_t lock; /* held while a holder is asked */
    LIST_HEAD(, liveness_holder) list;
} holders;

static void reset(void)
{
    holders = (struct holders){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *hold(void *argument)
{
    struct liveness_holder *holder = argument;
    self_count_asleep(1);
    for (bool is_needed = true; is_needed; sem_post(&holder->answered)) {
        await(&holder->asked);
        holder->action(holder->subject);
        is_needed = holder->mutex_count > 0;
    }
    self_count_asleep(-1);
    return NULL;
}

static void ask(struct liveness_holder *holder, void (*action)(struct rank_state *),
                struct rank_state *subject, int change)
{
    holder->action = action;
    holder->subject = subject;
    holder->mutex_count += change;
    sem_post(&holder->asked);
    await(&holder->answered);
}

static shmccl_status find_or_start(struct liveness_holder **found)
{
    struct liveness_holder *holder = LIST_FIRST(&holders.list);
    while (holder && holder->mutex_count == MOST_MUTEXES)
        holder = LIST_NEXT(holder, link);
    if (!holder) {
        holder = calloc(1, sizeof *holder);
        if (!holder)
            return error_system("cannot allocate the holder of a rank's mutex");
        sem_init(&holder->asked, 0, 0);
        sem_init(&holder->answered, 0, 0);
        shmccl_status status = self_start_thread("shmccl-liveness", hold, holder, &holder->thread);
        if (status != SHMCCL_OK) {
            free(holder);
            return status;
        }
        LIST_INSERT_HEAD(&holders.list, holder, link);
    }
    *found = holder;
    return SHMCCL_OK;
}

shmccl_status liveness_acquire(struct rank_state *rank_state, struct liveness_holder **holder)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    pthread_mutex_lock(&holders.lock);
    shmccl_status status = find_or_start(holder);
    if (status == SHMCCL_OK)
        ask(*holder, rank_state_acquire, rank_state, 1);
    pthread_mutex_unlock(&holders.lock);
    return status;
}

void liveness_release(struct rank_state *rank_state, struct liveness_holder *holder)
{
    pthread_mutex_lock(&holders.lock);
    ask(holder, rank_state_release, rank_state, -1);
    if (holder->mutex_count == 0) {
        pthread_join(holder->thread, NULL);
        LIST_REMOVE(holder, link);
        free(holder);
    }
    pthread_mutex_unlock(&holders.lock);
}
