#include "plan/signature.h"

#include <inttypes.h>

/* A peer's signature comes out of shared memory, and is not trusted to index a table. */
static bool is_well_formed(struct call_kind kind)
{
    return kind.collective < COLLECTIVE_COUNT && kind.dtype < DTYPE_COUNT && kind.op < OP_COUNT;
}

struct phrase signature_name(const struct signature *signature)
{
    struct call_kind kind = signature->kind;
    if (!is_well_formed(kind))
        return phrase_format("an unknown call");
    return phrase_format("%s%s", collective_traits[kind.collective].name, kind.is_uneven ? "_v" : "");
}

struct phrase signature_describe(const struct signature *signature, uint64_t sequence, const char *label)
{
    struct call_kind kind = signature->kind;
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s #%" PRIu64, signature_name(signature).text, sequence);
    if (!is_well_formed(kind))
        return phrase;
    if (kind.collective == COLLECTIVE_BARRIER) {
        if (label && *label)
            text_add(&text, " (\"%s\")", label);
        return phrase;
    }
    text_add(&text, " (");
    if (kind_has_common_length(kind))
        text_add(&text, "%" PRIu64 " x ", signature->count);
    text_add(&text, "%s", shmccl_dtype_name(kind.dtype));
    if (collective_traits[kind.collective].reduces)
        text_add(&text, ", %s", op_name(kind.op));
    if (collective_has_root(kind.collective))
        text_add(&text, ", root %d", kind.root);
    text_add(&text, "%s)", kind.is_captured ? ", from a graph" : "");
    return phrase;
}
