/*
 * Each thread has a clock that counts trips, and each cell of a register the time at which its value arrives.
 *
 * The count must be that of a run in which no wait is long. So a repeated poll gives its result at the time
 * of the first. A thread spins once it has gone from one repeat to the next with no new read between. Each
 * repeat after that sets its clock back, which takes a read of a stop word out of the chain.
 */
#include "trips.h"

#include "regions.h"

enum {
    ROW_BYTES = WARP_SIZE * sizeof(uint32_t), /* a wide register takes two rows, and uses the first's times */
    MOST_POLLS = 256,                         /* for a thread; the oldest is forgotten */
};

typedef struct {
    uint32_t now;      /* when the next instruction can start */
    uint32_t loaded;   /* when all loads so far have ended */
    uint32_t acquired; /* when all acquire loads so far have ended */
} trip_clock;

typedef struct {
    const ptx_instruction *instruction;
    uint64_t address;
    uint32_t arrival;
    uint32_t serial;          /* the thread's `reads` when it was first made */
    uint32_t reads, barriers; /* the thread's, when it was last made */
    bool is_repeated, spins;
    trip_clock clock; /* from before it began to spin */
} poll;

typedef struct {
    trip_clock clock;
    GArray *polls;  /* those not left behind, oldest first; NULL until there is one */
    uint32_t reads; /* polls that were no repeats */
    uint32_t barriers;
    /* Since the thread's last barrier or warp collective: */
    bool has_polled; /* so arrival order decides which lanes it runs with, and its clock is its own */
    bool has_worked; /* it left its polls behind */
    bool has_spun;   /* in a loop that holds that barrier */
} thread_state;

struct ptx_trips {
    uint32_t row_count, thread_count;
    uint32_t *arrivals; /* by thread and row */
    thread_state threads[];
};

void ptx_trips_begin_block(ptx_block *block, const ptx_grid *grid)
{
    uint32_t thread_count = grid->warp_count * WARP_SIZE;
    ptx_trips *trips = block->trips = g_malloc0(sizeof *trips + thread_count * sizeof *trips->threads);
    trips->thread_count = thread_count;
    trips->row_count = grid->kernel->program.register_bytes / ROW_BYTES;
    trips->arrivals = g_new0(uint32_t, (size_t)thread_count * trips->row_count + 1);
}

void ptx_trips_free(ptx_trips *trips)
{
    if (!trips)
        return;
    for (uint32_t i = 0; i < trips->thread_count; i++)
        if (trips->threads[i].polls)
            g_array_unref(trips->threads[i].polls);
    g_free(trips->arrivals);
    g_free(trips);
}

static thread_state *thread_of(const ptx_warp *warp, uint32_t lane)
{
    return &warp->block->trips->threads[warp->index * WARP_SIZE + lane];
}

static uint32_t *arrivals_of(const ptx_trips *trips, const thread_state *thread)
{
    return trips->arrivals + (thread - trips->threads) * trips->row_count;
}

static void advance(uint32_t *time, uint32_t at_least)
{
    *time = MAX(*time, at_least);
}

/* ---- Polls ---- */

static guint poll_count(const thread_state *thread)
{
    return thread->polls ? thread->polls->len : 0;
}

static poll *poll_at(const thread_state *thread, guint index)
{
    return &g_array_index(thread->polls, poll, index);
}

static void leave_polls_behind(thread_state *thread)
{
    if (thread->polls)
        g_array_set_size(thread->polls, 0);
    thread->has_worked = true;
}

/* Takes what the thread did later than `clock` out of its chain. */
static void set_back(const ptx_trips *trips, thread_state *thread, trip_clock clock)
{
    const uint32_t latest = MAX(clock.now, clock.loaded);
    uint32_t *arrivals = arrivals_of(trips, thread);
    for (uint32_t row = 0; thread->clock.loaded > latest && row < trips->row_count; row++)
        arrivals[row] = MIN(arrivals[row], latest);
    for (guint i = poll_count(thread); i-- > 0;)
        if (poll_at(thread, i)->arrival > latest)
            g_array_remove_index(thread->polls, i);
    thread->clock = clock;
}

/* Another instruction repeats a poll only if no later trip has begun. That serves a loop whose first turn the
 * compiler has peeled off, and a word that is loaded with others and then awaited alone. */
static poll *find_poll(const thread_state *thread, const ptx_instruction *instruction, uint64_t address)
{
    for (guint i = poll_count(thread); i-- > 0;) {
        poll *each = poll_at(thread, i);
        if (each->address == address &&
            (each->instruction == instruction || thread->clock.loaded <= each->arrival))
            return each;
    }
    return NULL;
}

static uint32_t repeat_poll(const ptx_trips *trips, thread_state *thread, poll *earlier,
                            const ptx_instruction *instruction)
{
    const poll before = *earlier;
    earlier->instruction = instruction;
    earlier->is_repeated = true;
    earlier->reads = thread->reads;
    earlier->barriers = thread->barriers;
    if (!before.spins) {
        earlier->spins = before.is_repeated && before.reads == thread->reads;
        earlier->clock = thread->clock;
        return before.arrival;
    }
    thread->has_spun |= before.barriers != thread->barriers;
    while (poll_at(thread, poll_count(thread) - 1)->serial > before.reads)
        g_array_set_size(thread->polls, poll_count(thread) - 1);
    set_back(trips, thread, before.clock);
    return before.arrival;
}

/* Returns when the result arrives. */
static uint32_t make_poll(const ptx_trips *trips, thread_state *thread, const ptx_instruction *instruction,
                          uint64_t address)
{
    poll *earlier = find_poll(thread, instruction, address);
    if (earlier)
        return repeat_poll(trips, thread, earlier, instruction);
    if (!thread->polls)
        thread->polls = g_array_new(FALSE, FALSE, sizeof(poll));
    if (poll_count(thread) == MOST_POLLS)
        g_array_remove_index(thread->polls, 0);
    thread->reads++;
    poll first = {.instruction = instruction,
                  .address = address,
                  .arrival = thread->clock.now + 1,
                  .serial = thread->reads,
                  .reads = thread->reads,
                  .barriers = thread->barriers};
    g_array_append_val(thread->polls, first);
    return first.arrival;
}

/* ---- Instructions ---- */

static bool is_across_link(ptx_grid *grid, uint64_t address)
{
    const ptx_range *range = address < FIRST_WINDOW ? ptx_find_range(grid, address) : NULL;
    return range && range->flags & (PTX_MEMORY_HOST | PTX_MEMORY_PEER);
}

/* Returns when the loaded value arrives, if that is later than now. */
static uint32_t access_memory(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lane)
{
    thread_state *thread = thread_of(warp, lane);
    const bool is_store = instruction->execute == ptx_execute_store;
    const ptx_operand base = instruction->operands[instruction->destination_count];
    const uint64_t address = ptx_cell(warp, base, lane, true) + instruction->immediate;
    const bool is_poll = instruction->access.strong && !is_store;
    thread->has_polled |= is_poll;
    if (!is_across_link(warp->grid, address))
        return 0;
    if (!is_poll)
        leave_polls_behind(thread);
    if (is_store)
        return 0;
    uint32_t arrival =
        is_poll ? make_poll(warp->block->trips, thread, instruction, address) : thread->clock.now + 1;
    advance(&thread->clock.loaded, arrival);
    if (instruction->access.acquires)
        advance(&thread->clock.acquired, arrival);
    return arrival;
}

static bool is_access(const ptx_instruction *instruction)
{
    return (instruction->execute == ptx_execute_load || instruction->execute == ptx_execute_store ||
            instruction->execute == ptx_execute_atomic) &&
           instruction->access.space != SPACE_PARAMETER;
}

static uint32_t sources_arrival(const uint32_t *arrivals, const ptx_instruction *instruction)
{
    uint32_t arrival = 0;
    for (int i = instruction->destination_count; i < MAX_OPERANDS; i++)
        if (instruction->operands[i] & BANK_REGISTERS)
            advance(&arrival, arrivals[instruction->operands[i] / ROW_BYTES]);
    return arrival;
}

static uint32_t earliest_start(const ptx_trips *trips, const thread_state *thread,
                               const ptx_instruction *instruction)
{
    uint32_t start = thread->clock.now;
    if (is_access(instruction))
        advance(&start, thread->clock.acquired);
    if (is_access(instruction) || !instruction->only_moves)
        advance(&start, sources_arrival(arrivals_of(trips, thread), instruction));
    if (ptx_is_fence(instruction) || instruction->flow == FLOW_END)
        advance(&start, thread->clock.loaded);
    return start;
}

/* The lanes that have not polled share one clock, also where their paths diverge. */
static void wait_for_start(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    uint32_t shared = 0;
    FOR_EACH_LANE (lane, lanes) {
        thread_state *thread = thread_of(warp, lane);
        uint32_t end =
            earliest_start(warp->block->trips, thread, instruction) + ptx_is_system_fence(instruction);
        if (!thread->has_polled && end > thread->clock.now)
            advance(&shared, end);
        thread->clock.now = end;
    }
    FOR_EACH_LANE (lane, shared ? warp->live_lanes : 0)
        if (!thread_of(warp, lane)->has_polled)
            advance(&thread_of(warp, lane)->clock.now, shared);
}

void ptx_trips_issue(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    wait_for_start(warp, instruction, lanes);
    FOR_EACH_LANE (lane, lanes) {
        thread_state *thread = thread_of(warp, lane);
        uint32_t *arrivals = arrivals_of(warp->block->trips, thread);
        uint32_t arrival = 0;
        if (is_access(instruction))
            arrival = access_memory(warp, instruction, lane);
        else if (instruction->only_moves)
            arrival = sources_arrival(arrivals, instruction);
        else if (ptx_is_system_fence(instruction))
            leave_polls_behind(thread);
        else if (instruction->flow == FLOW_END)
            advance(&warp->grid->costs.link_trips, thread->clock.now);
        for (int i = 0; i < instruction->destination_count; i++)
            if (instruction->operands[i] & BANK_REGISTERS)
                arrivals[instruction->operands[i] / ROW_BYTES] = arrival;
    }
}

/* ---- Barriers ---- */

typedef struct {
    uint32_t latest, latest_spinner;
    bool has_worked, has_spun;
} arrivals_at_barrier;

static void reach_barrier(const thread_state *thread, arrivals_at_barrier *all)
{
    uint32_t time = MAX(thread->clock.now, thread->clock.acquired);
    advance(&all->latest, time);
    if (thread->has_spun)
        advance(&all->latest_spinner, time);
    all->has_worked |= thread->has_worked;
    all->has_spun |= thread->has_spun;
}

/* Threads that spin around a barrier have taken over the others' chains in their first turn. What the others
 * have added since is due to the long wait. Another thread's work leaves behind only those polls that a
 * barrier has put before it. */
static void leave_barrier(const ptx_trips *trips, thread_state *thread, arrivals_at_barrier all)
{
    const uint32_t time = all.has_spun ? all.latest_spinner : all.latest;
    if (MAX(thread->clock.now, thread->clock.acquired) > time)
        set_back(trips, thread, (trip_clock){time, time, time});
    thread->clock.now = time;
    for (guint i = all.has_worked ? poll_count(thread) : 0; i-- > 0;)
        if (poll_at(thread, i)->barriers != thread->barriers)
            g_array_remove_index(thread->polls, i);
    thread->barriers++;
    thread->has_polled = thread->has_worked = thread->has_spun = false;
}

void ptx_trips_synchronize(ptx_warp *first, const uint32_t *lanes, uint32_t count)
{
    arrivals_at_barrier all = {0};
    for (uint32_t i = 0; i < count; i++)
        FOR_EACH_LANE (lane, lanes[i])
            reach_barrier(thread_of(&first[i], lane), &all);
    for (uint32_t i = 0; i < count; i++)
        FOR_EACH_LANE (lane, lanes[i])
            leave_barrier(first->block->trips, thread_of(&first[i], lane), all);
}
