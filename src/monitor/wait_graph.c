#include "monitor/wait_graph.h"

#include "base/numbers.h"
#include "base/self.h"

struct waiter {
    struct wait_report sums[2]; /* by the tick's parity */
    uint64_t ticks[2];          /* at which each was summed */
};

static struct graph {
    uint64_t tick;
    struct waiter process;
    struct waiter ranks[SHMCCL_MAX_RANKS];
    struct wait_depths depths; /* of the process at the last tick */
} graph;

void wait_graph_reset(void)
{
    /* Sums of earlier ticks no longer count. */
    graph.tick += 2;
    graph.depths = (struct wait_depths){0};
}

/* NULL if there was no wait. */
static const struct wait_report *last_sum(const struct waiter *waiter)
{
    uint64_t tick = graph.tick - 1;
    return waiter->ticks[tick % 2] == tick ? &waiter->sums[tick % 2] : NULL;
}

/* A thread that is awake may yet make the call that a peer waits for. */
void wait_graph_begin_tick(void)
{
    graph.tick++;
    const struct wait_report *sum = last_sum(&graph.process);
    uint32_t most = graph.depths.deadlock + 1;
    graph.depths = sum ? sum->depths : (struct wait_depths){0};
    if (graph.depths.deadlock > 0)
        graph.depths.deadlock = self_is_asleep() ? (uint32_t)smaller(graph.depths.deadlock, most) : 0;
}

/* The sum describes the longest wait. One wait makes a circle, but a deadlock needs all of them. */
static void add(struct waiter *waiter, const struct wait_report *wait)
{
    struct wait_report *sum = &waiter->sums[graph.tick % 2];
    struct wait_depths depths = wait->depths;
    bool is_first = waiter->ticks[graph.tick % 2] != graph.tick;
    waiter->ticks[graph.tick % 2] = graph.tick;
    if (!is_first) {
        depths.circle = (uint32_t)larger(depths.circle, sum->depths.circle);
        depths.deadlock = (uint32_t)smaller(depths.deadlock, sum->depths.deadlock);
        if (sum->depths.seconds_left < depths.seconds_left)
            depths.seconds_left = sum->depths.seconds_left;
    }
    if (is_first || wait->seconds > sum->seconds)
        *sum = *wait;
    sum->depths = depths;
}

void wait_graph_add(int rank, const struct wait_report *wait)
{
    add(&graph.ranks[rank], wait);
    add(&graph.process, wait);
}

void wait_graph_post(int rank, struct wait_board *board)
{
    const struct wait_report *sum = last_sum(rank == WHOLE_PROCESS ? &graph.process : &graph.ranks[rank]);
    if (!sum) {
        wait_board_clear(board);
        return;
    }
    struct wait_report report = *sum;
    report.depths.deadlock = graph.depths.deadlock;
    report.depths.seconds_left = graph.depths.seconds_left;
    wait_board_post(board, &report);
}
