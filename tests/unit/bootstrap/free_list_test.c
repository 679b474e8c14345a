/* The list of free extents, and what a team puts on it. */
#include "base/clock.h"
#include "base/numbers.h"
#include "bootstrap/join.h"
#include "bootstrap/setup.h"
#include "monitor/team.h"
#include "support/gvisor.h"
#include "support/random.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE (4 * KIB)
#define PAGES 1024
#define MOST_PAGES_HELD 8
#define USERS 4

TestSuite(free_list, .timeout = 120);

struct pool {
    struct free_list free_list;
    atomic_bool is_taken[PAGES];
    atomic_bool has_overlapped;
    atomic_int turns;
};

static struct pool *make_pool(void)
{
    struct pool *pool = mmap(NULL, sizeof *pool, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    free_list_add(&pool->free_list, (struct extent){0, PAGES * PAGE});
    return pool;
}

static void mark(struct pool *pool, struct extent extent, bool is_taken)
{
    for (uint64_t page = extent.offset / PAGE; page < (extent.offset + extent.bytes) / PAGE; page++)
        if (atomic_exchange(&pool->is_taken[page], is_taken) == is_taken)
            pool->has_overlapped = true;
}

static void put_back(struct pool *pool, struct extent *held)
{
    mark(pool, *held, false);
    free_list_add(&pool->free_list, *held);
    *held = (struct extent){0};
}

static pid_t start_user(struct pool *pool, uint64_t seed, int turns)
{
    pid_t child = fork();
    if (child != 0)
        return child;
    struct random random = {seed};
    struct extent held[4] = {0};
    for (int turn = 0; turn < turns; turn++, pool->turns++) {
        struct extent *extent = &held[random_below(&random, LENGTH_OF(held))];
        put_back(pool, extent);
        if (free_list_take(&pool->free_list, (1 + random_below(&random, MOST_PAGES_HELD)) * PAGE, extent))
            mark(pool, *extent, true);
    }
    for (size_t index = 0; index < LENGTH_OF(held); index++)
        put_back(pool, &held[index]);
    _exit(0);
}

Test(free_list, ranks_at_once_never_share_a_page_and_leave_one_whole_extent)
{
    struct pool *pool = make_pool();
    for (int user = 0; user < USERS; user++)
        start_user(pool, user, 20000);
    for (int status; wait(&status) > 0;)
        cr_assert_eq(status, 0);
    struct extent all;
    cr_assert_not(pool->has_overlapped);
    cr_assert(free_list_take(&pool->free_list, PAGES * PAGE, &all) && all.offset == 0);
    cr_assert_not(free_list_take(&pool->free_list, PAGE, &all));
}

Test(free_list, a_rank_killed_at_any_moment_holds_up_nobody)
{
    for (int round = 0; round < 50; round++) {
        struct pool *pool = make_pool();
        pid_t victim = start_user(pool, round, 1000000);
        while (pool->turns == 0)
            clock_sleep(1e-4);
        pid_t survivor = start_user(pool, 100 + round, 500);
        kill(victim, SIGKILL);
        int status;
        cr_assert(waitpid(victim, NULL, 0) == victim && waitpid(survivor, &status, 0) == survivor && !status);
        cr_assert_not(pool->has_overlapped);
    }
}

Test(free_list, a_cleared_region_reads_as_zeros_without_holes_and_takes_no_new_pages)
{
    gvisor_refuse_holes();
    int file = memfd_create("test", 0);
    static char bytes[64 * PAGE];
    cr_assert_eq(ftruncate(file, sizeof bytes), 0);
    for (size_t page = 0; page < 64; page += 7)
        cr_assert_eq(pwrite(file, "x", 1, (off_t)(page * PAGE + PAGE - 1)), 1);
    struct stat before;
    struct stat after;
    fstat(file, &before);
    /* It leaves out the first page, and reaches beyond the end of the file. */
    cr_assert(region_clear(file, (struct extent){PAGE, 100 * PAGE}));
    fstat(file, &after);
    cr_assert(after.st_blocks == before.st_blocks && after.st_size == before.st_size);
    cr_assert_eq(pread(file, bytes, sizeof bytes, 0), sizeof bytes);
    for (size_t index = 0; index < sizeof bytes; index++)
        if (bytes[index] != (index == PAGE - 1 ? 'x' : 0))
            cr_assert_fail("byte %zu is %d", index, bytes[index]);
}

enum ending {
    LEAVES,
    WITHHOLDS,
    DIES
};

/* Whether a subgroup's place in the file is claimed again after its second rank has ended in this way. */
static bool is_reused_after(enum ending ending)
{
    struct settings settings;
    struct team world;
    struct team subgroup;
    struct extent where;
    cr_assert(settings_resolve(NULL, &settings) == SHMCCL_OK &&
              team_join("alone", 0, 1, &settings, &world) == SHMCCL_OK &&
              team_create_subgroup(&world, 2, &where) == SHMCCL_OK);
    /* The child acts as a rank of the world, whose control block it would not inherit. */
    cr_assert_eq(madvise(world.segment->first, control_bytes(1), MADV_DOFORK), 0);
    pid_t second = fork();
    if (second == 0) {
        if (team_join_subgroup(&world, where, 1, 2, &settings, &subgroup) != SHMCCL_OK)
            _exit(1);
        if (ending == WITHHOLDS)
            team_withhold_regions(&subgroup);
        if (ending != DIES)
            team_leave(&subgroup);
        _exit(0);
    }
    int status;
    cr_assert(waitpid(second, &status, 0) == second && status == 0);
    cr_assert_eq(team_join_subgroup(&world, where, 0, 2, &settings, &subgroup), SHMCCL_OK);
    team_leave(&subgroup);
    bool is_reused = segment_claim(world.segment, where.bytes).offset == where.offset;
    team_leave(&world);
    return is_reused;
}

Test(free_list, memory_that_a_dead_rank_or_a_stuck_gpu_may_still_write_is_not_reused)
{
    cr_expect(is_reused_after(LEAVES));
    cr_expect_not(is_reused_after(WITHHOLDS));
    cr_expect_not(is_reused_after(DIES));
}
