#include "tools/common/links/matrices.h"

#include "base/text.h"

#include <stdio.h>

void links_add_matrix(struct link_matrices *links, struct matrix_kind kind)
{
    links->matrices[links->matrix_count++].kind = kind;
}

int links_rows(const struct link_matrices *links, struct matrix_kind kind)
{
    return is_host_link(kind) && links->medium == MEDIUM_ONE_GPU ? 1 : links->size;
}

int links_columns(const struct link_matrices *links, struct matrix_kind kind)
{
    return is_host_link(kind) ? HOST_LINK_COLUMNS : links->size;
}

bool links_driver_claims_p2p(const struct link_matrices *links, int rank, int peer)
{
    return links->medium != MEDIUM_GPUS || rank == peer ||
           (links->inventory.devices[rank].claimed_peers & rank_bit(peer));
}

const char *links_rank_noun(const struct link_matrices *links)
{
    static const char *const nouns[] = {
        [MEDIUM_GPUS] = "GPU", [MEDIUM_ONE_GPU] = "rank", [MEDIUM_SHARED_MEMORY] = "process"};
    return nouns[links->medium];
}

bool links_uses_p2p(const struct link_matrices *links, struct cell_index where)
{
    return links->matrices[where.matrix].kind.has_p2p && where.row != where.column &&
           links_driver_claims_p2p(links, where.row, where.column) &&
           links_driver_claims_p2p(links, where.column, where.row);
}

static bool is_same_location(struct transfer_end a, struct transfer_end b)
{
    return a.rank == b.rank && a.is_host == b.is_host;
}

void links_add_fault(struct link_matrices *links, const struct fault *fault)
{
    for (const struct fault *known = links->faults; known < links->faults + links->fault_count; known++)
        if (known->verdict == fault->verdict && known->uses_p2p == fault->uses_p2p &&
            is_same_location(known->from, fault->from) && is_same_location(known->to, fault->to))
            return;
    if (links->fault_count < MOST_FAULTS)
        links->faults[links->fault_count++] = *fault;
}

void links_add_corruption(struct link_matrices *links, struct transfer_end from, struct transfer_end to,
                          uint64_t wrong, uint64_t words)
{
    struct fault fault = {CORRUPT, from, to, .uses_p2p = links_uses_p2p(links, links->current)};
    snprintf(fault.detail.text, sizeof fault.detail.text, "%llu of %llu words arrived wrong",
             (unsigned long long)wrong, (unsigned long long)words);
    links_add_fault(links, &fault);
}

static void add_location(struct text *text, const struct link_matrices *links, struct transfer_end location)
{
    if (location.is_host)
        text_add(text, "the host");
    else if (location.rank == UNKNOWN_RANK)
        text_add(text, "one of the GPUs, with all busy,");
    else
        text_add(text, "%s %d", links_rank_noun(links), location.rank);
}

struct phrase fault_describe(const struct link_matrices *links, const struct fault *fault)
{
    static const char *const verbs[] = {[CORRUPT] = "corrupts data", [HUNG] = "hangs", [FAILED] = "fails"};
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s from ", fault->uses_p2p ? "P2P" : "A copy");
    add_location(&text, links, fault->from);
    text_add(&text, " to ");
    add_location(&text, links, fault->to);
    text_add(&text, " %s: %s.", verbs[fault->verdict], fault->detail.text);
    return phrase;
}
