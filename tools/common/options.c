#include "tools/common/options.h"

#include "base/parse.h"
#include "base/text.h"
#include "tools/common/output.h"

#include <assert.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define MAX_OPTIONS 40
#define HELP_COLUMN 24
/* What getopt returns for the first row, if that has no letter. */
#define FIRST_CODE 256

void options_refuse(const struct usage *usage, const char *format, ...)
{
    char buffer[ERROR_TEXT_BYTES];
    struct text message = text_over(buffer, sizeof buffer);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&message, format, arguments);
    va_end(arguments);
    output_error("%s\nTry `shmccl %s --help`.", buffer, usage->command);
    exit(EXIT_USAGE);
}

static void print_option(const struct command_option *option)
{
    struct phrase label;
    struct text text = text_over(label.text, sizeof label.text);
    if (option->letter)
        text_add(&text, "-%c, ", option->letter);
    text_add(&text, "%s--%s", option->letter ? "" : "    ", option->name);
    if (option->value)
        text_add(&text, " %s", option->value);
    output_entry(label.text, HELP_COLUMN, option->help);
}

static void print_help(const struct usage *usage)
{
    printf("Usage: shmccl %s [OPTION]...%s%s\n\n", usage->command, usage->operands ? " " : "",
           usage->operands ? usage->operands : "");
    output_wrapped(0, usage->description);
    printf("\nOptions:\n");
    for (const struct command_option *option = usage->options; option->name; option++)
        print_option(option);
    print_option(&(struct command_option){"help", NULL, "Show this text.", .letter = 'h'});
    printf("\nExample:\n  %s\n", usage->example);
}

static bool parse_number(const struct command_option *option, const char *given)
{
    char *rest;
    long long number = strtoll(given, &rest, 10);
    *option->number = (int)number;
    return rest != given && parse_is_blank(rest) && number >= option->least && number <= option->most;
}

static void store(const struct usage *usage, const struct command_option *option, const char *given)
{
    struct phrase takes;
    struct text text = text_over(takes.text, sizeof takes.text);
    if (option->flag)
        *option->flag = true;
    else if (option->text)
        *option->text = given;
    else if (option->number && !parse_number(option, given))
        text_add(&text, "a whole number from %d to %d", option->least, option->most);
    else if (option->bytes && !parse_size(given, option->bytes))
        text_add(&text, "a size such as 4096, 4M or 4 MiB");
    else if (option->nanoseconds && !parse_duration(given, option->nanoseconds))
        text_add(&text, "seconds, or a time such as 500ms or 10min");
    else if (option->choice && !parse_choice(given, option->choices, option->choice))
        for (const char *const *choice = option->choices; *choice; choice++)
            text_add(&text, "%s%s", choice == option->choices ? "" : choice[1] ? ", " : " or ", *choice);
    if (text.length > 0)
        options_refuse(usage, "--%s is \"%s\", but it takes %s", option->name, given, takes.text);
}

struct getopt_tables {
    char letters[2 * MAX_OPTIONS + 4];
    struct option names[MAX_OPTIONS + 2];
};

static void make_tables(const struct command_option *options, struct getopt_tables *tables)
{
    struct text letters = text_over(tables->letters, sizeof tables->letters);
    text_add(&letters, "+:h");
    int count = 0;
    for (const struct command_option *option = options; option->name; option++, count++) {
        assert(count < MAX_OPTIONS);
        if (option->letter)
            text_add(&letters, "%c%s", option->letter, option->flag ? "" : ":");
        tables->names[count] = (struct option){option->name, option->flag ? no_argument : required_argument,
                                               NULL, option->letter ? option->letter : FIRST_CODE + count};
    }
    tables->names[count] = (struct option){"help", no_argument, NULL, 'h'};
    tables->names[count + 1] = (struct option){0};
}

char **options_parse(const struct usage *usage, int argc, char **argv)
{
    struct getopt_tables tables;
    make_tables(usage->options, &tables);
    for (optind = 1;;) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, tables.letters, tables.names, NULL);
        if (code == -1)
            break;
        if (code == ':')
            options_refuse(usage, "%s needs a value", word);
        if (code == '?')
            options_refuse(usage, "%s has no option %s", usage->command, word);
        if (code == 'h') {
            print_help(usage);
            exit(EXIT_SUCCESS);
        }
        for (int index = 0; usage->options[index].name; index++)
            if (tables.names[index].val == code)
                store(usage, &usage->options[index], optarg);
    }
    if (!usage->operands && optind < argc)
        options_refuse(usage, "%s takes only options, and \"%s\" is none", usage->command, argv[optind]);
    return argv + optind;
}
