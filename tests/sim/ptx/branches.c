/* Emits branches, and fills in their targets once all labels are known. */
#include "decoder.h"

typedef struct {
    guint instruction;
    ptx_token label;
    const ptx_symbol_table *table;
} pending_branch;

/* The label at the end of each inlined function. Its name has a space, so no PTX can clash with it. */
static const ptx_token return_label = {"the return", 10};

GArray *ptx_new_branch_list(void)
{
    return g_array_new(FALSE, FALSE, sizeof(pending_branch));
}

guint ptx_emit_unresolved_branch(ptx_decoder *decoder, ptx_operand predicate, bool when)
{
    ptx_emit(decoder, (ptx_instruction){.flow = FLOW_BRANCH, .operands = {predicate}, .variant = !when});
    return decoder->kernel->program.code->len - 1;
}

void ptx_emit_branch(ptx_decoder *decoder, ptx_token label, ptx_operand predicate, bool when)
{
    pending_branch branch = {ptx_emit_unresolved_branch(decoder, predicate, when), label,
                             decoder->current_table};
    g_array_append_val(decoder->branches, branch);
}

void ptx_emit_return(ptx_decoder *decoder)
{
    if (decoder->inlined_call->caller)
        ptx_emit_branch(decoder, return_label, 0, false);
    else
        ptx_emit(decoder, (ptx_instruction){.execute = ptx_execute_exit, .flow = FLOW_END});
}

void ptx_declare_return_label(ptx_decoder *decoder)
{
    ptx_declare(decoder->current_table, (ptx_symbol){.name = return_label,
                                                     .kind = SYMBOL_LABEL,
                                                     .value = decoder->kernel->program.code->len});
}

void ptx_resolve_branches(ptx_decoder *decoder)
{
    for (guint i = 0; i < decoder->branches->len; i++) {
        const pending_branch *branch = &g_array_index(decoder->branches, pending_branch, i);
        ptx_instruction *instruction =
            &g_array_index(decoder->kernel->program.code, ptx_instruction, branch->instruction);
        ptx_symbol label;
        decoder->reader.statement = decoder->reader.text + instruction->statement;
        if (!ptx_find_declared(branch->table, branch->label, &label) || label.kind != SYMBOL_LABEL)
            ptx_refuse(&decoder->reader, "'%.*s' is not a label", branch->label.length, branch->label.start);
        instruction->immediate = label.value;
    }
}
