/*
 * The cases of this folder are compiled twice: into comm_tests, for host buffers, and with ON_GPU set into
 * gpu_tests, for buffers on GPUs.
 */
#pragma once

#include "base/numbers.h"
#include "support/algorithms.h"
#include "support/box.h"
#include "support/trial.h"

#ifdef ON_GPU
#define CASE_ON(suite, name, box) GPU_TEST(suite, name, box)
#else
#define ON_GPU 0
#define CASE_ON(suite, name, box) Test(suite, name)
#endif

/* This box has every route. */
#define CASE(suite, name) CASE_ON(suite, name, "4x3090-p2p")

/* Small chunks make many rounds of little data. */
#define SMALL_CHUNKS "piece=256"

#define REFUSED(call, argument) CHECK_ERROR(call, SHMCCL_ERR_ARGUMENT, argument)

/*
 * "host" alone, or the GPUs' five. On all but the last of those, a call can return before its peers have made
 * theirs.
 */
#define ROUTES (ON_GPU ? 5 : 1)
#define ASYNCHRONOUS_ROUTES (ROUTES - 1)
extern const char *const routes[];

/* Runs the team with its settings, and a route and an algorithm forced. Either may be "auto". */
const struct outcome *run_plan(const char *algorithm, const char *route, struct team team,
                               rank_function *body, const void *argument);
/* The same, but fails if the library warns, as it does when it drops a route that it could not prove. */
void run_without_fallback(const char *algorithm, const char *route, struct team team, rank_function *body,
                          const void *argument);
/* Like run_plan, but the ranks in the mask `victims` may end in any way. */
const struct outcome *survive_plan(const char *algorithm, const char *route, struct team team,
                                   uint64_t victims, rank_function *body, const void *argument);
void survive_on_every_route(struct team team, uint64_t victims, rank_function *body, const void *argument);
void run_on_every_route(const char *algorithm, struct team team, rank_function *body, const void *argument);
void run_on_asynchronous_routes(struct team team, rank_function *body, const void *argument);
void run_on_every_plan(struct team team, rank_function *body, const void *argument);

/*
 * Fails the test unless the ranks, run with log=info, logged a plan for this collective, and each such line
 * has these words, such as "ring over p2p".
 */
void expect_plan(const struct outcome *outcome, const char *collective, const char *words);

/* An all-reduce that must come out right, in several rounds if chunks are small. */
void check_usable(struct rank *rank);
/* The same for one call of each collective. */
void check_each_collective(struct rank *rank);
