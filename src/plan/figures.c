#include "plan/figures.h"

#include "base/parse.h"

#include <string.h>

#define GREATEST_FIGURE 1000000

const char *const figure_names[] = {"copy", "duplex", "read", "write", "cpu", "trip", "call", NULL};
const struct figures typical_figures = {{22000, 14000, 18000, 20000, 8000, 1200, 3000}};

static bool parse_figure(char *text, struct figures *figures)
{
    int figure;
    uint64_t value;
    if (!parse_choice(strsep(&text, ":"), figure_names, &figure) || !text ||
        !parse_thousandths(text, GREATEST_FIGURE, &value))
        return false;
    figures->of[figure] = (uint32_t)value;
    return value > 0 || figure == FIGURE_CPU;
}

bool link_setting_parse(const char *text, struct link_setting *setting)
{
    struct phrase copy;
    struct link_setting read = {.is_measured = parse_is_word(text, "auto"), typical_figures};
    if (strlen(text) >= sizeof copy.text)
        return false;
    bool is_list = !read.is_measured && !parse_switch(text, &read.is_measured);
    /* Unless a reducer's figure is measured or named, it may have no core to run on. */
    if (!read.is_measured)
        read.figures.of[FIGURE_CPU] = 0;
    for (char *rest = is_list ? memcpy(copy.text, text, strlen(text) + 1) : NULL; rest;)
        if (!parse_figure(strsep(&rest, ","), &read.figures))
            return false;
    *setting = read;
    return true;
}

struct phrase link_setting_show(const struct link_setting *setting)
{
    struct phrase phrase;
    struct text text = text_over(phrase.text, sizeof phrase.text);
    text_add(&text, "%s", setting->is_measured ? "auto" : "");
    for (int figure = 0; figure < FIGURE_COUNT && !setting->is_measured; figure++)
        text_add(&text, "%s%s:%u.%03u", figure ? "," : "", figure_names[figure],
                 setting->figures.of[figure] / 1000, setting->figures.of[figure] % 1000);
    return phrase;
}
