#include "api/common/cases.h"

#include "support/injected_fault.h"

#include <stdio.h>
#include <string.h>

#if ON_GPU
const char *const routes[] = {"p2p", "mapped", "memcpy", "mixed", "staged"};
#else
const char *const routes[] = {"host"};
#endif

const struct outcome *survive_plan(const char *algorithm, const char *route, struct team team,
                                   uint64_t victims, rank_function *body, const void *argument)
{
    char settings[256];
    /* Allocating the default staging would take most of a short test's time. */
    const char *memory = ON_GPU && strcmp(route, "auto") != 0 ? "memory=8M " : "";
    snprintf(settings, sizeof settings, "algo=%s route=%s %s%s", algorithm, ON_GPU ? route : "auto", memory,
             team.settings ? team.settings : "");
    team.settings = settings;
    team.on_gpu = ON_GPU;
    /* Real cards may lack P2P, but ranks on one card always have it. */
    if (strcmp(route, "p2p") == 0 && !box_is_simulated())
        team.gpu_limit = 1;
    return victims ? ranks_survive(team, victims, body, argument) : ranks_run(team, body, argument);
}

const struct outcome *run_plan(const char *algorithm, const char *route, struct team team,
                               rank_function *body, const void *argument)
{
    return survive_plan(algorithm, route, team, 0, body, argument);
}

void run_without_fallback(const char *algorithm, const char *route, struct team team, rank_function *body,
                          const void *argument)
{
    const struct outcome *outcome = run_plan(algorithm, route, team, body, argument);
    cr_assert(!strstr(outcome->log, "shmccl["), "a warning came from %s%s", outcome->report, outcome->log);
}

void survive_on_every_route(struct team team, uint64_t victims, rank_function *body, const void *argument)
{
    for (int route = 0; route < ROUTES; route++)
        survive_plan("auto", routes[route], team, victims, body, argument);
}

void run_on_every_route(const char *algorithm, struct team team, rank_function *body, const void *argument)
{
    for (int route = 0; route < ROUTES; route++)
        run_plan(algorithm, routes[route], team, body, argument);
}

void run_on_asynchronous_routes(struct team team, rank_function *body, const void *argument)
{
    for (int route = 0; route < ASYNCHRONOUS_ROUTES; route++)
        run_plan("auto", routes[route], team, body, argument);
}

void run_on_every_plan(struct team team, rank_function *body, const void *argument)
{
    for (int algorithm = 0; algorithm < algorithm_count(); algorithm++)
        run_on_every_route(algorithm_name(algorithm), team, body, argument);
}

void expect_plan(const struct outcome *outcome, const char *collective, const char *words)
{
    char opening[64];
    snprintf(opening, sizeof opening, "shmccl[0]: %s of ", collective);
    const char *line = strstr(outcome->log, opening);
    cr_assert(line, "no plan of %s was logged by %s%s", collective, outcome->report, outcome->log);
    for (; line; line = strstr(line + 1, opening)) {
        /* The reason follows a comma, and may name other plans. */
        size_t length = strcspn(line, ",\n");
        cr_assert(memmem(line, length, words, strlen(words)), "\"%.*s\" is not %s, for %s%s", (int)length,
                  line, words, outcome->report, outcome->log);
    }
}

void check_usable(struct rank *rank)
{
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT32, SHMCCL_SUM, .count = 301, .seed = 7});
}

void check_each_collective(struct rank *rank)
{
    for (enum collective collective = 0; collective < COLLECTIVES; collective++)
        check_call(rank, (struct call){collective, SHMCCL_INT64, SHMCCL_SUM, 67, .root = rank->size - 1});
}
