#include "gpu_check/check.h"

#include "base/numbers.h"

#include <err.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RANKS 8

struct check check;

char *formatted(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        errx(EXIT_FAILURE, "out of memory");
    return text;
}

char *rest_of_line(const char *start)
{
    return formatted("%.*s", (int)strcspn(start, "\n"), start);
}

const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int rank_count(void)
{
    return (int)larger(2, smaller(check.gpus, MOST_RANKS));
}

const char *only_first_gpu(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return formatted("CUDA_VISIBLE_DEVICES=%.*s", visible ? (int)strcspn(visible, ",") : 1,
                     visible ? visible : "0");
}

struct variant variant_of(const char *route, bool spins)
{
    return (struct variant){
        .name = formatted("%s%s", route, check.gpus > 1 ? "" : (spins ? ", spinning" : ", gated")),
        .route = route,
        .variables = {formatted("SHMCCL_ROUTE=%s", route),
                      spins ? "SHMCCL_SHARED_GPU=spin" : "SHMCCL_SHARED_GPU=gated"},
        .spins_on_one_gpu = spins};
}

const struct variant *variants(void)
{
    static const char *const routes[] = {"mapped", "memcpy", "mixed", "staged", "p2p"};
    static struct variant list[2 * LENGTH_OF(routes) + 1];
    size_t count = 0;
    for (size_t index = 0; index < LENGTH_OF(routes); index++)
        list[count++] = variant_of(routes[index], false);
    /* On the staged route only the host ever waits. */
    for (size_t index = 0; index < LENGTH_OF(routes) && check.gpus == 1; index++)
        if (strcmp(routes[index], "staged") != 0)
            list[count++] = variant_of(routes[index], true);
    return list;
}
