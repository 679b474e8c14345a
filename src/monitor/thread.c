#include "monitor/thread.h"

#include "base/self.h"

#include <unistd.h>

static void run_watchers(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
    for (struct watcher *watcher = monitor->watchers; watcher; watcher = watcher->next) {
        if (atomic_load(&monitor->control->failure))
            watcher->release(watcher->subject);
        else
            watcher->inspect(watcher->subject);
    }
    pthread_mutex_unlock(&monitor->lock);
}

static void *run(void *argument)
{
    struct monitor *monitor = argument;
    struct rank_state *rank_state = monitor->rank_state;
    rank_state_acquire(rank_state);
    sem_post(&monitor->registered);
    for (;;) {
        uint32_t rings = atomic_load(&rank_state->monitor_bell.rings);
        if (atomic_load(&monitor->should_stop))
            break;
        atomic_fetch_add_explicit(&rank_state->heartbeat, 1, memory_order_relaxed);
        run_watchers(monitor);
        bell_sleep(&rank_state->monitor_bell, rings, MONITOR_TICK_SECONDS);
    }
    rank_state_release(rank_state);
    return NULL;
}

shmccl_status monitor_start(struct monitor *monitor, struct control_block *control, int rank)
{
    *monitor = (struct monitor){
        .control = control, .rank_state = &control->rank_states[rank], .lock = PTHREAD_MUTEX_INITIALIZER};
    monitor->rank_state->pid = getpid();
    monitor->rank_state->process = self_token();
    sem_init(&monitor->registered, 0, 0);
    TRY(self_start_thread("shmccl-monitor", run, monitor, &monitor->thread));
    while (sem_wait(&monitor->registered) != 0)
        continue;
    monitor->is_running = true;
    return SHMCCL_OK;
}

void monitor_stop(struct monitor *monitor)
{
    atomic_store(&monitor->should_stop, true);
    bell_ring(&monitor->rank_state->monitor_bell);
    pthread_join(monitor->thread, NULL);
    sem_destroy(&monitor->registered);
    monitor->is_running = false;
}

void monitor_add(struct monitor *monitor, struct watcher *watcher)
{
    pthread_mutex_lock(&monitor->lock);
    watcher->next = monitor->watchers;
    monitor->watchers = watcher;
    pthread_mutex_unlock(&monitor->lock);
}

void monitor_remove(struct monitor *monitor, struct watcher *watcher)
{
    pthread_mutex_lock(&monitor->lock);
    struct watcher **link = &monitor->watchers;
    while (*link && *link != watcher)
        link = &(*link)->next;
    if (*link)
        *link = watcher->next;
    pthread_mutex_unlock(&monitor->lock);
}
