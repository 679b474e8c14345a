/* A good lobby with any damage, in a file of any length. The input says where, and what to write there. */
#include "analysis/fuzz/fuzz.h"
#include "base/numbers.h"
#include "bootstrap/control_block.h"
#include "monitor/snapshot.h"

#include <sys/mman.h>
#include <unistd.h>

struct scene {
    uint8_t size;
    uint8_t rank;
    uint8_t claimed_size;
    uint8_t is_cut;
    uint16_t length;
};

struct scratch {
    uint16_t offset;
    uint8_t value[4];
};

static void examine(struct lobby *lobby, size_t bytes, int rank, int size)
{
    if (lobby_is_spoiled(lobby, bytes))
        return;
    shmccl_status status = lobby_admit(lobby, bytes, "job", rank, size);
    if (status != SHMCCL_OK) {
        REQUIRE(status == SHMCCL_ERR_MISMATCH && strstr(shmccl_last_error(), "job"));
        return;
    }
    /* All that a rank relies on from here. */
    REQUIRE(bytes == lobby_bytes(size) && lobby->size == (uint32_t)size && lobby->file_end == bytes);
    REQUIRE(!lobby->failure && seat_presence(&lobby->seats[rank]) == PRESENCE_ABSENT);
    REQUIRE(strcmp(lobby->plate.version, shmccl_version()) == 0);
}

/* As `shmccl status` does. */
static void look_on(const void *lobby, size_t bytes, uint64_t stopped)
{
    int file = memfd_create("lobby", MFD_CLOEXEC);
    REQUIRE(file >= 0 && write(file, lobby, bytes) == (ssize_t)bytes);
    struct view view = view_take(file, 0);
    view.stopped = stopped;
    for (int rank = 0; view.lobby && rank < (int)view.lobby->size; rank++) {
        char buffer[VIEW_RANK_BYTES];
        struct text lines = text_over(buffer, sizeof buffer);
        view_write_rank(&view, rank, &lines);
        view_write_stragglers(&view, &lines);
        for (const char *at = buffer; *at; at++)
            REQUIRE(*at == '\n' || printable(*at) == *at);
    }
    free(view.lobby);
    close(file);
}

/* Each rank has a lane, which lies over the lobby, and a wait, so that little damage reaches their readers.
 */
static void post_notices(struct lobby *lobby)
{
    for (uint32_t rank = 0; rank < lobby->size; rank++) {
        struct notice *notice = &lobby->seats[rank].notice;
        notice->lanes[LANE_HOST] = (struct lane_place){LINE_BYTES, 2 * LINE_BYTES, 1};
        notice_post_wait(notice, 0,
                         &(struct wait_report){.seconds = 1, .missing = 1, .activity = {"a call"}});
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scene scene;
    struct scratch scratch;
    if (size < sizeof scene)
        return 0;
    memcpy(&scene, data, sizeof scene);
    int ranks = 1 + scene.size % 4;
    size_t whole = lobby_bytes(ranks);
    struct lobby *good = memset(aligned_alloc(LINE_BYTES, whole), 0, whole);
    lobby_furnish(good, "job", ranks);
    post_notices(good);
    for (size_t at = sizeof scene; at + sizeof scratch <= size; at += sizeof scratch) {
        memcpy(&scratch, data + at, sizeof scratch);
        memcpy((char *)good + scratch.offset * sizeof scratch.value % whole, scratch.value,
               sizeof scratch.value);
    }

    /* A block of the file's length, so that the sanitizer sees any access beyond it. */
    size_t bytes = scene.is_cut % 2 ? 1 + scene.length % whole : whole;
    void *found;
    REQUIRE(posix_memalign(&found, LINE_BYTES, bytes) == 0);
    int claimed_size = 1 + scene.claimed_size % SHMCCL_MAX_RANKS;
    look_on(good, bytes, scene.rank);
    examine(memcpy(found, good, bytes), bytes, scene.rank % claimed_size, claimed_size);
    free(found);
    free(good);
    return 0;
}
