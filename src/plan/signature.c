#include "plan/signature.h"

#include <inttypes.h>

/* A peer's signature comes out of shared memory, and is not trusted to index a table. */
static bool is_well_formed(union call_kind kind)
{
    return kind.is.collective < COLLECTIVE_COUNT && kind.is.dtype < DTYPE_COUNT && kind.is.op < OP_COUNT;
}

struct phrase signature_name(const struct signature *signature)
{
    union call_kind kind = signature->kind;
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    if (is_well_formed(kind))
        text_add(&text, "%s%s", collective_traits[kind.is.collective].name, kind.is.is_uneven ? "_v" : "");
    else
        text_add(&text, "an unknown call");
    return phrase;
}

struct phrase signature_describe(const struct signature *signature, uint64_t sequence, const char *label)
{
    union call_kind kind = signature->kind;
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s #%" PRIu64, signature_name(signature).text, sequence);
    if (!is_well_formed(kind))
        return phrase;
    if (kind.is.collective == COLLECTIVE_BARRIER) {
        if (label && *label)
            text_add(&text, " (\"%s\")", label);
        return phrase;
    }
    text_add(&text, " (");
    if (!kind.is.is_uneven || kind.is.collective != COLLECTIVE_ALL_TO_ALL)
        text_add(&text, "%" PRIu64 " x ", signature->count);
    text_add(&text, "%s", shmccl_dtype_name(kind.is.dtype));
    if (collective_traits[kind.is.collective].reduces)
        text_add(&text, ", %s", op_name(kind.is.op));
    if (collective_has_root(kind.is.collective))
        text_add(&text, ", root %d", kind.is.root);
    text_add(&text, "%s)", kind.is.is_captured ? ", from a graph" : "");
    return phrase;
}
