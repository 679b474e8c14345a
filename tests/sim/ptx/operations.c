/* Expands the list of operations into a handler each, and a table to find them in. A handler computes all 32
 * lanes in a loop that the compiler vectorises, so no expression may trap on the junk in an idle lane. */
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "machine.h"
#include "operation_list.h"

/* For each type: its cell, the C type that expressions see, and the conversions between the two. */
#define DEFINE_TYPE(T, cell, value, from_cell, to_cell)                                   \
    typedef cell cell_##T;                                                                \
    typedef value value_##T;                                                              \
    static inline value_##T read_##T(const ptx_warp *warp, ptx_operand operand, int lane) \
    {                                                                                     \
        return from_cell(((const cell_##T *)ptx_row(warp, operand))[lane]);               \
    }                                                                                     \
    G_GNUC_UNUSED static inline cell_##T to_cell_##T(value_##T result)                    \
    {                                                                                     \
        return to_cell(result);                                                           \
    }

DEFINE_TYPE(NONE, uint32_t, uint32_t, (uint32_t), (uint32_t))
DEFINE_TYPE(PRED, uint32_t, uint32_t, (uint32_t), (uint32_t))
DEFINE_TYPE(U8, uint32_t, uint32_t, (uint8_t), (uint32_t))
DEFINE_TYPE(S8, uint32_t, int32_t, (int8_t), (uint32_t))
DEFINE_TYPE(U16, uint32_t, uint32_t, (uint16_t), (uint32_t))
DEFINE_TYPE(S16, uint32_t, int32_t, (int16_t), (uint32_t))
DEFINE_TYPE(U32, uint32_t, uint32_t, (uint32_t), (uint32_t))
DEFINE_TYPE(S32, uint32_t, int32_t, (int32_t), (uint32_t))
DEFINE_TYPE(U64, uint64_t, uint64_t, (uint64_t), (uint64_t))
DEFINE_TYPE(S64, uint64_t, int64_t, (int64_t), (uint64_t))
DEFINE_TYPE(F16, uint32_t, uint32_t, (uint16_t), (uint32_t))
DEFINE_TYPE(BF16, uint32_t, uint32_t, (uint16_t), (uint32_t))
DEFINE_TYPE(F32, uint32_t, float, ptx_float, ptx_float_bits)
DEFINE_TYPE(F64, uint64_t, double, ptx_double, ptx_double_bits)

/* Single precision returns one canonical NaN. Double precision keeps NaN payloads. */
static inline float canonical_F32(float value)
{
    return ptx_float(isnan(value) ? 0x7fffffff : ptx_float_bits(value));
}

static inline double canonical_F64(double value)
{
    return value;
}

/* For min and max, -0 is less than +0. */
static inline bool is_less_F32(float a, float b)
{
    return (a < b) | ((a == b) & (ptx_float_bits(a) >> 31));
}

static inline bool is_less_F64(double a, double b)
{
    return (a < b) | ((a == b) & (ptx_double_bits(a) >> 63));
}

/* All ones if no bit is set. */
static inline uint32_t highest_bit(uint64_t value)
{
    return value ? 63 - (uint32_t)__builtin_clzll(value) : UINT32_MAX;
}

static inline uint32_t shift_to_top(uint64_t value, uint32_t width)
{
    return value ? width - 1 - highest_bit(value) : UINT32_MAX;
}

static inline uint64_t reverse_bits(uint64_t value, int width)
{
    uint64_t reversed = 0;
    for (int bit = 0; bit < width; bit++)
        reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

static inline uint64_t low_bits(uint32_t count)
{
    return count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
}

static inline uint64_t extract_unsigned(uint64_t value, uint32_t position, uint32_t length)
{
    return position < 64 ? value >> position & low_bits(length) : 0;
}

static inline int64_t extract_signed(int64_t value, uint32_t position, uint32_t length)
{
    uint32_t spare = 64 - CLAMP(length, 1, 64);
    return length ? (int64_t)((uint64_t)(value >> MIN(position, 63)) << spare) >> spare : 0;
}

static inline uint64_t insert_field(uint64_t field, uint64_t into, uint32_t position, uint32_t length)
{
    if (position >= 64)
        return into;
    return (into & ~(low_bits(length) << position)) | (field & low_bits(length)) << position;
}

/* Each nibble of the selector picks one of the eight bytes, or with its top bit that byte's sign. */
static inline uint32_t permute(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t result = 0;
    for (int i = 0; i < 4; i++, selector >>= 4) {
        uint32_t byte = (selector & 4 ? high : low) >> (selector & 3) * 8;
        result |= ((selector & 8 ? -(byte >> 7 & 1) : byte) & 0xff) << 8 * i;
    }
    return result;
}

static inline uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table)
{
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

#define DEFINE_HANDLER(id, name, T, R, A, B, C, D, expression)                                         \
    static inline value_##R compute_##id##_##T(value_##A a, G_GNUC_UNUSED value_##B b,                 \
                                               G_GNUC_UNUSED value_##C c, G_GNUC_UNUSED value_##D d)   \
    {                                                                                                  \
        return (value_##R)(expression);                                                                \
    }                                                                                                  \
    static void execute_##id##_##T(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes) \
    {                                                                                                  \
        const ptx_operand *operands = instruction->operands;                                           \
        WRITE_ROW(cell_##R, warp, operands[0], lanes,                                                  \
                  to_cell_##R(compute_##id##_##T(                                                      \
                      read_##A(warp, operands[1], lane), read_##B(warp, operands[2], lane),            \
                      read_##C(warp, operands[3], lane), read_##D(warp, operands[4], lane))));         \
    }

ALL_OPERATIONS(DEFINE_HANDLER)

#define TABLE_ROW(id, name, T, R, A, B, C, D, expression) \
    {name, TYPE_##T, TYPE_##R, {TYPE_##A, TYPE_##B, TYPE_##C, TYPE_##D}, execute_##id##_##T},

static const ptx_operation operations[] = {ALL_OPERATIONS(TABLE_ROW)};

static guint hash_operation(gconstpointer entry)
{
    const ptx_operation *operation = entry;
    return g_str_hash(operation->name) * 16 + operation->type;
}

static gboolean operations_are_equal(gconstpointer left, gconstpointer right)
{
    const ptx_operation *a = left;
    const ptx_operation *b = right;
    return a->type == b->type && strcmp(a->name, b->name) == 0;
}

static GHashTable *operation_index;

static void index_operations(void)
{
    operation_index = g_hash_table_new(hash_operation, operations_are_equal);
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++)
        g_hash_table_add(operation_index, (gpointer)&operations[i]);
}

const ptx_operation *ptx_find_operation(const char *name, ptx_type type)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, index_operations);
    return g_hash_table_lookup(operation_index, &(ptx_operation){.name = name, .type = type});
}

void ptx_execute_rounded(ptx_warp *warp, const ptx_instruction *instruction, uint32_t lanes)
{
    fesetround((int)instruction->immediate);
    instruction->inner(warp, instruction, lanes);
    fesetround(FE_TONEAREST);
}
