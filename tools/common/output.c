#include "tools/common/output.h"

#include "base/parse.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINE_WIDTH 80

bool output_has_colour(FILE *stream)
{
    const char *terminal = getenv("TERM");
    return isatty(fileno(stream)) && parse_is_blank(getenv("NO_COLOR")) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

const char *output_style(enum style style)
{
    static const char *const sequences[] = {
        [STYLE_PLAIN] = "\033[0m", [STYLE_BOLD] = "\033[1m",     [STYLE_DIM] = "\033[2m",
        [STYLE_GOOD] = "\033[32m", [STYLE_WARNING] = "\033[33m", [STYLE_BAD] = "\033[31m",
    };
    return output_has_colour(stdout) ? sequences[style] : "";
}

int output_error(const char *format, ...)
{
    char buffer[2 * ERROR_TEXT_BYTES];
    struct text message = text_over(buffer, sizeof buffer);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fprintf(stderr, "shmccl: %s\n", buffer);
    return EXIT_FAILURE;
}

void output_progress(const char *format, ...)
{
    if (!output_has_colour(stderr))
        return;
    char line[LINE_WIDTH];
    struct text text = text_over(line, sizeof line);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\r\033[K%s", line);
}

void output_wrapped(int indent, const char *text)
{
    for (int column = indent; *text; text += strspn(text, " ")) {
        int length = (int)strcspn(text, " \n");
        if (length == 0 || (column > indent && column + 1 + length > LINE_WIDTH)) {
            text += length == 0;
            column = printf("\n%*s", indent, "") - 1;
        } else {
            column += printf("%s%.*s", column > indent ? " " : "", length, text);
            text += length;
        }
    }
    putchar('\n');
}

void output_entry(const char *label, int column, const char *text)
{
    int used = printf("  %s", label);
    if (used + 2 > column) {
        putchar('\n');
        used = 0;
    }
    printf("%*s", column - used, "");
    output_wrapped(column, text);
}

int output_json(json_t *document)
{
    char *text = json_dumps(document, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    json_decref(document);
    if (!text)
        return output_error("cannot put the result into JSON");
    puts(text);
    free(text);
    return EXIT_SUCCESS;
}
