#include "base/log.h"
#include "base/numbers.h"
#include "plan/settings.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

TestSuite(settings, .timeout = 30);

static struct settings resolved(const shmccl_config *config)
{
    struct settings settings;
    cr_assert_eq(settings_resolve(config, &settings), SHMCCL_OK, "%s", shmccl_last_error());
    return settings;
}

static struct settings with_variable(const char *name, const char *value)
{
    setenv(name, value, 1);
    struct settings settings = resolved(NULL);
    unsetenv(name);
    return settings;
}

Test(settings, an_empty_variable_means_the_default)
{
    cr_assert_eq(with_variable("SHMCCL_TIMEOUT", "").timeout, UINT64_C(600000000000));
    cr_assert_eq(with_variable("SHMCCL_MEMORY", "  ").memory, 256 * MIB);
    cr_assert_eq(with_variable("SHMCCL_P2P", "").p2p, 1);
}

Test(settings, values_are_read_as_people_type_them)
{
    const char *four_mebibytes[] = {"4M", "4 MiB", "4mb", " 4096k\r\n", "4194304", "4.0Mi"};
    for (size_t index = 0; index < LENGTH_OF(four_mebibytes); index++)
        cr_assert_eq(with_variable("SHMCCL_MEMORY", four_mebibytes[index]).memory, 4194304);
    cr_assert_eq(with_variable("SHMCCL_P2P", "0").p2p, 0);
    cr_assert_eq(with_variable("SHMCCL_P2P", "off").p2p, 0);
    cr_assert_eq(with_variable("SHMCCL_P2P", "TRUE").p2p, 1);
    cr_assert_eq(with_variable("SHMCCL_LOG", "TRUE").log, LOG_INFO);
    cr_assert_eq(with_variable("SHMCCL_LOG", "0").log, LOG_OFF);
    cr_assert_eq(with_variable("SHMCCL_ALGO", "Ring ").algorithm, ALGORITHM_RING);
    cr_assert_eq(with_variable("SHMCCL_TIMEOUT", "0.25").timeout, 250000000);
    cr_assert_eq(with_variable("SHMCCL_TIMEOUT", "2 h").timeout, UINT64_C(7200000000000));
    cr_assert_eq(with_variable("SHMCCL_PIECE", "AUTO").piece, 0);
}

Test(settings, a_huge_time_is_the_longest_one)
{
    cr_assert_eq(with_variable("SHMCCL_TIMEOUT", "365000 days").timeout, INT64_MAX);
    cr_assert_eq(with_variable("SHMCCL_TIMEOUT", "9223372036854775807000ms").timeout, INT64_MAX);
    struct settings settings = with_variable("SHMCCL_TIMEOUT", "2000000000");
    cr_assert_str_eq(setting_show(&setting_table[0], &settings).text, "2000000000");
}

Test(settings, nonsense_names_the_setting_and_what_it_takes)
{
    const char *cases[][3] = {
        {"SHMCCL_TIMEOUT", "0", "seconds above 0"},
        {"SHMCCL_TIMEOUT", "off", "seconds above 0"},
        {"SHMCCL_TIMEOUT", "-1", "seconds above 0"},
        {"SHMCCL_TIMEOUT", "1,5", "seconds above 0"},
        {"SHMCCL_MEMORY", "4", "64.0 KiB or more"},
        {"SHMCCL_MEMORY", "99999999999T", "a size"},
        {"SHMCCL_MEMORY", "4 MiBs", "a size"},
        {"SHMCCL_P2P", "2", "on or off"},
        {"SHMCCL_ALGO", "tree", "auto, ring, "},
        {"SHMCCL_ROUTE", "TRUE", "mixed or staged"},
        {"SHMCCL_ON_FAILURE", "exit", "drain or stop"},
        {"SHMCCL_TUNE", "max:direct:staged", "SIZE:ALGO:ROUTE"},
    };
    for (size_t index = 0; index < LENGTH_OF(cases); index++) {
        struct settings settings;
        setenv(cases[index][0], cases[index][1], 1);
        cr_assert_eq(settings_resolve(NULL, &settings), SHMCCL_ERR_ARGUMENT, "%s", cases[index][1]);
        for (int part = 0; part < 3; part++)
            cr_assert(strstr(shmccl_last_error(), cases[index][part]), "%s", shmccl_last_error());
        unsetenv(cases[index][0]);
    }
}

Test(settings, the_config_beats_the_variable_which_beats_a_replaced_default)
{
    shmccl_config *config;
    cr_assert_eq(shmccl_config_create(&config), SHMCCL_OK);
    cr_assert_eq(shmccl_config_set_default(config, "timeout", "1"), SHMCCL_OK);
    cr_assert_eq(resolved(config).timeout, 1000000000);
    setenv("SHMCCL_TIMEOUT", "2", 1);
    cr_assert_eq(resolved(config).timeout, 2000000000);
    cr_assert_eq(shmccl_config_set(config, "SHMCCL_TIMEOUT", "3"), SHMCCL_OK);
    cr_assert_eq(shmccl_config_set(config, "timeout", "soon"), SHMCCL_ERR_ARGUMENT);
    cr_assert(strstr(shmccl_last_error(), "config_set: timeout is \"soon\""), "%s", shmccl_last_error());
    cr_assert_eq(resolved(config).timeout, 3000000000, "a refused value keeps the old one");
    shmccl_config_destroy(config);
}

Test(settings, an_unknown_name_lists_the_known_ones)
{
    shmccl_config *config;
    cr_assert_eq(shmccl_config_create(&config), SHMCCL_OK);
    cr_assert_eq(shmccl_config_set(config, "timeot", "3"), SHMCCL_ERR_ARGUMENT);
    cr_assert(strstr(shmccl_last_error(), "\"timeot\"; the settings are TIMEOUT, LOG"));
    shmccl_config_destroy(config);
}

Test(settings, what_no_variable_sets_is_cleared)
{
    struct settings settings = {.narrows_float32 = true};
    cr_assert_eq(settings_resolve(NULL, &settings), SHMCCL_OK);
    cr_assert_eq(settings.narrows_float32, false);
}
