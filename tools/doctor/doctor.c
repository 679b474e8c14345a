#include "tools/doctor/doctor.h"

#include "base/text.h"
#include "tools/common/output.h"

#define TEXT_COLUMN 9

static const struct {
    const char *name;
    enum style style;
} levels[LEVEL_COUNT] = {
    [LEVEL_OK] = {"ok", STYLE_GOOD},
    [LEVEL_NOTE] = {"note", STYLE_BOLD},
    [LEVEL_WARNING] = {"warning", STYLE_WARNING},
    [LEVEL_PROBLEM] = {"problem", STYLE_BAD},
};

void doctor_add(struct doctor *doctor, enum level level, const char *check, const char *remedy,
                const char *format, ...)
{
    char finding[ERROR_TEXT_BYTES];
    struct text text = text_over(finding, sizeof finding);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    doctor->counts[level]++;
    json_array_append_new(doctor->findings,
                          json_pack("{ss ss ss ss?}", "check", check, "level", levels[level].name, "finding",
                                    finding, "remedy", remedy));
    if (!doctor->prints)
        return;
    output_progress("%s", "");
    printf("%s%-*s%s", output_style(levels[level].style), TEXT_COLUMN, levels[level].name,
           output_style(STYLE_PLAIN));
    output_wrapped(TEXT_COLUMN, finding);
    if (remedy)
        output_wrapped(printf("%*s-> ", TEXT_COLUMN, ""), remedy);
    fflush(stdout);
}

struct phrase phrase_gpus(uint64_t mask)
{
    struct phrase gpus;
    snprintf(gpus.text, sizeof gpus.text, "GPU%.250s", phrase_ranks(mask).text + sizeof "rank" - 1);
    return gpus;
}
