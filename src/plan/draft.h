/* What a recipe writes: one rank's steps, which do not yet know who reads their slots, or when. */
#pragma once

#include "plan/schedule.h"

#include <shmccl/shmccl.h>

struct draft {
    /* The recipe's arguments. */
    int rank;
    int size;
    int root;
    const uint8_t *ring; /* the ranks in ring order */

    int step_count;
    int operand_count;
    struct step steps[MOST_STEPS(SHMCCL_MAX_RANKS)];
    struct operand operands[MOST_OPERANDS(SHMCCL_MAX_RANKS)];
};

#define NO_OPERAND ((struct operand){OPERAND_NONE, 0, 0, 0})
#define INPUT(shard) ((struct operand){OPERAND_INPUT, .index = (shard)})
#define OUTPUT(shard) ((struct operand){OPERAND_OUTPUT, .index = (shard)})
#define PEER_SLOT(writer, slot) ((struct operand){OPERAND_SLOT, (writer), .index = (slot)})
#define OWN_SLOT(slot) ((struct operand){OPERAND_SLOT, .index = (slot)})

/* Appends a step, which moves as many bytes as the shard `length` has. Its sources must be added first. */
static inline struct step *draft_step(struct draft *draft, int lag, struct operand length)
{
    draft->steps[draft->step_count] = (struct step){length, draft->operand_count, .lag = lag, .phase = lag};
    return &draft->steps[draft->step_count++];
}

/* Adds a source to the last step. Sources are kept in rank order. */
static inline void draft_read(struct draft *draft, struct operand source)
{
    source.rank = source.kind == OPERAND_SLOT ? source.rank : draft->rank;
    struct operand *place = &draft->operands[draft->operand_count++];
    for (int earlier = draft->steps[draft->step_count - 1].source_count++;
         earlier > 0 && place[-1].rank > source.rank; earlier--, place--)
        *place = place[-1];
    *place = source;
}

/* Gives the last step its destinations. Either may be NO_OPERAND. A slot that nobody reads is not written. */
static inline void draft_write(struct draft *draft, struct operand slot, struct operand output)
{
    slot.rank = output.rank = draft->rank;
    draft->operands[draft->operand_count++] = slot;
    draft->operands[draft->operand_count++] = output;
}
