/* A valid control block with any damage, in a file of any length. The input says what to write where. */
#include "monitor/control_block.h"
#include "analysis/fuzz/fuzz.h"
#include "base/numbers.h"
#include "monitor/snapshot.h"

#include <sys/mman.h>
#include <unistd.h>

struct fuzz_case {
    uint8_t size;
    uint8_t rank;
    uint8_t claimed_size;
    uint8_t is_cut;
    uint16_t length;
};

struct damage {
    uint16_t offset;
    uint8_t value[4];
};

static void examine(struct control_block *control, size_t bytes, int rank, int size)
{
    if (control_is_stale(control, bytes))
        return;
    shmccl_status status = control_admit(control, bytes, "job", rank, size);
    if (status != SHMCCL_OK) {
        REQUIRE(status == SHMCCL_ERR_MISMATCH && strstr(shmccl_last_error(), "job"));
        return;
    }
    /* All that a rank relies on from here. */
    REQUIRE(bytes == control_bytes(size) && control->size == (uint32_t)size && control->file_end == bytes);
    REQUIRE(!control->failure && rank_state_presence(&control->rank_states[rank]) == PRESENCE_ABSENT);
    REQUIRE(strcmp(control->version_header.version, shmccl_version()) == 0);
}

/* As `shmccl status` does. */
static void show_status(const void *control, size_t bytes, uint64_t stopped)
{
    int file = memfd_create("control block", MFD_CLOEXEC);
    REQUIRE(file >= 0 && write(file, control, bytes) == (ssize_t)bytes);
    struct snapshot snapshot = snapshot_take(file, 0);
    snapshot.stopped = stopped;
    for (int rank = 0; snapshot.control && rank < (int)snapshot.control->size; rank++) {
        char buffer[SNAPSHOT_RANK_BYTES];
        struct text lines = text_over(buffer, sizeof buffer);
        snapshot_write_rank(&snapshot, rank, &lines);
        snapshot_write_stragglers(&snapshot, &lines);
        for (const char *at = buffer; *at; at++)
            REQUIRE(*at == '\n' || printable(*at) == *at);
    }
    free(snapshot.control);
    close(file);
}

/* Gives each rank a wait, and a lane over the control block itself, so their readers are fuzzed too. */
static void post_status_records(struct control_block *control)
{
    for (uint32_t rank = 0; rank < control->size; rank++) {
        struct status_record *status_record = &control->rank_states[rank].status_record;
        status_record->lanes[LANE_HOST] = (struct lane_location){LINE_BYTES, 2 * LINE_BYTES, 1, rank % 2};
        wait_board_post(rank % 2 ? &status_record->wait_anywhere : &status_record->wait_here,
                        &(struct wait_report){.seconds = 1, .missing = 1, .activity = {"a call"}});
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fuzz_case fuzz_case;
    struct damage damage;
    if (size < sizeof fuzz_case)
        return 0;
    memcpy(&fuzz_case, data, sizeof fuzz_case);
    int ranks = 1 + fuzz_case.size % 4;
    size_t whole = control_bytes(ranks);
    struct control_block *good = memset(aligned_alloc(LINE_BYTES, whole), 0, whole);
    control_init(good, "job", ranks);
    post_status_records(good);
    for (size_t at = sizeof fuzz_case; at + sizeof damage <= size; at += sizeof damage) {
        memcpy(&damage, data + at, sizeof damage);
        memcpy((char *)good + damage.offset * sizeof damage.value % whole, damage.value, sizeof damage.value);
    }

    /* A block of the file's length, so that the sanitizer sees any access beyond it. */
    size_t bytes = fuzz_case.is_cut % 2 ? 1 + fuzz_case.length % whole : whole;
    void *found;
    REQUIRE(posix_memalign(&found, LINE_BYTES, bytes) == 0);
    int claimed_size = 1 + fuzz_case.claimed_size % SHMCCL_MAX_RANKS;
    show_status(good, bytes, fuzz_case.rank);
    examine(memcpy(found, good, bytes), bytes, fuzz_case.rank % claimed_size, claimed_size);
    free(found);
    free(good);
    return 0;
}
