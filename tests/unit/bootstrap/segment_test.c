/* What a rank finds under its job's name: leftovers, other people's files, and damaged or foreign headers. */
#include "base/clock.h"
#include "bootstrap/rendezvous.h"
#include "monitor/control_block.h"
#include "support/injected_fault.h"
#include "support/sandbox.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE 2

struct planted {
    struct rendezvous_file rendezvous;
    struct control_block *control;
};

/* A valid control block, made as the first rank to arrive would make it. */
static struct planted plant(const char *job)
{
    struct planted planted;
    struct extent extent = {0, control_bytes(SIZE)};
    CHECK_OK(rendezvous_lock(job, 60, &planted.rendezvous));
    CHECK_OK(region_commit(planted.rendezvous.file, extent));
    CHECK_OK(region_map(planted.rendezvous.file, extent, (void **)&planted.control));
    control_init(planted.control, job, SIZE);
    CHECK_OK(rendezvous_enter(&planted.rendezvous));
    rendezvous_unlock(&planted.rendezvous);
    return planted;
}

static shmccl_status join(struct rank *rank)
{
    return shmccl_comm_init(rank->job, rank->index, SIZE, rank->config, &rank->comm);
}

/* A rank that attached to the leftover would fail: both ranks are registered in it already. */
static void find_a_leftover(struct rank *rank)
{
    const off_t *length = rank->argument;
    struct stat info;
    int witness = -1;
    if (rank->index == 0) {
        struct planted planted = plant(rank->job);
        planted.control->rank_states[0].presence = planted.control->rank_states[1].presence = PRESENCE_LEFT;
        region_unmap(planted.control);
        witness = shm_open(planted.rendezvous.name, O_RDWR, 0);
        CHECK(ftruncate(witness, *length) == 0, "cannot cut the file");
        close(planted.rendezvous.file);
    }
    ranks_barrier();
    CHECK_OK(join(rank));
    CHECK_OK(try_sum(rank, rank->comm, 64 * KIB));
    CHECK(witness < 0 || (fstat(witness, &info) == 0 && info.st_nlink == 0), "the leftover is still there");
    CHECK(witness < 0 || *length == 0 || info.st_size == *length, "the leftover was used");
}

Test(segment, a_leftover_of_any_length_is_replaced)
{
    const off_t lengths[] = {0, 1, 100, 4096, (off_t)control_bytes(SIZE), (off_t)MIB};
    for (size_t index = 0; index < LENGTH_OF(lengths); index++)
        ranks_run((struct team){.size = SIZE, .without_comm = true}, find_a_leftover, &lengths[index]);
}

static void remove_other_jobs_leftovers(struct rank *rank)
{
    if (rank->index == 0) {
        plant("waiting");
        struct planted killed = plant("killed");
        region_unmap(killed.control);
        close(killed.rendezvous.file);
        CHECK(sandbox_file_count() == 2, "the files are not there");
    }
    ranks_barrier();
    CHECK_OK(join(rank));
    glob_t found;
    CHECK(glob("/dev/shm/*.waiting.*", 0, NULL, &found) == 0 && sandbox_file_count() == 1,
          "the wrong files are left");
    globfree(&found);
    ranks_barrier();
}

Test(segment, init_removes_the_leftovers_of_other_jobs_and_spares_those_that_wait)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = SIZE, .before = sandbox_enter, .without_comm = true},
              remove_other_jobs_leftovers, NULL);
}

static void look_at_the_mode(struct rank *rank)
{
    glob_t found;
    struct stat info;
    umask(0);
    if (rank->index == 1) {
        while (sandbox_used_bytes() == 0)
            clock_sleep(1e-3);
        CHECK(glob("/dev/shm/*", 0, NULL, &found) == 0 && stat(found.gl_pathv[0], &info) == 0, "no file");
        CHECK((info.st_mode & 0777) == 0600, "the mode is %o", info.st_mode & 0777);
        globfree(&found);
    }
    CHECK_OK(join(rank));
}

Test(segment, is_open_to_its_owner_alone)
{
    sandbox_create("64m");
    ranks_run((struct team){.size = SIZE, .before = sandbox_enter, .without_comm = true}, look_at_the_mode,
              NULL);
}

enum damage {
    OPEN_TO_OTHERS,
    OTHER_OWNER,
    SYMBOLIC_LINK,
    MAGIC,
    VERSION,
    ENDLESS_VERSION,
    HUGE_SIZE,
    RANK_STATE_BYTES,
    FILE_END,
    CUT_IN_THE_VERSION_HEADER,
    CUT_IN_THE_RANK_STATES,
};

struct refusal {
    enum damage damage;
    shmccl_status status;
    const char *words;
};

static bool do_damage(enum damage damage, const struct rendezvous_file *rendezvous,
                      struct control_block *control)
{
    char path[256];
    snprintf(path, sizeof path, "/dev/shm%s", rendezvous->name);
    switch (damage) {
    case OPEN_TO_OTHERS:
        return fchmod(rendezvous->file, 0666) == 0;
    case OTHER_OWNER:
        return fchown(rendezvous->file, geteuid() + 1, (gid_t)-1) == 0;
    case SYMBOLIC_LINK:
        return rename(path, "/dev/shm/target") == 0 && symlink("target", path) == 0;
    case MAGIC:
        return ++control->version_header.magic[0];
    case VERSION:
        return snprintf(control->version_header.version, sizeof control->version_header.version, "99.0.0");
    case ENDLESS_VERSION:
        return memset(control->version_header.version, '9', sizeof control->version_header.version);
    case HUGE_SIZE:
        return control->size |= UINT32_MAX;
    case RANK_STATE_BYTES:
        return control->rank_state_bytes += LINE_BYTES;
    case FILE_END:
        return --control->file_end;
    case CUT_IN_THE_VERSION_HEADER:
        return ftruncate(rendezvous->file, 20) == 0;
    case CUT_IN_THE_RANK_STATES:
        return ftruncate(rendezvous->file, sizeof *control) == 0;
    }
    return false;
}

static void find_damage(struct rank *rank)
{
    const struct refusal *refusal = rank->argument;
    struct planted planted = plant(rank->job);
    CHECK(do_damage(refusal->damage, &planted.rendezvous, planted.control), "cannot do the damage");
    struct resource_counts before = count_resources();
    CHECK_ERROR(join(rank), refusal->status, refusal->words);
    check_no_leak(before);
    CHECK(refusal->damage == CUT_IN_THE_VERSION_HEADER ||
              planted.control->rank_states[0].presence == PRESENCE_ABSENT,
          "the rank registered");
    /* Those who wait there learn why the rank will not come. */
    if (refusal->damage == VERSION)
        CHECK(planted.control->version_header.has_rejection &&
                  strstr(planted.control->version_header.rejection, refusal->words),
              "no rejection was left");
    shm_unlink(planted.rendezvous.name);
}

static void expect_refusal(struct refusal refusal, rank_function *before)
{
    ranks_run((struct team){1, "timeout=5", .before = before, .without_comm = true}, find_damage, &refusal);
}

Test(segment, that_others_can_open_or_that_is_a_link_is_refused)
{
    sandbox_create("64m");
    expect_refusal((struct refusal){OPEN_TO_OTHERS, SHMCCL_ERR_SYSTEM, "is open to others"}, sandbox_enter);
    expect_refusal((struct refusal){SYMBOLIC_LINK, SHMCCL_ERR_SYSTEM, "cannot open /dev/shm/"},
                   sandbox_enter);
}

Test(segment, of_another_user_is_refused)
{
    FILE *probe = tmpfile();
    if (!probe || fchown(fileno(probe), geteuid() + 1, (gid_t)-1) != 0)
        cr_skip_test("this user may not give a file away");
    fclose(probe);
    expect_refusal((struct refusal){OTHER_OWNER, SHMCCL_ERR_SYSTEM, "belongs to another user"}, NULL);
}

Test(segment, of_another_version_is_refused_and_both_sides_are_told)
{
    expect_refusal((struct refusal){VERSION, SHMCCL_ERR_MISMATCH, "was begun by shmccl 99.0.0;"}, NULL);
    expect_refusal((struct refusal){ENDLESS_VERSION, SHMCCL_ERR_MISMATCH, "9; all ranks need"}, NULL);
}

Test(segment, with_a_damaged_header_is_refused)
{
    static const enum damage damages[] = {
        MAGIC, HUGE_SIZE, RANK_STATE_BYTES, FILE_END, CUT_IN_THE_VERSION_HEADER, CUT_IN_THE_RANK_STATES};
    for (size_t index = 0; index < LENGTH_OF(damages); index++)
        expect_refusal((struct refusal){damages[index], SHMCCL_ERR_MISMATCH, "damaged"}, NULL);
}

static void time_out_after_damage(struct rank *rank)
{
    struct planted planted = rank->index == 0 ? plant(rank->job) : (struct planted){0};
    ranks_barrier();
    CHECK_OK(join(rank));
    if (planted.control) {
        planted.control->size = 1;
        CHECK_OK(shmccl_comm_set_timeout(rank->comm, 0.1));
        CHECK_ERROR(shmccl_barrier(rank->comm), SHMCCL_ERR_TIMEOUT, "rank 1 (pid");
        CHECK(!strchr(shmccl_last_error(), '\n'), "a rank state beyond the control block was read: %s",
              shmccl_last_error());
    }
    ranks_barrier();
}

Test(segment, whose_size_is_damaged_later_costs_a_timeout_only_its_rank_statuses)
{
    ranks_run((struct team){.size = SIZE, .without_comm = true}, time_out_after_damage, NULL);
}
