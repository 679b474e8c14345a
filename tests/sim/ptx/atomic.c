/* atom and red, as a compare-and-swap on the CPU. */
#include <inttypes.h>

#include "weak_memory.h"

static uint32_t add_halves(uint64_t a, uint64_t b)
{
    return ptx_float_to_half(ptx_half_to_float(a & 0xffff) + ptx_half_to_float(b & 0xffff));
}

/* In global memory, the f32 form flushes subnormals. */
static uint64_t add(ptx_type type, ptx_space space, uint64_t a, uint64_t b)
{
    switch (type) {
    case TYPE_F16:
        return add_halves(a, b);
    case TYPE_F16X2:
        return add_halves(a, b) | add_halves(a >> 16, b >> 16) << 16;
    case TYPE_F32:
        if (space == SPACE_SHARED)
            return ptx_float_bits(ptx_float((uint32_t)a) + ptx_float((uint32_t)b));
        return ptx_float_bits(
            ptx_flush(ptx_flush(ptx_float((uint32_t)a)) + ptx_flush(ptx_float((uint32_t)b))));
    case TYPE_F64:
        return ptx_double_bits(ptx_double(a) + ptx_double(b));
    default:
        return a + b;
    }
}

static uint64_t apply_atomic(const ptx_instruction *instruction, ptx_space space, uint64_t old, uint64_t b,
                             uint64_t c)
{
    uint64_t sign = instruction->access.is_signed ? UINT64_C(1) << (8 * instruction->access.bytes - 1) : 0;
    switch ((ptx_atomic)instruction->variant) {
    case ATOMIC_ADD:
        return add(instruction->type, space, old, b);
    case ATOMIC_MIN:
        return (old ^ sign) < (b ^ sign) ? old : b;
    case ATOMIC_MAX:
        return (old ^ sign) > (b ^ sign) ? old : b;
    case ATOMIC_AND:
        return old & b;
    case ATOMIC_OR:
        return old | b;
    case ATOMIC_XOR:
        return old ^ b;
    case ATOMIC_INCREMENT:
        return old >= b ? 0 : old + 1;
    case ATOMIC_DECREMENT:
        return old == 0 || old > b ? b : old - 1;
    case ATOMIC_COMPARE_AND_SWAP:
        return old == b ? c : old;
    default:
        return b;
    }
}

static bool swap_if_unchanged(void *place, unsigned bytes, uint64_t old, uint64_t value)
{
    if (bytes == 8)
        return __sync_bool_compare_and_swap((uint64_t *)place, old, value);
    if (bytes == 4)
        return __sync_bool_compare_and_swap((uint32_t *)place, (uint32_t)old, (uint32_t)value);
    return __sync_bool_compare_and_swap((uint16_t *)place, (uint16_t)old, (uint16_t)value);
}

static void update(ptx_warp *warp, const ptx_instruction *instruction, const ptx_request *request,
                   uint32_t lane)
{
    unsigned bytes = instruction->access.bytes;
    uint64_t address = request->addresses[lane];
    uint64_t significant = UINT64_MAX >> (64 - 8 * bytes);
    uint64_t b = ptx_cell(warp, instruction->operands[2], lane, bytes == 8) & significant;
    uint64_t c = ptx_cell(warp, instruction->operands[3], lane, bytes == 8);
    char *place = ptx_region_pointer(&request->region, address, lane);
    if (ptx_weak_applies(warp->grid, &request->region.range))
        ptx_weak_flush_and_invalidate(warp->block, address, bytes);

    uint64_t old;
    uint64_t value;
    do {
        old = ptx_load_word(place, bytes);
        value = apply_atomic(instruction, request->region.space, old, b, c) & significant;
    } while (!swap_if_unchanged(place, bytes, old, value));
    ptx_set_cell(warp, instruction->operands[0], lane, bytes == 8, old);

    /* An atomic that changes nothing, such as a failed attempt to take a lock, counts as a poll. */
    if (value == old && !ptx_is_float(instruction->type))
        ptx_polls_record(warp, address, old);
    else
        warp->grid->epoch++;
}

void ptx_execute_atomic(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    ptx_request request;
    ptx_request_begin(&request, warp, instruction, instruction->operands[1], lanes);
    ptx_polls_begin(warp);
    while (ptx_request_next(&request, warp, instruction, true)) {
        uint32_t leader = ptx_first_lane(request.lanes);
        if (request.region.space == SPACE_LOCAL ||
            request.region.range.flags & (PTX_MEMORY_NO_ATOMICS | MEMORY_FAULTY_LINK))
            ptx_raise(warp, instruction, leader, PTX_FAULT_FORBIDDEN_ATOMIC,
                      "it would not be atomic in the memory at 0x%" PRIx64, request.addresses[leader]);
        FOR_EACH_LANE (lane, request.lanes)
            update(warp, instruction, &request, lane);
        ptx_bytes *traffic = ptx_traffic_of(warp->grid, &request.region.range);
        if (traffic) {
            uint64_t bytes =
                (uint64_t)instruction->access.bytes * (unsigned)__builtin_popcount(request.lanes);
            traffic->read += bytes;
            traffic->written += bytes;
        }
    }
}
