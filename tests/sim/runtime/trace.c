#include "runtime/trace.h"

#include "runtime/process.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static int trace_file(void)
{
    static int descriptor = -1;
    static bool has_tried;
    const char *path = has_tried ? NULL : getenv(TRACE_VARIABLE);
    has_tried = true;
    if (path && (descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0)
        violation(cudaSuccess, "cannot write %s: %s", path, strerror(errno));
    return descriptor;
}

void trace_note_dependency(trace_list *dependencies, uint64_t sequence)
{
    if (trace_file() < 0)
        return;
    dependencies->sequences = reserve_one_more(dependencies->sequences, dependencies->count, sizeof sequence);
    dependencies->sequences[dependencies->count++] = sequence;
}

void trace_operation(uint64_t sequence, int gpu, const char *label, const trace_list *dependencies)
{
    if (trace_file() < 0)
        return;
    json_t *after = json_array();
    for (size_t i = 0; i < dependencies->count; i++)
        json_array_append_new(after, json_integer((json_int_t)dependencies->sequences[i]));
    json_t *record = json_pack("{s:i, s:I, s:i, s:s, s:o}", "process", (int)process.serial, "id",
                               (json_int_t)sequence, "gpu", gpu, "kind", label, "after", after);
    char *text = json_dumps(record, 0);
    /* One write, so that the lines of several processes do not mix. */
    if (!text || writev(trace_file(), (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2) < 0)
        violation(cudaSuccess, "cannot write the trace: %s", strerror(errno));
    free(text);
    json_decref(record);
}
