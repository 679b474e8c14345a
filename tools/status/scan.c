#include "tools/status/scan.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "monitor/thread.h"
#include "tools/common/output.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

/* A rank whose heartbeat stands still for this many ticks of its monitor is stopped. */
#define SILENT_TICKS 25
#define TICKS_PER_SAMPLE 5
/* No process can map more communicators than make it skip this many, so a larger number is damage. */
#define MOST_SKIPPED_TICKS 1000

static uint64_t ranks_here(const struct control_block *control)
{
    return control_find_ranks(control, (int)control->size, PRESENCE_HERE);
}

static struct phrase key_of(uint64_t number)
{
    return phrase_format("%" PRIx64, number);
}

/* ---- Reading a file ---- */

static void add(struct survey *survey, struct snapshot snapshot, bool is_wanted)
{
    if ((survey->count & (survey->count - 1)) == 0)
        survey->communicators =
            reallocarray(survey->communicators, 2 * survey->count + 1, sizeof *survey->communicators);
    if (!survey->communicators)
        exit(output_error("out of memory"));
    survey->communicators[survey->count++] = (struct communicator){snapshot, is_wanted, snapshot.control};
}

/* `seen` has the index of each subgroup that has been read, by its offset. A damaged list may be a circle. */
static void add_subgroups(struct survey *survey, int file, uint64_t link, json_t *seen, bool is_wanted)
{
    for (size_t steps = 0; link && steps <= json_object_size(seen); steps++) {
        uint64_t rank = link % SHMCCL_MAX_RANKS;
        struct phrase key = key_of(link - rank);
        if (!json_object_get(seen, key.text)) {
            struct snapshot snapshot = snapshot_take(file, link - rank);
            if (!snapshot.control)
                return;
            json_object_set_new(seen, key.text, json_integer((json_int_t)survey->count));
            add(survey, snapshot, is_wanted);
        }
        const struct control_block *control =
            survey->communicators[json_integer_value(json_object_get(seen, key.text))].snapshot.control;
        link = rank < control->size ? control->rank_states[rank].status_record.next_subgroup : 0;
    }
}

void survey_add_file(struct survey *survey, int file, bool is_wanted)
{
    struct snapshot first = snapshot_take(file, 0);
    if (!first.control) {
        struct control_block front;
        if (is_wanted && pread(file, &front, sizeof front, 0) == sizeof front &&
            *front.version_header.magic && !control_is_readable(&front))
            output_error("warning: a job is left out, since another version of shmccl runs it");
        return;
    }
    survey->files = reallocarray(survey->files, survey->file_count + 1, sizeof *survey->files);
    if (!survey->files)
        exit(output_error("out of memory"));
    survey->files[survey->file_count++] = file;
    json_t *seen = json_pack("{sI}", key_of(0).text, (json_int_t)survey->count);
    add(survey, first, is_wanted);
    for (uint32_t rank = 0; rank < first.control->size; rank++)
        add_subgroups(survey, file, first.control->rank_states[rank].status_record.next_subgroup, seen,
                      is_wanted);
    json_decref(seen);
}

static void keep_if(struct survey *survey, bool (*matches)(const struct communicator *))
{
    size_t kept = 0;
    for (size_t index = 0; index < survey->count; index++) {
        struct communicator next = survey->communicators[index];
        survey->communicators[index].snapshot.control = NULL;
        if (matches(&next))
            survey->communicators[kept++] = next;
        else
            free(next.snapshot.control);
    }
    survey->count = kept;
}

/* ---- Jobs ---- */

static bool has_live_rank(const struct communicator *communicator)
{
    return ranks_here(communicator->snapshot.control) != 0;
}

static bool is_wanted(const struct communicator *communicator)
{
    return communicator->is_wanted;
}

static int compare_ages(const struct control_block *a, const struct control_block *b)
{
    if (a->created != b->created)
        return a->created < b->created ? -1 : 1;
    return (a->identity > b->identity) - (a->identity < b->identity);
}

static int compare_communicators(const void *first, const void *second)
{
    const struct communicator *a = first;
    const struct communicator *b = second;
    int order = compare_ages(a->job, b->job);
    return order ? order : compare_ages(a->snapshot.control, b->snapshot.control);
}

/* Both take the older job, and are wanted if one is. Tells whether that changed either. */
static bool merge(struct communicator *a, struct communicator *b)
{
    bool differ = a->job != b->job || a->is_wanted != b->is_wanted;
    a->job = b->job = compare_ages(a->job, b->job) < 0 ? a->job : b->job;
    a->is_wanted = b->is_wanted = a->is_wanted || b->is_wanted;
    return differ;
}

/* Merges each communicator with the first one of each of its processes, until nothing changes. */
static void join_jobs(struct survey *survey)
{
    json_t *first_of_process = json_object();
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (size_t index = 0; index < survey->count; index++) {
            const struct control_block *control = survey->communicators[index].snapshot.control;
            for (uint64_t ranks = ranks_here(control); ranks; ranks &= ranks - 1) {
                struct phrase key = key_of(control->rank_states[__builtin_ctzll(ranks)].process);
                json_t *first = json_object_get(first_of_process, key.text);
                if (first)
                    has_changed |= merge(&survey->communicators[json_integer_value(first)],
                                         &survey->communicators[index]);
                else
                    json_object_set_new(first_of_process, key.text, json_integer((json_int_t)index));
            }
        }
    }
    json_decref(first_of_process);
}

/* ---- Stopped ranks ---- */

/* Clears the ranks whose hearts have beaten. Tells whether one of the others may yet do so. */
static bool sample(struct snapshot *snapshot, uint32_t ticks)
{
    const struct control_block *before = snapshot->control;
    struct control_block *later = snapshot_take(snapshot->file, snapshot->offset).control;
    bool is_same = later && later->identity == before->identity && later->size == before->size;
    bool is_early = false;
    snapshot->stopped &= is_same ? ranks_here(later) : 0;
    for (uint64_t ranks = snapshot->stopped; ranks; ranks &= ranks - 1) {
        int rank = __builtin_ctzll(ranks);
        if (later->rank_states[rank].heartbeat != before->rank_states[rank].heartbeat)
            snapshot->stopped &= ~rank_bit(rank);
        else
            is_early |=
                ticks < SILENT_TICKS + smaller(later->rank_states[rank].skipped_ticks, MOST_SKIPPED_TICKS);
    }
    free(later);
    return is_early;
}

static void find_stopped(struct survey *survey)
{
    for (size_t index = 0; index < survey->count; index++)
        survey->communicators[index].snapshot.stopped =
            ranks_here(survey->communicators[index].snapshot.control);
    bool is_early = survey->count > 0;
    for (uint32_t ticks = TICKS_PER_SAMPLE; is_early; ticks += TICKS_PER_SAMPLE) {
        clock_sleep(TICKS_PER_SAMPLE * MONITOR_TICK_SECONDS);
        is_early = false;
        for (size_t index = 0; index < survey->count; index++)
            if (survey->communicators[index].snapshot.stopped)
                is_early |= sample(&survey->communicators[index].snapshot, ticks);
    }
}

void survey_finish(struct survey *survey)
{
    keep_if(survey, has_live_rank);
    join_jobs(survey);
    keep_if(survey, is_wanted);
    if (survey->count > 0)
        qsort(survey->communicators, survey->count, sizeof *survey->communicators, compare_communicators);
    find_stopped(survey);
}

/* ---- The profile ---- */

/* The rank that knows the newest one. */
static const struct status_record *find_profile(const struct survey *survey, const struct control_block *job)
{
    const struct status_record *newest = NULL;
    for (size_t index = 0; index < survey->count; index++) {
        const struct control_block *control = survey->communicators[index].snapshot.control;
        for (uint32_t rank = 0; survey->communicators[index].job == job && rank < control->size; rank++) {
            const struct status_record *record = &control->rank_states[rank].status_record;
            if (record->profile_identity > (newest ? newest->profile_identity : 0))
                newest = record;
        }
    }
    return newest;
}

/* It may lie in the file of a communicator that has been destroyed, which its holders keep open. */
struct profile *survey_read_profile(const struct survey *survey, const struct control_block *job)
{
    const struct status_record *record = find_profile(survey, job);
    struct profile *copy = record ? malloc(sizeof *copy) : NULL;
    for (size_t index = 0; copy && index < survey->file_count; index++)
        if (pread(survey->files[index], copy, sizeof *copy, (off_t)record->profile_offset) == sizeof *copy &&
            copy->identity == record->profile_identity)
            return copy;
    free(copy);
    return NULL;
}

void survey_free(struct survey *survey)
{
    for (size_t index = 0; index < survey->count; index++)
        free(survey->communicators[index].snapshot.control);
    free(survey->communicators);
    free(survey->files);
}
