/* Loads and stores. A plain access first finds where each lane's bytes are, in memory or in the block's
 * cache, and then moves them in a loop specialised for its element size. A strong access (volatile, relaxed,
 * acquire or release) goes to memory element by element. */
#include "peer_writes.h"
#include "races.h"
#include "weak_memory.h"

#define SPECIALISED static inline __attribute__((always_inline))
#ifdef __clang__
#define INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

static uint64_t extend(uint64_t value, const ptx_access *access)
{
    int spare_bits = 64 - 8 * access->bytes;
    return access->is_signed ? (uint64_t)((int64_t)(value << spare_bits) >> spare_bits) : value;
}

/* Where the bytes of a request's lanes are: contiguous from `run` on, or, if that is NULL, each lane's at
 * its own address. */
typedef struct {
    char *run;
    char *places[WARP_SIZE];
} location;

SPECIALISED void move_cell(char *row, size_t lane, char *memory, size_t bytes, bool writes)
{
    uint64_t *wide = (uint64_t *)row + lane;
    uint32_t *narrow = (uint32_t *)row + lane;
    if (writes && bytes == 8)
        *(uint64_t *)memory = *wide;
    else if (writes && bytes == 4)
        *(uint32_t *)memory = *narrow;
    else if (writes && bytes == 2)
        *(uint16_t *)memory = (uint16_t)*narrow;
    else if (writes)
        *(uint8_t *)memory = (uint8_t)*narrow;
    else if (bytes == 8)
        *wide = *(uint64_t *)memory;
    else
        *narrow = bytes == 4 ? *(uint32_t *)memory : bytes == 2 ? *(uint16_t *)memory : *(uint8_t *)memory;
}

SPECIALISED void move_shaped(ptx_warp *warp, const ptx_operand *elements, uint32_t lanes,
                             const location *where, size_t bytes, int count, bool writes)
{
    char *rows[MAX_VECTOR];
    for (int i = 0; i < count; i++)
        rows[i] = ptx_row(warp, elements[i]);
    char *run = where->run;
    if (run) {
        INDEPENDENT_ITERATIONS
        for (size_t lane = 0; lane < WARP_SIZE; lane++)
            for (int i = 0; i < count; i++)
                move_cell(rows[i], lane, run + (lane * count + i) * bytes, bytes, writes);
        return;
    }
    FOR_EACH_LANE (lane, lanes) {
        char *place = where->places[lane];
        for (int i = 0; i < count; i++)
            move_cell(rows[i], lane, place + i * bytes, bytes, writes);
    }
}

SPECIALISED void move_sized(ptx_warp *warp, const ptx_operand *elements, uint32_t lanes,
                            const location *where, size_t bytes, int count, bool writes)
{
    if (count == 1)
        move_shaped(warp, elements, lanes, where, bytes, 1, writes);
    else if (count == 2)
        move_shaped(warp, elements, lanes, where, bytes, 2, writes);
    else
        move_shaped(warp, elements, lanes, where, bytes, 4, writes);
}

/* Copies between the rows of the elements and memory. Loaded values are zero-extended. */
SPECIALISED void move(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes,
                      const location *where, bool writes)
{
    const ptx_operand *elements = instruction->operands + writes;
    const ptx_access *access = &instruction->access;
    if (access->bytes == 4)
        move_sized(warp, elements, lanes, where, 4, access->count, writes);
    else if (access->bytes == 8)
        move_sized(warp, elements, lanes, where, 8, access->count, writes);
    else if (access->bytes == 2)
        move_sized(warp, elements, lanes, where, 2, access->count, writes);
    else
        move_sized(warp, elements, lanes, where, 1, access->count, writes);
}

static void locate_in_memory(const ptx_request *request, uint32_t lanes, location *where)
{
    if (request->is_dense) {
        where->run = ptx_region_pointer(&request->region, request->addresses[0], 0);
        return;
    }
    ptx_region region = request->region;
    FOR_EACH_LANE (lane, lanes)
        where->places[lane] = ptx_region_pointer(&region, request->addresses[lane], lane);
}

static uint64_t bytes_moved(const ptx_access *access, uint32_t lanes)
{
    return (uint64_t)access->bytes * access->count * (unsigned)__builtin_popcount(lanes);
}

static void load_plain(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request)
{
    const ptx_access *access = &instruction->access;
    uint32_t leader = ptx_first_lane(request->lanes);
    uint32_t readers = request->is_uniform ? 1U << leader : request->lanes;
    location where;
    where.run = NULL;
    if (ptx_weak_applies(warp->grid, &request->region.range))
        ptx_weak_load(warp, access, request, readers, where.places);
    else
        locate_in_memory(request, readers, &where);
    if (request->region.space == SPACE_SHARED && !warp->grid->launch.strong_memory)
        ptx_races_check(warp, instruction, request, false);
    ptx_bytes *traffic = ptx_traffic_of(warp->grid, &request->region.range);
    if (traffic)
        traffic->read += bytes_moved(access, readers);

    if (request->is_uniform) {
        for (int i = 0; i < access->count; i++)
            ptx_broadcast(
                warp, instruction->operands[i], request->lanes, access->bytes == 8,
                extend(ptx_load_word(where.places[leader] + i * access->bytes, access->bytes), access));
        return;
    }
    move(warp, instruction, readers, &where, false);
    for (int i = 0; i < access->count && access->is_signed && access->bytes < 4; i++) {
        const uint32_t *loaded = ptx_row(warp, instruction->operands[i]);
        WRITE_ROW(uint32_t, warp, instruction->operands[i], readers, (uint32_t)extend(loaded[lane], access));
    }
}

static uint64_t load_element(ptx_warp *warp, const ptx_access *access, const ptx_request *request,
                             uint64_t address, uint32_t lane)
{
    const ptx_region *region = &request->region;
    const char *stale = NULL;
    if (ptx_weak_applies(warp->grid, &region->range))
        stale = ptx_weak_load_strong(warp, access, &region->range, address,
                                     request->is_uniform ? request->lanes : 1U << lane);
    uint64_t value =
        region->range.flags & PTX_MEMORY_READS_ONES
            ? UINT64_MAX >> (64 - 8 * access->bytes)
            : ptx_load_word(stale ? stale : ptx_region_pointer(region, address, lane), access->bytes);
    ptx_poll poll =
        access->strong && region->space != SPACE_LOCAL ? ptx_polls_record(warp, address, value) : POLL_FRESH;
    ptx_bytes *traffic = ptx_traffic_of(warp->grid, &region->range);
    if (traffic && poll != POLL_SAME_REQUEST)
        *(poll == POLL_FRESH ? &traffic->read : &traffic->polled) += access->bytes;
    return extend(value, access);
}

/* The elements of a vector are separate accesses in no set order: here, the last comes first. */
static void load_elements(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request)
{
    const ptx_access *access = &instruction->access;
    if (!(access->acquires && access->scope == SCOPE_SYSTEM) &&
        ptx_weak_applies(warp->grid, &request->region.range))
        ptx_weak_prefetch(warp->block);
    ptx_polls_begin(warp);
    for (int i = access->count - 1; i >= 0; i--) {
        FOR_EACH_LANE (lane, request->lanes) {
            uint64_t address = request->addresses[lane] + i * access->bytes;
            uint64_t value = load_element(warp, access, request, address, lane);
            if (request->is_uniform) {
                ptx_broadcast(warp, instruction->operands[i], request->lanes, access->bytes == 8, value);
                break;
            }
            ptx_set_cell(warp, instruction->operands[i], lane, access->bytes == 8, value);
        }
    }
}

/* The fast path for a parameter that is loaded by name, which needs no request. Returns false for
 * any other load. */
static bool load_fixed_parameter(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    const ptx_access *access = &instruction->access;
    uint64_t offset = instruction->immediate - ptx_window(SPACE_PARAMETER);
    uint32_t size = warp->grid->kernel->info.parameter_bytes;
    if (access->count != 1 || instruction->operands[1] != 0 || offset >= size ||
        offset + access->bytes > size || offset & (access->bytes - 1U))
        return false;
    ptx_broadcast(warp, instruction->operands[0], lanes, access->bytes == 8,
                  extend(ptx_load_word(warp->grid->parameters + offset, access->bytes), access));
    return true;
}

void ptx_execute_load(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    if (instruction->access.space == SPACE_PARAMETER && load_fixed_parameter(warp, instruction, lanes))
        return;
    ptx_request request;
    ptx_request_begin(&request, warp, instruction, instruction->operands[instruction->access.count], lanes);
    while (ptx_request_next(&request, warp, instruction, false)) {
        if (request.region.range.flags & PTX_MEMORY_PEER)
            ptx_peer_writes_flush_and_end(warp->grid);
        if (instruction->access.strong || (request.region.range.flags & MEMORY_FAULTY_LINK))
            load_elements(warp, instruction, &request);
        else
            load_plain(warp, instruction, &request);
    }
}

static void store_plain(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request)
{
    location where;
    where.run = NULL;
    if (ptx_weak_applies(warp->grid, &request->region.range))
        ptx_weak_store(warp, &instruction->access, request, where.places);
    else
        locate_in_memory(request, request->lanes, &where);
    if (request->region.space == SPACE_SHARED && !warp->grid->launch.strong_memory)
        ptx_races_check(warp, instruction, request, true);
    move(warp, instruction, request->lanes, &where, true);
    if (request->region.range.flags & PTX_MEMORY_CORRUPTS_PLAIN_WRITES)
        *(where.run ? where.run : where.places[ptx_first_lane(request->lanes)]) ^= 0x10;
    warp->grid->epoch += request->region.space == SPACE_GLOBAL;
}

static void store_elements(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request)
{
    const ptx_access *access = &instruction->access;
    const ptx_range *range = &request->region.range;
    bool is_weak = ptx_weak_applies(warp->grid, range);
    int late_element = is_weak ? ptx_weak_begin_strong_store(warp, access) : -1;
    uint64_t significant = UINT64_MAX >> (64 - 8 * access->bytes);
    for (int i = 0; i < access->count && !(range->flags & PTX_MEMORY_DROPS_WRITES); i++) {
        FOR_EACH_LANE (lane, request->lanes) {
            uint64_t address = request->addresses[lane] + i * access->bytes;
            uint64_t value =
                ptx_cell(warp, instruction->operands[1 + i], lane, access->bytes == 8) & significant;
            value ^= range->flags & PTX_MEMORY_CORRUPTS_WRITES ? 0x10 : 0;
            if (is_weak)
                ptx_weak_flush_and_invalidate(warp->block, address, access->bytes);
            char *place = ptx_region_pointer(&request->region, address, lane);
            /* A strong store of an unchanged value is no progress: a polling loop may repeat it. */
            warp->grid->epoch += !access->strong || ptx_load_word(place, access->bytes) != value;
            if (i == late_element)
                ptx_store_word(ptx_weak_store_late(warp, lane, range, address, access->bytes), access->bytes,
                               value);
            else if (is_weak && ptx_peer_writes_are_delayed(warp->grid, range))
                ptx_peer_writes_add(warp->grid, address, &value, access->bytes, UINT16_MAX);
            else
                ptx_store_word(place, access->bytes, value);
        }
    }
}

void ptx_execute_store(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    ptx_request request;
    ptx_request_begin(&request, warp, instruction, instruction->operands[0], lanes);
    while (ptx_request_next(&request, warp, instruction, true)) {
        if (instruction->access.strong || (request.region.range.flags & MEMORY_FAULTY_LINK))
            store_elements(warp, instruction, &request);
        else
            store_plain(warp, instruction, &request);
        ptx_bytes *traffic = ptx_traffic_of(warp->grid, &request.region.range);
        if (traffic)
            traffic->written += bytes_moved(&instruction->access, request.is_uniform ? 1 : request.lanes);
    }
}

void ptx_execute_fence(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    const ptx_access *access = &instruction->access;
    const ptx_launch *launch = &warp->grid->launch;
    FOR_EACH_LANE (lane, ptx_is_system_fence(instruction) ? lanes : 0) {
        warp->system_fences[lane]++;
        warp->grid->costs.system_fences = MAX(warp->grid->costs.system_fences, warp->system_fences[lane]);
    }
    if (access->releases && access->scope == SCOPE_SYSTEM && launch->on_system_release)
        launch->on_system_release(launch->context);
    if (access->releases && access->scope == SCOPE_SYSTEM)
        ptx_peer_writes_count_release(warp->grid);
    if (access->releases)
        ptx_weak_release(warp, lanes, access->scope);
    if (access->releases && access->acquires)
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (access->acquires)
        ptx_weak_acquire(warp, lanes, access->scope);
}
