/* Linear-scan register allocation.
 *
 * nvcc never reuses a register, so a kernel names thousands. Sharing rows keeps a block's registers in the
 * CPU's cache and makes them cheap to fill with junk. A register keeps its row from the first instruction at
 * which it is live to the last. Lanes have separate cells, so their divergence does not matter here. */
#include "program.h"

#include <string.h>

#define NOWHERE UINT32_MAX

typedef struct {
    uint32_t first, last; /* instructions */
    uint32_t written_in;  /* the basic block that wrote it last, in the scan */
    uint32_t bit;         /* in the sets below, if it is live across blocks */
    uint32_t next_starting, next_ending;
    uint32_t row;
} lifetime;

typedef struct {
    ptx_instruction *code;
    uint32_t length;
    uint32_t *block_of, *block_start, block_count;
    lifetime *registers;
    uint32_t *register_of_bit, bit_count;
    size_t words;                /* in one set */
    uint64_t *live_in, *written; /* a set for each block */
} analysis;

static lifetime *register_in(const analysis *state, ptx_operand operand)
{
    return operand & BANK_REGISTERS ? &state->registers[operand / 2] : NULL;
}

static void cover(lifetime *life, uint32_t position)
{
    life->first = MIN(life->first, position);
    life->last = MAX(life->last, position);
}

static void find_basic_blocks(analysis *state)
{
    bool *starts_block = g_new0(bool, state->length + 1);
    starts_block[0] = true;
    for (uint32_t at = 0; at < state->length; at++) {
        const ptx_instruction *instruction = &state->code[at];
        if (instruction->flow == FLOW_BRANCH)
            starts_block[instruction->immediate] = true;
        if (instruction->flow == FLOW_BRANCH || instruction->flow == FLOW_END)
            starts_block[at + 1] = true;
    }
    for (uint32_t at = 0; at < state->length; at++) {
        if (starts_block[at])
            state->block_start[state->block_count++] = at;
        state->block_of[at] = state->block_count - 1;
    }
    state->block_start[state->block_count] = state->length;
    g_free(starts_block);
}

/* Extends each register's lifetime over its uses, and gives a bit in the liveness sets to each register that
 * some basic block reads before it writes it. */
static void find_uses(analysis *state)
{
    for (uint32_t at = 0; at < state->length; at++) {
        for (int i = MAX_OPERANDS - 1; i >= 0; i--) {
            lifetime *life = register_in(state, state->code[at].operands[i]);
            if (!life)
                continue;
            cover(life, at);
            if (i < state->code[at].destination_count) {
                life->written_in = state->block_of[at];
            } else if (life->written_in != state->block_of[at] && life->bit == NOWHERE) {
                life->bit = state->bit_count++;
                state->register_of_bit[life->bit] = (uint32_t)(life - state->registers);
            }
        }
    }
}

static void fill_sets(analysis *state)
{
    for (uint32_t at = 0; at < state->length; at++) {
        for (int i = MAX_OPERANDS - 1; i >= 0; i--) {
            const lifetime *life = register_in(state, state->code[at].operands[i]);
            if (!life || life->bit == NOWHERE)
                continue;
            size_t word = state->block_of[at] * state->words + life->bit / 64;
            uint64_t bit = UINT64_C(1) << life->bit % 64;
            if (i < state->code[at].destination_count)
                state->written[word] |= bit;
            else
                state->live_in[word] |= bit & ~state->written[word];
        }
    }
}

static uint64_t live_out(const analysis *state, uint32_t block, size_t word)
{
    const ptx_instruction *last = &state->code[state->block_start[block + 1] - 1];
    bool branches = last->flow == FLOW_BRANCH;
    bool falls_through = branches ? last->operands[0] != 0 : last->flow != FLOW_END;
    return (branches ? state->live_in[state->block_of[last->immediate] * state->words + word] : 0) |
           (falls_through ? state->live_in[(block + 1) * state->words + word] : 0);
}

static void propagate_liveness(analysis *state)
{
    for (uint64_t changes = 1; changes != 0;) {
        changes = 0;
        for (uint32_t block = state->block_count; block-- > 0;) {
            for (size_t word = 0; word < state->words; word++) {
                size_t at = block * state->words + word;
                uint64_t passing = live_out(state, block, word) & ~state->written[at];
                changes |= passing & ~state->live_in[at];
                state->live_in[at] |= passing;
            }
        }
    }
}

static void cover_set(analysis *state, size_t word, uint64_t bits, uint32_t position)
{
    for (; bits != 0; bits &= bits - 1)
        cover(&state->registers[state->register_of_bit[word * 64 + __builtin_ctzll(bits)]], position);
}

static void cover_block_edges(analysis *state)
{
    for (uint32_t block = 0; block < state->block_count; block++) {
        for (size_t word = 0; word < state->words; word++) {
            cover_set(state, word, state->live_in[block * state->words + word], state->block_start[block]);
            cover_set(state, word, live_out(state, block, word), state->block_start[block + 1] - 1);
        }
    }
}

/* The heads of empty lists, for the positions from 0 to `last`. */
static uint32_t *new_lists(uint32_t last)
{
    size_t bytes = ((size_t)last + 1) * sizeof(uint32_t);
    return memset(g_malloc(bytes), 0xff, bytes);
}

/* Walks the code, taking a row where a lifetime starts and giving it back where it ends. */
static uint32_t choose_rows(analysis *state, const bool *is_wide, uint32_t register_count)
{
    lifetime *registers = state->registers;
    uint32_t *starting = new_lists(state->length);
    uint32_t *ending = new_lists(state->length);
    for (uint32_t i = 0; i < register_count; i++) {
        if (registers[i].first == NOWHERE)
            continue;
        registers[i].next_starting = starting[registers[i].first];
        registers[i].next_ending = ending[registers[i].last];
        starting[registers[i].first] = ending[registers[i].last] = i;
    }

    uint32_t bytes = 0;
    GQueue free_rows[2] = {G_QUEUE_INIT, G_QUEUE_INIT};
    for (uint32_t at = 0; at < state->length; at++) {
        for (uint32_t i = starting[at]; i != NOWHERE; i = registers[i].next_starting) {
            if (g_queue_is_empty(&free_rows[is_wide[i]])) {
                registers[i].row = bytes;
                bytes += WARP_SIZE * (is_wide[i] ? 8 : 4);
            } else {
                registers[i].row = GPOINTER_TO_UINT(g_queue_pop_head(&free_rows[is_wide[i]]));
            }
        }
        for (uint32_t i = ending[at]; i != NOWHERE; i = registers[i].next_ending)
            g_queue_push_head(&free_rows[is_wide[i]], GUINT_TO_POINTER(registers[i].row));
    }
    g_queue_clear(&free_rows[0]);
    g_queue_clear(&free_rows[1]);
    g_free(ending);
    g_free(starting);
    return bytes;
}

void ptx_allocate_registers(ptx_program *program, const bool *register_is_wide, uint32_t register_count)
{
    analysis state = {.code = &g_array_index(program->code, ptx_instruction, 0),
                      .length = program->code->len};
    state.block_of = g_new(uint32_t, state.length);
    state.block_start = g_new(uint32_t, state.length + 1);
    state.register_of_bit = g_new(uint32_t, register_count);
    state.registers = g_new(lifetime, register_count);
    for (uint32_t i = 0; i < register_count; i++)
        state.registers[i] = (lifetime){.first = NOWHERE, .written_in = NOWHERE, .bit = NOWHERE};

    find_basic_blocks(&state);
    find_uses(&state);
    state.words = state.bit_count / 64 + 1;
    state.live_in = g_new0(uint64_t, state.block_count * state.words);
    state.written = g_new0(uint64_t, state.block_count * state.words);
    fill_sets(&state);
    propagate_liveness(&state);
    cover_block_edges(&state);
    program->register_bytes = choose_rows(&state, register_is_wide, register_count);

    for (uint32_t at = 0; at < state.length; at++) {
        for (int i = 0; i < MAX_OPERANDS; i++) {
            const lifetime *life = register_in(&state, state.code[at].operands[i]);
            if (life)
                state.code[at].operands[i] = life->row | BANK_REGISTERS;
        }
    }
    g_free(state.written);
    g_free(state.live_in);
    g_free(state.registers);
    g_free(state.register_of_bit);
    g_free(state.block_start);
    g_free(state.block_of);
}
