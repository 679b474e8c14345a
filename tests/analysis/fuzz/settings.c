/* Any text, as a setting's name and as each setting's value. */
#include "plan/settings.h"
#include "analysis/fuzz/fuzz.h"

static struct settings resolve(const shmccl_config *config)
{
    struct settings settings;
    REQUIRE(settings_resolve(config, &settings) == SHMCCL_OK);
    return settings;
}

/* Of the tuning, this is the number of ranges, and of the link its first figure. */
static uint64_t setting_value(const struct setting *setting, const struct settings *settings)
{
    if (setting->kind == SETTING_LINK)
        return settings->link.figures.of[0];
    return setting->kind == SETTING_TUNING ? (uint64_t)settings->tuning.count
                                           : *(const uint64_t *)((const char *)settings + setting->offset);
}

/* A refusal names the setting and changes nothing. What is accepted can be shown, and read back. */
static void try_value(shmccl_config *config, const struct setting *setting, const char *text)
{
    struct settings before = resolve(config);
    shmccl_status status = shmccl_config_set(config, setting->name, text);
    struct settings after = resolve(config);
    if (status != SHMCCL_OK) {
        REQUIRE(status == SHMCCL_ERR_ARGUMENT && strstr(shmccl_last_error(), setting->name));
        for (size_t index = 0; index < setting_count; index++)
            REQUIRE(strcmp(setting_show(&setting_table[index], &before).text,
                           setting_show(&setting_table[index], &after).text) == 0);
        return;
    }
    uint64_t value = setting_value(setting, &after);
    REQUIRE(value >= setting->least || value == setting_value(setting, &before));
    REQUIRE(*setting_show(setting, &after).text);
    /* A duration is shown to nine digits, and a size is read through a double. */
    if (setting->kind == SETTING_DURATION || value >= UINT64_C(1) << 52)
        return;
    struct phrase shown = setting_show(setting, &after);
    REQUIRE(shmccl_config_set(config, setting->name, shown.text) == SHMCCL_OK);
    after = resolve(config);
    REQUIRE(setting_value(setting, &after) == value &&
            strcmp(setting_show(setting, &after).text, shown.text) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    shmccl_config *config;
    REQUIRE(shmccl_config_create(&config) == SHMCCL_OK);
    shmccl_status status = shmccl_config_set(config, text, "");
    REQUIRE(status == SHMCCL_OK || strstr(shmccl_last_error(), "there is no setting"));
    if (size > 0)
        try_value(config, &setting_table[data[0] % setting_count], text + (*text != 0));
    shmccl_config_destroy(config);
    free(text);
    return 0;
}
