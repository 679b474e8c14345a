#include "weak_memory.h"

#include "peer_writes.h"

#include <inttypes.h>

enum {
    LINE_BYTES = 64,
    FIRST_LINES = 64,
    MAX_LINES = 1 << 16, /* a cache or log that is full is published and emptied */
    MAX_STORES = 1 << 19,
    SCOPES = 2,          /* device and system */
    LATE_ONE_IN = 8,     /* relaxed stores */
    PAUSE_ONE_IN = 4,    /* strong stores that overtake others */
    DELAY_SLICES = 2,    /* the first may report progress; after the second the CPU is yielded */
    PREFETCH_RATIO = 16, /* lines refilled for each line that the block has itself filled */
};

/* A block's logical clock, which advances at every acquire and barrier. */
typedef uint64_t timestamp;

typedef struct {
    _Alignas(16) char data[LINE_BYTES];
    uint64_t address;
    uint64_t dirty, valid; /* a bit for each byte */
    timestamp filled;
} line;

typedef struct {
    timestamp time;
    uint16_t line, thread;
    uint8_t offset, bytes, scope;
    bool is_late;
} buffered_store;

/* The stores and acquires that happen before a warp's next instruction, or before a barrier's release. */
typedef struct {
    timestamp stores[MAX_WARPS]; /* those that each warp made before this moment */
    timestamp acquired[SCOPES];
} vector_clock;

typedef struct {
    vector_clock common;
    timestamp latest_acquire[SCOPES]; /* of any lane */
    timestamp acquired[SCOPES][WARP_SIZE];
    timestamp lane_stores[WARP_SIZE][WARP_SIZE]; /* [a][b]: lane a follows what lane b stored before this */
} warp_clocks;

struct ptx_weak {
    timestamp now, latest_acquire, latest_prefetch;
    uint64_t fills_since_prefetch;
    uint32_t late_slices; /* until the late stores arrive */
    bool has_signalled;   /* has made a strong store */

    line *lines;
    uint32_t *index; /* twice the capacity; a line's number plus one, or 0 */
    uint32_t line_count, line_capacity;
    buffered_store *stores;
    uint32_t store_count, store_capacity;

    vector_clock barriers[BARRIER_COUNT];
    warp_clocks warps[];
};

/* The state is allocated at a block's first access. Acquires and barriers before that need no record, since
 * no line was cached or dirty. */
static ptx_weak *state_of(ptx_warp *warp)
{
    if (!warp->block->weak)
        warp->block->weak = g_malloc0(sizeof(ptx_weak) + warp->grid->warp_count * sizeof(warp_clocks));
    return warp->block->weak;
}

void ptx_weak_free(ptx_weak *weak)
{
    if (!weak)
        return;
    g_free(weak->stores);
    g_free(weak->index);
    g_free(weak->lines);
    g_free(weak);
}

static uint64_t byte_mask(uint64_t address, uint64_t bytes)
{
    return UINT64_MAX >> (LINE_BYTES - bytes) << address % LINE_BYTES;
}

static ptx_scope scope_needed(const ptx_range *range)
{
    return range->flags & (PTX_MEMORY_HOST | PTX_MEMORY_PEER) ? SCOPE_SYSTEM : SCOPE_DEVICE;
}

/* ---- Publishing ---- */

static inline void publish(ptx_block *block, line *cached, unsigned offset, unsigned bytes, uint32_t thread)
{
    uint64_t mask = byte_mask(offset, bytes);
    uint64_t dirty = cached->dirty & mask;
    if (dirty == 0)
        return;
    ptx_warp *warp = &block->warps[thread / WARP_SIZE];
    uint64_t address = cached->address + offset;
    const ptx_range *range = ptx_find_range(warp->grid, address);
    if (!range || address + bytes > range->base + range->size)
        ptx_raise(warp, warp->grid->code, thread % WARP_SIZE, PTX_FAULT_ILLEGAL_ADDRESS,
                  "the memory at 0x%" PRIx64 " went away before a store to it arrived", address);

    char *place = (char *)range->backing + (address - range->base);
    const char *data = cached->data + offset;
    if (ptx_peer_writes_are_delayed(warp->grid, range)) {
        ptx_peer_writes_add(warp->grid, address, data, bytes, (uint16_t)(dirty >> offset));
    } else if (dirty == mask && bytes == 16) {
        memcpy(place, data, 16); /* a vector, which may tear */
    } else if (dirty == mask) {
        ptx_store_word(place, bytes, ptx_load_word(data, bytes));
    } else {
        for (unsigned at = 0; at < bytes; at++)
            if (dirty >> (offset + at) & 1)
                place[at] = data[at];
    }
    cached->dirty &= ~mask;
    warp->grid->epoch++;
}

/* Which of the buffered stores to publish. */
typedef struct {
    bool all, late;
    ptx_scope scope;
    const timestamp *before_by_warp;
    uint32_t warp;
    timestamp before_by_lane[WARP_SIZE]; /* in that warp */
} selection;

static bool is_selected(const selection *chosen, const buffered_store *store)
{
    if (!chosen->before_by_warp)
        return chosen->all || (chosen->late && store->is_late);
    uint32_t warp = store->thread / WARP_SIZE;
    return store->scope <= chosen->scope &&
           (store->time < chosen->before_by_warp[warp] ||
            (warp == chosen->warp && store->time < chosen->before_by_lane[store->thread % WARP_SIZE]));
}

static void publish_stores(ptx_block *block, const selection *chosen)
{
    ptx_weak *weak = block->weak;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < weak->store_count; i++) {
        const buffered_store *store = &weak->stores[i];
        if (is_selected(chosen, store))
            publish(block, &weak->lines[store->line], store->offset, store->bytes, store->thread);
        else
            weak->stores[kept++] = *store;
    }
    weak->store_count = kept;
}

/* ---- Lines ---- */

static uint32_t *index_entry(const ptx_weak *weak, uint64_t address)
{
    /* Eight consecutive lines have adjacent entries, for locality in the CPU's cache. */
    uint64_t number = address / LINE_BYTES;
    uint64_t hash = (number / 8 * UINT64_C(0x9e3779b97f4a7c15) >> 40) * 8 + number % 8;
    for (;; hash += 9) {
        uint32_t *entry = &weak->index[hash & (2 * weak->line_capacity - 1)];
        if (*entry == 0 || weak->lines[*entry - 1].address == number * LINE_BYTES)
            return entry;
    }
}

/* Makes room for the lines and stores of one instruction. */
static void make_room(ptx_block *block)
{
    ptx_weak *weak = block->weak;
    if (weak->store_count + WARP_SIZE > MAX_STORES)
        publish_stores(block, &(selection){.all = true});
    if (weak->store_count + WARP_SIZE > weak->store_capacity) {
        weak->store_capacity = MAX(2 * weak->store_capacity, 2 * WARP_SIZE);
        weak->stores = g_renew(buffered_store, weak->stores, weak->store_capacity);
    }
    if (weak->line_count + WARP_SIZE <= weak->line_capacity)
        return;
    if (weak->line_capacity == MAX_LINES) {
        publish_stores(block, &(selection){.all = true});
        weak->line_count = 0;
    } else {
        weak->line_capacity = MAX(4 * weak->line_capacity, FIRST_LINES);
        weak->lines = g_renew(line, weak->lines, weak->line_capacity);
    }
    g_free(weak->index);
    weak->index = g_new0(uint32_t, 2 * (size_t)weak->line_capacity);
    for (uint32_t i = 0; i < weak->line_count; i++)
        *index_entry(weak, weak->lines[i].address) = i + 1;
}

/* Finds or adds the line of an address. `recent` is the previous lane's line, or NULL. It and its successor
 * are tried first, since lanes mostly use lines in the order in which they were added. */
static inline line *line_for(ptx_weak *weak, uint64_t address, line *recent)
{
    uint64_t start = address / LINE_BYTES * LINE_BYTES;
    if (recent && recent->address == start)
        return recent;
    if (recent && recent + 1 < weak->lines + weak->line_count && recent[1].address == start)
        return recent + 1;
    uint32_t *entry = index_entry(weak, address);
    if (*entry == 0) {
        line *fresh = &weak->lines[weak->line_count];
        fresh->address = start;
        fresh->dirty = fresh->valid = fresh->filled = 0;
        *entry = ++weak->line_count;
    }
    return &weak->lines[*entry - 1];
}

/* Fills the line from memory, except for its dirty bytes and those outside the range. */
static void fill(ptx_weak *weak, line *cached, const ptx_range *range)
{
    uint64_t start = MAX(cached->address, range->base);
    uint64_t end = MIN(cached->address + LINE_BYTES, range->base + range->size);
    const char *source = (const char *)range->backing + (start - range->base);
    cached->valid = byte_mask(start, end - start);
    cached->filled = weak->now;
    if (cached->dirty == 0 && end - start == LINE_BYTES) {
        memcpy(cached->data, source, LINE_BYTES);
        return;
    }
    for (uint64_t address = start; address < end; address++)
        if (!(cached->dirty >> address % LINE_BYTES & 1))
            cached->data[address % LINE_BYTES] = source[address - start];
}

/* ---- Accesses ---- */

static timestamp last_acquire(const warp_clocks *clocks, ptx_scope scope, uint32_t lane)
{
    return MAX(clocks->common.acquired[scope], clocks->acquired[scope][lane]);
}

void ptx_weak_load(ptx_warp *warp, const ptx_access *access, const ptx_request *request, uint32_t lanes,
                   char **places)
{
    ptx_weak *weak = state_of(warp);
    make_room(warp->block);
    const warp_clocks *clocks = &weak->warps[warp->index];
    ptx_scope scope = scope_needed(&request->region.range);
    uint64_t first_bytes = byte_mask(0, (uint64_t)access->bytes * access->count);
    line *cached = NULL;
    FOR_EACH_LANE (lane, lanes) {
        uint64_t address = request->addresses[lane];
        cached = line_for(weak, address, cached);
        timestamp acquired = access->non_coherent ? 0 : last_acquire(clocks, scope, lane);
        uint64_t usable = cached->dirty | (cached->filled >= acquired ? cached->valid : 0);
        if (first_bytes << address % LINE_BYTES & ~usable) {
            fill(weak, cached, &request->region.range);
            weak->fills_since_prefetch++;
        }
        places[lane] = cached->data + address % LINE_BYTES;
    }
}

static inline char *log_store(ptx_weak *weak, line *cached, uint64_t address, buffered_store store)
{
    store.time = weak->now;
    store.line = (uint16_t)(cached - weak->lines);
    store.offset = address % LINE_BYTES;
    weak->stores[weak->store_count++] = store;
    cached->dirty |= byte_mask(address, store.bytes);
    return cached->data + store.offset;
}

void ptx_weak_store(ptx_warp *warp, const ptx_access *access, const ptx_request *request, char **places)
{
    ptx_weak *weak = state_of(warp);
    make_room(warp->block);
    buffered_store store = {.bytes = access->bytes * access->count,
                            .scope = scope_needed(&request->region.range)};
    line *cached = NULL;
    FOR_EACH_LANE (lane, request->lanes) {
        cached = line_for(weak, request->addresses[lane], cached);
        store.thread = (uint16_t)(warp->index * WARP_SIZE + lane);
        places[lane] = log_store(weak, cached, request->addresses[lane], store);
    }
}

void ptx_weak_flush_and_invalidate(ptx_block *block, uint64_t address, unsigned bytes)
{
    ptx_weak *weak = block->weak;
    uint32_t entry = weak && weak->line_count > 0 ? *index_entry(weak, address) : 0;
    if (entry == 0)
        return;
    line *cached = &weak->lines[entry - 1];
    publish(block, cached, address % LINE_BYTES, bytes, 0);
    cached->valid &= ~byte_mask(address, bytes);
}

const char *ptx_weak_load_strong(ptx_warp *warp, const ptx_access *access, const ptx_range *range,
                                 uint64_t address, uint32_t lanes)
{
    ptx_weak *weak = state_of(warp);
    make_room(warp->block);
    line *cached = line_for(weak, address, NULL);
    bool is_outdated = cached->valid == 0;
    FOR_EACH_LANE (lane, lanes)
        is_outdated |= cached->filled < last_acquire(&weak->warps[warp->index], scope_needed(range), lane);
    if (is_outdated)
        fill(weak, cached, range);
    bool is_stale = !is_outdated && !(byte_mask(address, access->bytes) & ~cached->valid);
    ptx_weak_flush_and_invalidate(warp->block, address, access->bytes);
    return is_stale ? cached->data + address % LINE_BYTES : NULL;
}

void ptx_weak_prefetch(ptx_block *block)
{
    ptx_weak *weak = block->weak;
    if (!weak || weak->latest_prefetch >= weak->latest_acquire ||
        weak->fills_since_prefetch * PREFETCH_RATIO < weak->line_count)
        return;
    weak->latest_prefetch = weak->now;
    weak->fills_since_prefetch = 0;
    for (line *cached = weak->lines; cached < weak->lines + weak->line_count; cached++) {
        if (cached->valid == 0 || cached->filled >= weak->latest_acquire)
            continue;
        uint64_t address = cached->address + (unsigned)__builtin_ctzll(cached->valid);
        const ptx_range *range = ptx_find_range(block->warps->grid, address);
        if (range)
            fill(weak, cached, range);
    }
}

int ptx_weak_begin_strong_store(ptx_warp *warp, const ptx_access *access)
{
    ptx_weak *weak = state_of(warp);
    weak->has_signalled = true;
    if (weak->store_count > 0 && ptx_random(warp->grid) % PAUSE_ONE_IN == 0) {
        warp->block->paused_slices = DELAY_SLICES;
        warp->should_sleep = true;
    }
    if (access->releases || ptx_random(warp->grid) % LATE_ONE_IN != 0)
        return -1;
    return (int)(ptx_random(warp->grid) % access->count);
}

char *ptx_weak_store_late(ptx_warp *warp, uint32_t lane, const ptx_range *range, uint64_t address,
                          unsigned bytes)
{
    ptx_weak *weak = state_of(warp);
    make_room(warp->block);
    if (weak->late_slices == 0)
        weak->late_slices = DELAY_SLICES;
    buffered_store store = {.thread = (uint16_t)(warp->index * WARP_SIZE + lane),
                            .bytes = (uint8_t)bytes,
                            .scope = scope_needed(range),
                            .is_late = true};
    return log_store(weak, line_for(weak, address, NULL), address, store);
}

void ptx_weak_begin_slice(ptx_block *block)
{
    ptx_weak *weak = block->weak;
    if (weak && weak->late_slices > 0 && --weak->late_slices == 0)
        publish_stores(block, &(selection){.late = true});
}

bool ptx_weak_end_block(ptx_block *block)
{
    ptx_weak *weak = block->weak;
    if (!weak || weak->store_count == 0)
        return true;
    if (weak->has_signalled) {
        weak->has_signalled = false;
        block->paused_slices = DELAY_SLICES;
        return false;
    }
    publish_stores(block, &(selection){.all = true});
    return true;
}

/* ---- Ordering ---- */

static void join(timestamp *into, const timestamp *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        into[i] = MAX(into[i], from[i]);
}

static void join_clocks(vector_clock *into, const vector_clock *from)
{
    join(into->stores, from->stores, MAX_WARPS);
    join(into->acquired, from->acquired, SCOPES);
}

void ptx_weak_release(ptx_warp *warp, uint32_t lanes, ptx_scope scope)
{
    const ptx_weak *weak = warp->block->weak;
    if (!weak || weak->store_count == 0)
        return;
    const warp_clocks *clocks = &weak->warps[warp->index];
    selection chosen = {.scope = scope, .before_by_warp = clocks->common.stores, .warp = warp->index};
    FOR_EACH_LANE (lane, lanes) {
        join(chosen.before_by_lane, clocks->lane_stores[lane], WARP_SIZE);
        chosen.before_by_lane[lane] = UINT64_MAX;
    }
    publish_stores(warp->block, &chosen);
}

void ptx_weak_acquire(ptx_warp *warp, uint32_t lanes, ptx_scope scope)
{
    ptx_weak *weak = warp->block->weak;
    if (!weak)
        return;
    warp_clocks *clocks = &weak->warps[warp->index];
    weak->latest_acquire = ++weak->now;
    for (unsigned covered = 0; covered <= scope; covered++) {
        clocks->latest_acquire[covered] = weak->now;
        FOR_EACH_LANE (lane, lanes)
            clocks->acquired[covered][lane] = weak->now;
    }
}

/* A barrier's clock is never reset between its uses. That adds no false ordering as long as the same warps
 * use the barrier each time. */
void ptx_weak_reach_barrier(ptx_warp *warp, uint32_t barrier)
{
    ptx_weak *weak = warp->block->weak;
    if (!weak)
        return;
    vector_clock *gathered = &weak->barriers[barrier];
    join_clocks(gathered, &weak->warps[warp->index].common);
    join(gathered->acquired, weak->warps[warp->index].latest_acquire, SCOPES);
    gathered->stores[warp->index] = ++weak->now;
}

void ptx_weak_leave_barrier(ptx_warp *warp, uint32_t barrier)
{
    ptx_weak *weak = warp->block->weak;
    if (weak)
        join_clocks(&weak->warps[warp->index].common, &weak->barriers[barrier]);
}

void ptx_weak_synchronize_lanes(ptx_warp *warp, uint32_t lanes, uint32_t group)
{
    ptx_weak *weak = warp->block->weak;
    if (!weak)
        return;
    warp_clocks *clocks = &weak->warps[warp->index];
    timestamp stores[WARP_SIZE] = {0};
    timestamp acquired[SCOPES] = {0};
    weak->now++;
    FOR_EACH_LANE (lane, group) {
        join(stores, clocks->lane_stores[lane], WARP_SIZE);
        stores[lane] = weak->now;
        for (int scope = 0; scope < SCOPES; scope++)
            acquired[scope] = MAX(acquired[scope], clocks->acquired[scope][lane]);
    }
    FOR_EACH_LANE (lane, lanes) {
        memcpy(clocks->lane_stores[lane], stores, sizeof stores);
        for (int scope = 0; scope < SCOPES; scope++)
            clocks->acquired[scope][lane] = acquired[scope];
    }
}
