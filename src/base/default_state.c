#include "base/default_state.h"

#include <fenv.h>
#include <locale.h>
#include <stdio.h>

/* A compiler moves arithmetic across fesetenv, but not out of a function that it cannot see. */
void default_state_run(void (*function)(void *argument), void *argument)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* glibc and musl allocate nothing for it */
    locale_t callers_locale = uselocale(plain);
    fenv_t callers_environment;
    fegetenv(&callers_environment);
    fesetenv(FE_DFL_ENV);
    void (*volatile opaque)(void *) = function;
    opaque(argument);
    fesetenv(&callers_environment);
    uselocale(callers_locale);
    if (plain)
        freelocale(plain);
}

struct printing {
    char *buffer;
    size_t capacity;
    const char *format;
    va_list arguments;
    int length;
};

static void print(void *argument)
{
    struct printing *printing = argument;
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it cannot follow the call through a pointer */
    printing->length = vsnprintf(printing->buffer, printing->capacity, printing->format, printing->arguments);
}

int default_state_format(char *buffer, size_t capacity, const char *format, va_list arguments)
{
    struct printing printing = {.buffer = buffer, .capacity = capacity, .format = format};
    va_copy(printing.arguments, arguments);
    default_state_run(print, &printing);
    va_end(printing.arguments);
    return printing.length;
}
