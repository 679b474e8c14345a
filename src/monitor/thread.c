#include "monitor/thread.h"

#include "base/log.h"
#include "base/self.h"

/* A waiting peer posts once a tick of its own monitor, which may run late. */
#define LINGERING_TICKS 25

TAILQ_HEAD(monitored_list, monitored);

/* The locks are taken in the order in which they stand here. */
static struct monitor {
    pthread_mutex_t life_lock; /* for starting and joining the thread */
    pthread_t thread;
    atomic_bool should_stop;
    struct bell bell;

    pthread_mutex_t lock; /* held during a tick; guards the teams and their watchers */
    struct monitored_list all;
    size_t count;
    uint64_t tick;

    pthread_mutex_t attended_lock;
    struct monitored_list attended;
} monitor;

static void reset(void)
{
    monitor = (struct monitor){.life_lock = PTHREAD_MUTEX_INITIALIZER,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .attended_lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&monitor.all);
    TAILQ_INIT(&monitor.attended);
    wait_graph_reset();
}

static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

/* ---- Attended teams ---- */

void monitor_queue(struct monitored *monitored)
{
    pthread_mutex_lock(&monitor.attended_lock);
    if (monitored->is_taken && !monitored->is_attended) {
        TAILQ_INSERT_TAIL(&monitor.attended, monitored, in_attended);
        monitored->is_attended = true;
    }
    pthread_mutex_unlock(&monitor.attended_lock);
}

void monitor_wake(struct monitored *monitored)
{
    monitor_queue(monitored);
    bell_ring(&monitor.bell);
}

/* The flag falls before the visit, so a call that still finds it set was published in time to be seen. */
static struct monitored *take_attended(void)
{
    pthread_mutex_lock(&monitor.attended_lock);
    struct monitored *first = TAILQ_FIRST(&monitor.attended);
    if (first && first->visited_at == monitor.tick)
        first = NULL;
    if (first) {
        TAILQ_REMOVE(&monitor.attended, first, in_attended);
        first->is_attended = false;
    }
    pthread_mutex_unlock(&monitor.attended_lock);
    return first;
}

/* ---- A tick ---- */

static bool run_watchers(struct monitored *monitored)
{
    bool is_busy = false;
    for (struct watcher *watcher = monitored->watchers; watcher; watcher = watcher->next) {
        if (!atomic_load(&monitored->control->failure))
            is_busy |= watcher->inspect(watcher->subject);
        else if (watcher->release)
            is_busy |= watcher->release(watcher->subject);
    }
    return is_busy;
}

static void visit(struct monitored *monitored)
{
    struct rank_state *rank_state = monitored->rank_state;
    monitored->visited_at = monitor.tick;
    atomic_store_explicit(&rank_state->skipped_ticks, (monitor.count - 1) / MONITOR_SWEEP,
                          memory_order_relaxed);
    atomic_fetch_add_explicit(&rank_state->heartbeat, 1, memory_order_relaxed);

    monitored->longest_wait = 0;
    bool is_busy = run_watchers(monitored);
    if (monitored->longest_wait == 0)
        wait_board_clear(&rank_state->status_record.wait_here);
    wait_graph_post(monitored->is_thread_rank ? monitored->first_rank : WHOLE_PROCESS,
                    &rank_state->status_record.wait_anywhere);

    uint32_t wait_posts = atomic_load_explicit(&monitored->control->wait_posts, memory_order_relaxed);
    if (wait_posts != monitored->wait_posts)
        monitored->lingering = LINGERING_TICKS;
    else if (monitored->lingering > 0)
        monitored->lingering--;
    monitored->wait_posts = wait_posts;
    if (is_busy || monitored->lingering > 0)
        monitor_queue(monitored);
}

static void tick(void)
{
    pthread_mutex_lock(&monitor.lock);
    monitor.tick++;
    wait_graph_begin_tick();
    for (struct monitored *monitored; (monitored = take_attended());)
        visit(monitored);
    for (size_t swept = 0; swept < smaller(monitor.count, MONITOR_SWEEP); swept++) {
        struct monitored *monitored = TAILQ_FIRST(&monitor.all);
        TAILQ_REMOVE(&monitor.all, monitored, in_all);
        TAILQ_INSERT_TAIL(&monitor.all, monitored, in_all);
        if (monitored->visited_at != monitor.tick)
            visit(monitored);
    }
    pthread_mutex_unlock(&monitor.lock);
}

static void *run(void *unused)
{
    (void)unused;
    log_allow_waiting(false);
    for (uint32_t rings; rings = atomic_load(&monitor.bell.rings), !atomic_load(&monitor.should_stop);) {
        tick();
        bell_sleep(&monitor.bell, rings, MONITOR_TICK_SECONDS);
    }
    return NULL;
}

/* ---- Teams and their watchers ---- */

static void set_taken(struct monitored *monitored, bool is_taken)
{
    pthread_mutex_lock(&monitor.lock);
    pthread_mutex_lock(&monitor.attended_lock);
    monitored->is_taken = is_taken;
    monitor.count += is_taken ? 1 : -1;
    if (is_taken)
        TAILQ_INSERT_HEAD(&monitor.all, monitored, in_all);
    else
        TAILQ_REMOVE(&monitor.all, monitored, in_all);
    if (monitored->is_attended)
        TAILQ_REMOVE(&monitor.attended, monitored, in_attended);
    monitored->is_attended = false;
    pthread_mutex_unlock(&monitor.attended_lock);
    pthread_mutex_unlock(&monitor.lock);
}

shmccl_status monitor_take(struct monitored *monitored, struct control_block *control, int rank)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    monitored->control = control;
    monitored->rank_state = &control->rank_states[rank];
    pthread_mutex_lock(&monitor.life_lock);
    monitor.should_stop = false;
    shmccl_status status =
        monitor.count > 0 ? SHMCCL_OK : self_start_thread("shmccl-monitor", run, NULL, &monitor.thread);
    if (status == SHMCCL_OK)
        set_taken(monitored, true);
    pthread_mutex_unlock(&monitor.life_lock);
    return status;
}

void monitor_drop(struct monitored *monitored)
{
    if (!monitored->is_taken)
        return;
    pthread_mutex_lock(&monitor.life_lock);
    set_taken(monitored, false);
    if (monitor.count == 0) {
        monitor.should_stop = true;
        bell_ring(&monitor.bell);
        pthread_join(monitor.thread, NULL);
    }
    pthread_mutex_unlock(&monitor.life_lock);
}

void monitor_add(struct monitored *monitored, struct watcher *watcher)
{
    pthread_mutex_lock(&monitor.lock);
    watcher->next = monitored->watchers;
    monitored->watchers = watcher;
    pthread_mutex_unlock(&monitor.lock);
    monitor_attend(monitored);
}

void monitor_remove(struct monitored *monitored, struct watcher *watcher)
{
    pthread_mutex_lock(&monitor.lock);
    struct watcher **link = &monitored->watchers;
    while (*link && *link != watcher)
        link = &(*link)->next;
    if (*link)
        *link = watcher->next;
    pthread_mutex_unlock(&monitor.lock);
}
