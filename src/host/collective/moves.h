/* Scheduled calls on the host: makes the moves of a walk, and signals them. */
#pragma once

#include "host/collective/executor.h"

void moves_begin(struct host *host, struct call *call);

/* Where a move's stretch of the input and of the output lie. Each is NULL if the move has none. */
struct operands {
    const char *input;
    char *output;
};

static inline struct operands moves_operands(const struct walk *walk, const struct call *call,
                                             const struct move *move)
{
    const struct step *step = move->step;
    return (struct operands){step->input != STEP_NONE ? call->input + walk_input_offset(walk, move) : NULL,
                             step->output != STEP_NONE ? call->output + walk_output_offset(walk, move)
                                                       : NULL};
}

/* Makes the move that walk_find has just found in host->walk, or has the task wait for the peer that it
 * needs. */
enum task_state moves_try(struct task *task, const struct move *move, struct operands operands);

/* Makes all moves that need no waiting. Afterwards host->is_walking says whether any are left. */
enum task_state moves_advance(struct task *task);
