#include "plan/schedule_table.h"

#include "base/numbers.h"
#include "plan/recipes.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SLOTS MOST_STEPS(SHMCCL_MAX_RANKS)

/* What the peers do, as one rank needs to know it. A position of 0 means never. */
struct survey {
    uint16_t writes_at[SHMCCL_MAX_RANKS][MOST_SLOTS];
    uint16_t reads_mine_at[SHMCCL_MAX_RANKS][MOST_SLOTS];
    int width;
    struct draft draft;
};

static void draft_for(const struct recipe *recipe, struct recipe_arguments arguments, int rank,
                      struct draft *draft)
{
    arguments.rank = rank;
    draft->count = 0;
    recipe->write(&arguments, draft);
}

static int party_size(const struct recipe *recipe, const struct recipe_arguments *arguments)
{
    return recipe->has_reducers ? 2 * arguments->size : arguments->size;
}

static void survey_ranks(const struct recipe *recipe, const struct recipe_arguments *arguments,
                         struct survey *survey)
{
    int party = party_size(recipe, arguments);
    memset(survey->writes_at, 0, party * sizeof *survey->writes_at);
    memset(survey->reads_mine_at, 0, party * sizeof *survey->reads_mine_at);
    survey->width = 1;
    for (int rank = 0; rank < party; rank++) {
        draft_for(recipe, *arguments, rank, &survey->draft);
        for (int index = 0; index < survey->draft.count; index++) {
            const struct step *step = &survey->draft.steps[index].step;
            uint64_t sources = survey->draft.steps[index].sources;
            uint64_t writers = sources & ~rank_bit(rank);
            uint16_t position = step->lag * TICK_POSITIONS + index + 1;
            if (step->write_slot != STEP_NONE)
                survey->writes_at[rank][step->write_slot] = position;
            if (writers & rank_bit(arguments->rank))
                survey->reads_mine_at[rank][step->read_slot] = position;
            if (writers)
                survey->width =
                    larger(survey->width, larger(step->read_slot + 1, __builtin_popcountll(sources)));
        }
    }
}

/* Returns how many links it added. A slot that nobody reads is not written. */
static int link_step(const struct survey *survey, int size, uint64_t sources, struct step *step,
                     struct link *links)
{
    int count = 0;
    for (int rank = 0; rank < size; rank++)
        if (sources & rank_bit(rank))
            links[count++] = (struct link){rank, survey->writes_at[rank][step->read_slot]};
    step->source_count = count;
    for (int rank = 0; rank < size && step->write_slot != STEP_NONE; rank++)
        if (survey->reads_mine_at[rank][step->write_slot])
            links[count++] = (struct link){rank, survey->reads_mine_at[rank][step->write_slot]};
    step->reader_count = count - step->source_count;
    if (step->reader_count == 0)
        step->write_slot = STEP_NONE;
    return count;
}

static bool write_schedule(const struct recipe *recipe, const struct recipe_arguments *arguments,
                           struct survey *survey, struct schedule *schedule)
{
    survey_ranks(recipe, arguments, survey);
    draft_for(recipe, *arguments, arguments->rank, &survey->draft);
    int step_count = survey->draft.count;
    struct step *steps =
        malloc(step_count * sizeof *steps + MOST_DEPENDENCIES(arguments->size) * sizeof(struct link));
    if (!steps)
        return false;
    struct link *links = (struct link *)(steps + step_count);
    *schedule = (struct schedule){.steps = steps,
                                  .links = links,
                                  .step_count = step_count,
                                  .rank = arguments->rank,
                                  .size = arguments->size,
                                  .width = survey->width,
                                  .cuts = recipe->cuts};
    for (int index = 0; index < step_count; index++) {
        steps[index] = survey->draft.steps[index].step;
        steps[index].first_link = schedule->link_count;
        schedule->link_count +=
            link_step(survey, party_size(recipe, arguments), survey->draft.steps[index].sources,
                      &steps[index], links + schedule->link_count);
        schedule->last_lag = larger(schedule->last_lag, steps[index].lag);
    }
    return true;
}

static int root_count(enum collective collective, int size)
{
    return collective_has_root(collective) ? size : 1;
}

static bool build_schedules(struct recipe_arguments arguments, struct survey *survey,
                            struct schedule_table *schedules)
{
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
            const struct recipe *recipe = recipe_find(collective, algorithm, arguments.size);
            if (!recipe)
                continue;
            struct schedule *by_root = calloc(root_count(collective, arguments.size), sizeof *by_root);
            schedules->schedules[collective][algorithm] = by_root;
            for (arguments.root = 0; arguments.root < root_count(collective, arguments.size);
                 arguments.root++)
                if (!by_root || !write_schedule(recipe, &arguments, survey, &by_root[arguments.root]))
                    return false;
        }
    }
    const struct recipe *cpu = recipe_find(COLLECTIVE_ALL_REDUCE, ALGORITHM_CPU, arguments.size);
    arguments.rank += arguments.size;
    return !cpu || write_schedule(cpu, &arguments, survey, &schedules->reducer);
}

shmccl_status schedule_table_build(int rank, int size, const uint8_t *ring, struct schedule_table *schedules)
{
    uint8_t in_order[SHMCCL_MAX_RANKS];
    for (int place = 0; place < size; place++)
        in_order[place] = place;
    *schedules = (struct schedule_table){.size = size};
    struct recipe_arguments arguments = {.rank = rank, .size = size, .ring = ring ? ring : in_order};
    struct survey *survey = malloc(sizeof *survey);
    bool is_written = survey && build_schedules(arguments, survey, schedules);
    free(survey);
    return is_written ? SHMCCL_OK : error_set(SHMCCL_ERR_SYSTEM, "out of memory for the schedules");
}

void schedule_table_free(struct schedule_table *schedules)
{
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
            struct schedule *by_root = schedules->schedules[collective][algorithm];
            for (int root = 0; by_root && root < root_count(collective, schedules->size); root++)
                free((void *)by_root[root].steps);
            free(by_root);
        }
    }
    free((void *)schedules->reducer.steps);
    *schedules = (struct schedule_table){0};
}
