/* Any text, as a setting's name and as each setting's value. */
#include "plan/settings.h"
#include "analysis/fuzz/fuzz.h"

static struct settings resolve(const shmccl_config *config)
{
    struct settings settings;
    REQUIRE(settings_resolve(config, &settings) == SHMCCL_OK);
    return settings;
}

/* A refusal names the setting and changes nothing. What is accepted can be shown, and read back. */
static void try_value(shmccl_config *config, const struct setting *setting, const char *text)
{
    struct settings before = resolve(config);
    shmccl_status status = shmccl_config_set(config, setting->name, text);
    struct settings after = resolve(config);
    if (status != SHMCCL_OK) {
        REQUIRE(status == SHMCCL_ERR_ARGUMENT && strstr(shmccl_last_error(), setting->name));
        REQUIRE(memcmp(&before, &after, sizeof after) == 0);
        return;
    }
    uint64_t value = setting_value(setting, &after);
    REQUIRE(value >= setting->least || value == setting_value(setting, &before));
    REQUIRE(*setting_show(setting, &after).text);
    /* A duration is shown to nine digits, and a size is read through a double. */
    if (setting->kind == SETTING_DURATION || value >= UINT64_C(1) << 52)
        return;
    REQUIRE(shmccl_config_set(config, setting->name, setting_show(setting, &after).text) == SHMCCL_OK);
    after = resolve(config);
    REQUIRE(setting_value(setting, &after) == value);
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
