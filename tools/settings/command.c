/* `shmccl settings`, and the settings table in each of its printed forms. */
#include "base/parse.h"
#include "plan/settings.h"
#include "tools/commands.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "SHMCCL_"
#define TEXT_COLUMN 24

static struct phrase variable_of(const struct setting *setting)
{
    struct phrase variable;
    snprintf(variable.text, sizeof variable.text, PREFIX "%s", setting->name);
    return variable;
}

static bool is_given(const struct setting *setting)
{
    return !parse_is_blank(getenv(variable_of(setting).text));
}

void settings_print_help(void)
{
    printf("\nSettings, as environment variables:\n");
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++) {
        char text[ERROR_TEXT_BYTES];
        snprintf(text, sizeof text, "%s Takes %s. Default: %s.", setting->help, setting_takes(setting).text,
                 setting->fallback);
        output_entry(variable_of(setting).text, TEXT_COLUMN, text);
    }
}

static void print_markdown(void)
{
    printf("| Variable | Default | Takes | Same on all ranks | Meaning |\n|---|---|---|---|---|\n");
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++)
        printf("| `%s` | `%s` | %s | %s | %s |\n", variable_of(setting).text, setting->fallback,
               setting_takes(setting).text, setting->shared ? "yes" : "no", setting->help);
}

static void print_values(const struct settings *settings)
{
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++) {
        printf("%-*s", TEXT_COLUMN, variable_of(setting).text);
        if (is_given(setting))
            printf("%s%-11s%s (default: %s)\n", output_style(STYLE_BOLD),
                   setting_show(setting, settings).text, output_style(STYLE_PLAIN), setting->fallback);
        else
            printf("%s\n", setting->fallback);
    }
}

static json_t *values_as_json(const struct settings *settings)
{
    json_t *document = json_object();
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++)
        json_object_set_new(document, variable_of(setting).text,
                            json_pack("{ss ss sb ss ss}", "value", setting_show(setting, settings).text,
                                      "default", setting->fallback, "set", is_given(setting), "takes",
                                      setting_takes(setting).text, "help", setting->help));
    return document;
}

static bool is_known(const char *variable)
{
    for (size_t index = 0; index < setting_count; index++)
        if (strcmp(variable, variable_of(&setting_table[index]).text) == 0)
            return true;
    return strcmp(variable, PREFIX "JOB") == 0;
}

/* The library ignores unknown variables, so only this command reveals a misspelt name. */
static void report_unknown_variables(void)
{
    for (char **entry = environ; *entry; entry++) {
        struct phrase name;
        snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(*entry, "="), *entry);
        if (strncmp(name.text, PREFIX, strlen(PREFIX)) == 0 && !is_known(name.text))
            output_error("warning: %s is set, but there is no such setting", name.text);
    }
}

int settings_command(int argc, char **argv)
{
    bool json = false;
    bool markdown = false;
    const struct command_option options[] = {
        {"json", NULL, "Print JSON.", .flag = &json},
        {"markdown", NULL, "Print the reference table of the manual.", .flag = &markdown},
        {0},
    };
    const struct usage usage = {
        .command = "settings",
        .description =
            "Shows the value that each setting has in this environment, and reports variables that "
            "are malformed or unknown. `shmccl --help` explains them.",
        .example = "SHMCCL_TIMEOUT=2min shmccl settings",
        .options = options,
    };
    options_parse(&usage, argc, argv);
    if (json && markdown)
        options_refuse(&usage, "--json and --markdown exclude each other");
    if (markdown) {
        print_markdown();
        return EXIT_SUCCESS;
    }

    report_unknown_variables();
    struct settings settings;
    if (settings_resolve(NULL, &settings) != SHMCCL_OK)
        return output_error("%s", shmccl_last_error());
    if (json)
        return output_json(values_as_json(&settings));
    print_values(&settings);
    return EXIT_SUCCESS;
}
