/* Makes the moves of a schedule with the CPU. */
#pragma once

#include "host/collective/state.h"

/* The copy or reduction of one move. A scaled sum finds its factors in the headers of call `sequence`. */
void move_execute(const struct reduce_table *table, struct call_kind kind, struct lane lane,
                  uint64_t sequence, const struct walk *walk, const struct move *move,
                  const struct locations *locations);

void moves_begin(struct host *host, struct call *call);

/* Makes and signals the move that walk_find has just found in host->walk, or has the task wait for a peer. */
enum task_state moves_try(struct task *task, const struct move *move, const struct locations *locations);

/* Makes all moves that need no waiting. Afterwards host->is_walking says whether any are left. */
enum task_state moves_advance(struct task *task);
