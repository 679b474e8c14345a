/* What streams and events leave free to run at once on the memcpy route, from the simulator's trace. */
#include "api/common/cases.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROUNDS 8
#define CHUNK_BYTES 256
#define MOST_OPERATIONS 1024

enum kind {
    OTHER,
    UPLOAD,
    DOWNLOAD,
    KERNEL
};

static struct {
    int count;
    json_int_t ids[MOST_OPERATIONS];
    enum kind kinds[MOST_OPERATIONS];
    bool follows[MOST_OPERATIONS][MOST_OPERATIONS];
} trace;

static char path[] = P_tmpdir "/shmccl-trace-XXXXXX";
static off_t *end_of_attach; /* in that file */

static void start_tracing(struct rank *rank)
{
    if (rank->index == 0)
        setenv("GPUSIM_TRACE", path, 1);
}

static void one_all_reduce(struct rank *rank)
{
    const size_t *shards = rank->argument;
    struct stat file;
    if (rank->index == 0 && stat(path, &file) == 0)
        *end_of_attach = file.st_size;
    check_call(rank, (struct call){ALL_REDUCE, SHMCCL_INT8, SHMCCL_SUM, ROUNDS * CHUNK_BYTES * *shards,
                                   .in_place = true});
}

static void add_operation(const json_t *operation)
{
    const char *kind = json_string_value(json_object_get(operation, "kind"));
    int index = trace.count++;
    cr_assert_lt(index, MOST_OPERATIONS);
    trace.ids[index] = json_integer_value(json_object_get(operation, "id"));
    trace.kinds[index] = strcmp(kind, "copy up") == 0     ? UPLOAD
                         : strcmp(kind, "copy down") == 0 ? DOWNLOAD
                         : strcmp(kind, "kernel") == 0    ? KERNEL
                                                          : OTHER;
    size_t place;
    const json_t *id;
    json_array_foreach(json_object_get(operation, "after"), place, id)
    {
        for (int earlier = 0; earlier < index; earlier++)
            for (int other = 0; other <= earlier && trace.ids[earlier] == json_integer_value(id); other++)
                trace.follows[index][other] |= other == earlier || trace.follows[earlier][other];
    }
}

static bool are_free(int a, int b)
{
    return !trace.follows[a][b] && !trace.follows[b][a];
}

static bool can_run_beside_both_copies(int kernel)
{
    for (int up = 0; up < trace.count; up++)
        for (int down = 0; down < trace.count && trace.kinds[up] == UPLOAD && are_free(kernel, up); down++)
            if (trace.kinds[down] == DOWNLOAD && are_free(kernel, down) && are_free(up, down))
                return true;
    return false;
}

/* Of rank 0's reductions, those that an upload and a download may both overlap. */
static int count_overlapped_reductions(int size, size_t shards, const char *settings)
{
    FILE *file = fdopen(mkstemp(path), "r");
    cr_assert_not_null(file);
    struct team team = {.size = size, .settings = settings, .on_gpu = true, .before = start_tracing};
    end_of_attach = shared_memory(sizeof *end_of_attach);
    ranks_run(team, one_all_reduce, &shards);
    fseeko(file, *end_of_attach, SEEK_SET);
    unlink(path);
    for (json_t *line; (line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(line))
        add_operation(line);
    fclose(file);
    int overlapped = 0;
    for (int index = 0; index < trace.count; index++)
        overlapped += trace.kinds[index] == KERNEL && can_run_beside_both_copies(index);
    return overlapped;
}

/* The last reduction has no later chunk to overlap with. */
SIMULATED_TEST(overlap, of_upload_reduction_and_download_is_free_in_direct, "4x4090")
{
    if (box_excuses(ONE_QUEUE, "nothing overlaps"))
        return;
    cr_assert_geq(count_overlapped_reductions(4, 4, "algo=direct route=memcpy piece=256"), ROUNDS - 1);
}

SIMULATED_TEST(overlap, of_upload_reduction_and_download_is_free_in_oneshot, "2x4090")
{
    if (box_excuses(ONE_QUEUE, "nothing overlaps"))
        return;
    cr_assert_geq(count_overlapped_reductions(2, 1, "algo=oneshot route=memcpy piece=256"), ROUNDS - 1);
}

SIMULATED_TEST(overlap, is_not_found_where_one_kernel_does_everything, "2x4090")
{
    cr_assert_eq(count_overlapped_reductions(2, 2, "algo=direct route=mapped piece=256"), 0);
}
