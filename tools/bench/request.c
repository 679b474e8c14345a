#include "tools/bench/request.h"

#include "base/numbers.h"
#include "base/parse.h"

#include <limits.h>
#include <string.h>

#define UNSET UINT64_MAX
#define LARGEST_SIZE (UINT64_C(1) << 46)
#define DEFAULT_LEAST_BYTES 8
#define DEFAULT_MOST_BYTES (32 * MIB)
#define DEFAULT_FACTOR 4
#define SIMULATED_MOST_BYTES (128 * KIB)

/* Options as they were parsed, before they are checked and turned into the request. */
struct raw_options {
    const char *dtypes;
    const char *ops;
    const char *sizes;
    uint64_t least, most, step;
    int factor;
    int placement;
    int aggregation;
    int blocking;
    uint64_t time;
};

/* Takes the next item off a list with commas. False at its end. */
static bool next_item(const char **list, struct phrase *item)
{
    if (!*list)
        return false;
    size_t length = strcspn(*list, ",");
    struct text text = text_over(item->text, sizeof item->text);
    text_add(&text, "%.*s", (int)length, *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;
    return true;
}

static const char *collective_name(int index)
{
    return operation_traits(&(struct operation){.collective = index})->name;
}

static const char *dtype_name(int index)
{
    return shmccl_dtype_name(index);
}

static const char *builtin_op_name(int index)
{
    return shmccl_op_name(index);
}

static const char *own_spelling(const char *word)
{
    static const char *const spellings[][2] = {
        {"half", "float16"}, {"float", "float32"}, {"double", "float64"}, {"alltoall", "all_to_all"}};
    for (size_t index = 0; index < LENGTH_OF(spellings); index++)
        if (parse_is_word(word, spellings[index][0]))
            return spellings[index][1];
    return word;
}

static void read_names(const struct usage *usage, const char *what, const char *list,
                       const char *(*name)(int), int count, bool *chosen)
{
    for (struct phrase item; next_item(&list, &item);) {
        struct phrase known;
        struct text text = text_over(known.text, sizeof known.text);
        bool is_known = false;
        for (int index = 0; index < count; index++) {
            text_add(&text, "%s, ", name(index));
            if (parse_is_word(item.text, "all") || parse_is_word(own_spelling(item.text), name(index)))
                is_known = chosen[index] = true;
        }
        if (!is_known)
            options_refuse(usage, "there is no %s \"%s\"; choose from %sor all", what, item.text, known.text);
    }
}

static bool add_size(struct request *request, uint64_t bytes)
{
    if (request->size_count == MOST_SIZES)
        return false;
    request->sizes[request->size_count++] = bytes;
    return true;
}

/* Multiplies by `factor` from one size to the next, or adds `step` if the factor is 0 or 1. */
static bool add_range(struct request *request, uint64_t least, uint64_t most, uint64_t step, int factor)
{
    for (uint64_t bytes = least; bytes <= most; bytes = factor > 1 ? larger(bytes * factor, 1) : bytes + step)
        if (!add_size(request, bytes))
            return false;
    return true;
}

static void read_list_of_sizes(const struct usage *usage, const char *list, struct request *request)
{
    for (struct phrase item; next_item(&list, &item);) {
        uint64_t bytes;
        if (!parse_size(item.text, &bytes) || bytes > LARGEST_SIZE || !add_size(request, bytes))
            options_refuse(usage, "--sizes has \"%s\", but it takes up to %d sizes such as 8,64K,25M",
                           item.text, MOST_SIZES);
    }
}

static void read_sizes(const struct usage *usage, struct raw_options raw, struct request *request)
{
    bool has_range = raw.least != UNSET || raw.most != UNSET || raw.step != UNSET || raw.factor;
    if (raw.sizes && has_range)
        options_refuse(usage, "--sizes excludes -b, -e, -i and -f");
    read_list_of_sizes(usage, raw.sizes, request);
    if (!has_range)
        return;

    if (raw.least == UNSET && raw.step == UNSET && !raw.factor)
        raw.factor = DEFAULT_FACTOR;
    if (raw.least == UNSET)
        raw.least = smaller(DEFAULT_LEAST_BYTES, raw.most);
    if (raw.most == UNSET)
        raw.most = larger(raw.least, DEFAULT_MOST_BYTES);
    if (raw.least > raw.most)
        options_refuse(usage, "--minbytes is above --maxbytes");
    if (raw.most > LARGEST_SIZE)
        options_refuse(usage, "no buffer can hold %s", phrase_bytes(raw.most).text);
    uint64_t step = raw.step == UNSET ? MIB : smaller(raw.step, 2 * LARGEST_SIZE);
    if (!add_range(request, raw.least, raw.most, step, raw.factor))
        options_refuse(usage, "that makes more than %d sizes; raise -i, or use -f 2", MOST_SIZES);
}

static void refuse_conflicts(const struct usage *usage, const struct request *request)
{
    if (request->root >= request->start.ranks)
        options_refuse(usage, "--root is %d, but there are only %d ranks", request->root,
                       request->start.ranks);
    if (request->method.graph_launches && !request->start.wants_gpu)
        options_refuse(usage, "--cudagraph needs GPU buffers");
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (int op = 0; op < OP_COUNT; op++)
            if (request->dtypes[dtype] && request->ops[op] && op_applies(op, dtype))
                return;
    options_refuse(usage, "--op has no operation that applies to a type of --datatype");
}

static shmccl_status interpret(const struct usage *usage, const struct raw_options *raw,
                               const char *collectives, struct request *request, struct session *session)
{
    read_names(usage, "collective", collectives, collective_name, OPERATION_KINDS, request->collectives);
    read_names(usage, "type", raw->dtypes, dtype_name, DTYPE_COUNT, request->dtypes);
    read_names(usage, "operation", raw->ops, builtin_op_name, OP_SCALED_SUM, request->ops);
    read_sizes(usage, *raw, request);
    request->placements[OUT_OF_PLACE] = raw->placement != IN_PLACE;
    request->placements[IN_PLACE] = raw->placement != OUT_OF_PLACE;
    request->method.aggregation = raw->aggregation;
    request->method.is_blocking = raw->blocking;
    request->method.seconds = (double)raw->time * 1e-9;
    TRY(start_resolve(usage, &request->start, session));
    refuse_conflicts(usage, request);
    return SHMCCL_OK;
}

shmccl_status request_read(int argc, char **argv, struct request *request, struct session *session)
{
    static const char *const placements[] = {"out", "in", "both", NULL};
    struct raw_options raw = {"float32",
                              "sum",
                              .least = UNSET,
                              .most = UNSET,
                              .step = UNSET,
                              .placement = PLACEMENT_COUNT,
                              .aggregation = AGGREGATE_MEAN};
    *request = (struct request){.method = {.checks = 1, .warmups = 1}};
    struct method *method = &request->method;
    const struct command_option options[] = {
        START_OPTIONS(request->start),
        {"minbytes", "SIZE", "The first size. Default: 8, growing 4 times a row.", 'b', .bytes = &raw.least},
        {"maxbytes", "SIZE", "The last size. Default: 32M.", 'e', .bytes = &raw.most},
        {"stepbytes", "SIZE", "Add this from row to row. Default after -b: 1M.", 'i', .bytes = &raw.step},
        {"stepfactor", "N", "Multiply by this from row to row.", 'f', .number = &raw.factor, .least = 1,
         .most = 1024},
        {"sizes", "LIST", "Exactly these sizes, such as 8,64K,25M.", .text = &raw.sizes},
        {"datatype", "LIST", "Element types, or all. Default: float32.", 'd', .text = &raw.dtypes},
        {"op", "LIST", "Reductions, or all. Default: sum.", 'o', .text = &raw.ops},
        {"root", "RANK", "Default: 0.", 'r', .number = &request->root, .most = SHMCCL_MAX_RANKS - 1},
        {"iters", "N", "Timed calls. Default: 20.", 'n', .number = &method->iterations, .least = 1,
         .most = INT_MAX},
        {"time", "TIME", "Make as many calls as fill this time, such as 50ms.", .nanoseconds = &raw.time},
        {"warmup_iters", "N", "Calls before the clock starts. Default: 1.", 'w', .number = &method->warmups,
         .most = INT_MAX},
        {"check", "N", "Calls whose results are verified. Default: 1.", 'c', .number = &method->checks,
         .most = INT_MAX},
        {"average", "N", "Show rank 0's time (0), the mean (1, the default), the least (2) or the most (3).",
         'a', .number = &raw.aggregation, .most = AGGREGATE_MAX},
        {"blocking", "0|1", "Wait for each call before the next.", 'z', .number = &raw.blocking, .most = 1},
        {"cudagraph", "N", "Capture the calls, and launch the graph N times.", 'G',
         .number = &method->graph_launches, .most = INT_MAX},
        {"unalign", "N", "Shift the buffers by N elements.", 'u', .number = &method->offset, .most = 4096},
        {"place", "in|out|both", "In place, out of place, or both (the default).", .choice = &raw.placement,
         .choices = placements},
        {"json", NULL, "Print one JSON document, with each row's plan.", .flag = &request->wants_json},
        {0},
    };
    const struct usage usage = {
        .command = "bench",
        .operands = "[COLLECTIVE,...]",
        .description = "Times and verifies collectives, with the flags, columns and formulas of nccl-tests. "
                       "The collectives are all_reduce (the default), broadcast, reduce, all_gather, "
                       "reduce_scatter, gather, scatter, all_to_all, barrier and sendrecv, or all. "
                       "It starts its own ranks, or runs as one rank under any launcher.",
        .example = "shmccl bench all_gather -b 8 -e 128M -f 2",
        .options = options,
    };
    /* Options may also follow the operand. The second parse takes the operand as its argv[0]. */
    char **operand = options_parse(&usage, argc, argv);
    char **surplus = *operand ? options_parse(&usage, argc - (int)(operand - argv), operand) : operand;
    if (*surplus)
        options_refuse(&usage, "\"%s\" is one word too many; join collectives with commas", *surplus);
    return interpret(&usage, &raw, *operand ? *operand : "all_reduce", request, session);
}

void request_complete(struct request *request, bool is_simulated)
{
    if (request->size_count == 0)
        add_range(request, DEFAULT_LEAST_BYTES, is_simulated ? SIMULATED_MOST_BYTES : DEFAULT_MOST_BYTES, 0,
                  DEFAULT_FACTOR);
    request->method.times_barriers = request->wants_json;
    if (request->method.iterations == 0)
        request->method.iterations = is_simulated || request->method.seconds > 0 ? 1 : 20;
}
