/* Runs a recipe for every rank, and so learns who writes and who reads each slot that this rank uses. */
#include "plan/schedule_table.h"

#include "base/error.h"
#include "base/numbers.h"
#include "plan/recipes.h"
#include "plan/walk.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SLOTS MOST_STEPS(SHMCCL_MAX_RANKS)

/* The positions at which each rank writes its slots, and reads the schedule's rank's. 0 means never. */
struct builder {
    uint16_t writes_at[SHMCCL_MAX_RANKS][MOST_SLOTS];
    uint16_t reads_mine_at[SHMCCL_MAX_RANKS][MOST_SLOTS];
    int participants; /* the ranks, and their reducers if the recipe has any */
    struct draft draft;
};

static void write_draft(const struct recipe *recipe, int rank, struct draft *draft)
{
    draft->rank = rank;
    draft->step_count = draft->operand_count = 0;
    recipe->write(draft);
}

/* Notes the slots that the draft uses, and widens the schedule to hold them. */
static void note_slots(struct builder *builder, struct schedule *schedule)
{
    const struct draft *draft = &builder->draft;
    for (int index = 0; index < draft->step_count; index++) {
        const struct step *step = &draft->steps[index];
        const struct operand *operand = &draft->operands[step->first_operand];
        schedule->last_phase = larger(schedule->last_phase, step->phase);
        uint16_t position = step->lag * TICK_POSITIONS + index + 1;
        for (int source = 0; source < step->source_count; source++, operand++) {
            if (operand->kind != OPERAND_SLOT)
                continue;
            if (operand->rank == schedule->rank)
                builder->reads_mine_at[draft->rank][operand->index] = position;
            schedule->width = larger(schedule->width, larger(operand->index + 1, step->source_count));
        }
        if (operand->kind == OPERAND_SLOT)
            builder->writes_at[draft->rank][operand->index] = position;
    }
}

/* Gives a drafted step its final operands. */
static void link_step(const struct builder *builder, struct step *step, struct operand *operands,
                      struct schedule *schedule)
{
    const struct operand *drafted = &builder->draft.operands[step->first_operand];
    step->first_operand = schedule->operand_count;
    for (int source = 0; source < step->source_count; source++) {
        struct operand operand = *drafted++;
        if (operand.kind == OPERAND_SLOT)
            operand.position = builder->writes_at[operand.rank][operand.index];
        operands[schedule->operand_count++] = operand;
    }
    struct operand slot = drafted[0];
    step->has_slot = slot.kind == OPERAND_SLOT;
    for (slot.rank = 0; slot.kind == OPERAND_SLOT && slot.rank < builder->participants; slot.rank++) {
        slot.position = builder->reads_mine_at[slot.rank][slot.index];
        if (slot.position)
            operands[schedule->operand_count++] = slot;
    }
    if (drafted[1].kind == OPERAND_OUTPUT)
        operands[schedule->operand_count++] = drafted[1];
    step->destination_count = schedule->operand_count - step->first_operand - step->source_count;
    schedule->last_lag = larger(schedule->last_lag, step->lag);
}

/* Copies of one lag that both read the input, or both a slot, and whose last operands are of one kind. */
static bool are_alike(const struct step *a, const struct step *b, const struct operand *operands)
{
    const struct operand *first = &operands[a->first_operand];
    const struct operand *second = &operands[b->first_operand];
    return !a->reduces && !b->reduces && a->lag == b->lag && first->kind == second->kind &&
           first[a->destination_count].kind == second[b->destination_count].kind &&
           (first->kind == OPERAND_INPUT || first[1].kind == second[1].kind);
}

static bool build_schedule(const struct recipe *recipe, int rank, struct builder *builder,
                           struct schedule *schedule)
{
    struct draft *draft = &builder->draft;
    *schedule = (struct schedule){.rank = rank,
                                  .size = draft->size,
                                  .frame_count = FRAME_COUNT,
                                  .width = 1,
                                  .splits_buffer = recipe->splits_buffer,
                                  .has_reducers = recipe->has_reducers,
                                  .two_rank_placement = recipe->two_rank_placement};
    builder->participants = recipe->has_reducers ? 2 * draft->size : draft->size;
    memset(builder->writes_at, 0, builder->participants * sizeof *builder->writes_at);
    memset(builder->reads_mine_at, 0, builder->participants * sizeof *builder->reads_mine_at);
    for (int other = 0; other < builder->participants; other++) {
        write_draft(recipe, other, draft);
        note_slots(builder, schedule);
    }
    write_draft(recipe, rank, draft);
    struct step *steps =
        malloc(draft->step_count * sizeof *steps + MOST_OPERANDS(draft->size) * sizeof(struct operand));
    if (!steps)
        return false;
    struct operand *operands = (struct operand *)(steps + draft->step_count);
    schedule->steps = memcpy(steps, draft->steps, draft->step_count * sizeof *steps);
    schedule->operands = operands;
    while (schedule->step_count < draft->step_count)
        link_step(builder, &steps[schedule->step_count++], operands, schedule);
    for (int index = 1; index < schedule->step_count; index++)
        steps[index].batch =
            are_alike(&steps[index - 1], &steps[index], operands) ? steps[index - 1].batch : index;
    /* A reducer's result follows its rank's slots in the frame. */
    schedule->width += recipe->has_reducers;
    return true;
}

static int root_count(enum collective collective, int size)
{
    return collective_has_root(collective) ? size : 1;
}

static bool build_entry(enum collective collective, enum algorithm algorithm, int rank,
                        struct builder *builder, struct schedule_table *table)
{
    const struct recipe *recipe = recipe_find(collective, algorithm, table->size);
    if (!recipe)
        return true;
    struct schedule(*entry)[2] = calloc(root_count(collective, table->size), sizeof *entry);
    table->entries[collective][algorithm] = entry;
    for (int root = 0; root < root_count(collective, table->size); root++) {
        builder->draft.root = root;
        if (!entry || !build_schedule(recipe, rank, builder, &entry[root][0]) ||
            (recipe->has_reducers && !build_schedule(recipe, table->size + rank, builder, &entry[root][1])))
            return false;
    }
    return true;
}

shmccl_status schedule_table_build(int rank, int size, const uint8_t *ring, struct schedule_table *table)
{
    uint8_t in_order[SHMCCL_MAX_RANKS];
    for (int place = 0; place < size; place++)
        in_order[place] = place;
    *table = (struct schedule_table){.size = size};
    struct builder *builder = malloc(sizeof *builder);
    bool is_built = builder != NULL;
    if (builder) {
        builder->draft.size = size;
        builder->draft.ring = ring ? ring : in_order;
    }
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
        for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++)
            is_built = is_built && build_entry(collective, algorithm, rank, builder, table);
    free(builder);
    return is_built ? SHMCCL_OK : error_set(SHMCCL_ERR_SYSTEM, "out of memory for the schedules");
}

static void make_serial(struct schedule *schedule)
{
    schedule->frame_count = SERIAL_FRAME_COUNT;
    schedule->last_lag = 0;
    for (int index = 0; index < schedule->step_count; index++)
        ((struct step *)schedule->steps)[index].lag = 0;
    for (int index = 0; index < schedule->operand_count; index++)
        ((struct operand *)schedule->operands)[index].position %= TICK_POSITIONS;
}

static void free_steps(struct schedule *schedule)
{
    free((void *)schedule->steps);
}

static void visit_all(struct schedule_table *table, void (*visit)(struct schedule *))
{
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
            struct schedule(*entry)[2] = table->entries[collective][algorithm];
            for (int index = 0; entry && index < 2 * root_count(collective, table->size); index++)
                visit(&entry[index / 2][index % 2]);
        }
    }
}

void schedule_table_make_serial(struct schedule_table *table)
{
    visit_all(table, make_serial);
}

void schedule_table_free(struct schedule_table *table)
{
    visit_all(table, free_steps);
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
        for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++)
            free(table->entries[collective][algorithm]);
    *table = (struct schedule_table){0};
}
