/* A good lobby with any damage, in a file of any length. The input says where, and what to write there. */
#include "shm/lobby.h"
#include "fuzz/fuzz.h"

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
    examine(memcpy(found, good, bytes), bytes, scene.rank % claimed_size, claimed_size);
    free(found);
    free(good);
    return 0;
}
