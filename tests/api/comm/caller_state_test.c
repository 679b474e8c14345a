/* The caller's locale and floating-point mode change nothing. */
#include "api/common/cases.h"
#include "support/odd_float_mode.h"
#include "support/shell.h"

#include <shmccl/ddp.h>
#include <shmccl/topo.h>

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void join_with(struct rank *rank, const char *timeout)
{
    shmccl_config *config;
    CHECK_OK(shmccl_config_create(&config));
    CHECK_OK(shmccl_config_set(config, "shmccl_timeout", timeout));
    CHECK_OK(shmccl_config_set(config, "Algo", "RING"));
    CHECK_ERROR(shmccl_config_set(config, "piece", "1"), SHMCCL_ERR_ARGUMENT, "128 B or more");
    CHECK_ERROR(shmccl_config_set(config, "memory", "1KIB"), SHMCCL_ERR_ARGUMENT, "64.0 KiB or more");
    CHECK_OK(shmccl_comm_init(rank->job, rank->index, rank->size, config, &rank->comm));
    shmccl_config_destroy(config);
    shmccl_topo *topo;
    CHECK_OK(shmccl_topo_load(NULL, &topo));
    shmccl_topo_destroy(topo);
}

static void time_out(struct rank *rank)
{
    CHECK_ERROR(shmccl_comm_set_timeout(rank->comm, -0.1), SHMCCL_ERR_ARGUMENT, "seconds is -0.1,");
    CHECK_OK(shmccl_comm_set_timeout(rank->comm, 0.1));
    ranks_barrier();
    if (rank->index == 0)
        CHECK_ERROR(shmccl_recv_any(NULL, 0, SHMCCL_INT8, 0, rank->comm, &(int){0}), SHMCCL_ERR_TIMEOUT,
                    "after 0.1 s");
    ranks_barrier();
}

static void speak_turkish(struct rank *rank)
{
    CHECK(setenv("LOCPATH", rank->argument, 1) == 0 && setlocale(LC_ALL, "tr"), "no such locale");
    join_with(rank, "2.5 MIN");
    CHECK(shmccl_comm_timeout(rank->comm) == 150, "the timeout is %g", shmccl_comm_timeout(rank->comm));
    shmccl_ddp *ddp;
    CHECK_OK(shmccl_ddp_init(SHMCCL_DDP_CPU, NULL, &ddp));
    shmccl_ddp_close(ddp);
    time_out(rank);
    CHECK(strcmp(localeconv()->decimal_point, ",") == 0, "the library has changed the locale");
}

/* Turkish has a decimal comma, and its capital "i" is not "I". */
Test(caller_state, the_locale_may_be_turkish)
{
    char folder[] = "/tmp/shmccl-locale-XXXXXX";
    char command[128];
    cr_assert(mkdtemp(folder));
    snprintf(command, sizeof command, "localedef -i tr_TR -f ISO-8859-9 %s/tr", folder);
    bool has_locale = shell_run(command)->status == 0;
    const struct outcome *outcome =
        has_locale ? ranks_try((struct team){.size = 2, .without_comm = true}, speak_turkish, folder) : NULL;
    snprintf(command, sizeof command, "rm -r %s", folder);
    shell_expect(command, 0, "");
    if (!has_locale)
        cr_skip_test("it needs the package locales");
    cr_assert(outcome->passed, "%s", outcome->report);
}

static void check_scaled(struct rank *rank, const void *factor, shmccl_dtype dtype, float expected)
{
    shmccl_op op;
    float value = rank->index == 0 ? 1 : -0.0F;
    odd_float_mode_enter();
    CHECK_OK(shmccl_op_create_scaled_sum(rank->index == 0 ? factor : &(uint64_t){0}, dtype, rank->comm, &op));
    CHECK_OK(shmccl_all_reduce(&value, &value, 1, SHMCCL_FLOAT32, op, rank->comm, SHMCCL_HOST));
    odd_float_mode_leave();
    CHECK(value == expected || (isnan(value) && isnan(expected)), "the sum is %a, not %a", value, expected);
}

static void compute_oddly(struct rank *rank)
{
    char endless[400] = "";
    memset(endless, '9', sizeof endless - 1);
    odd_float_mode_enter();
    join_with(rank, endless);
    CHECK_ERROR(shmccl_comm_set_timeout(rank->comm, NAN), SHMCCL_ERR_ARGUMENT, "nan");
    CHECK_OK(shmccl_comm_set_timeout(rank->comm, INFINITY));
    odd_float_mode_leave();
    check_scaled(rank, &(double){0.1}, SHMCCL_FLOAT64, 0.1F);
    check_scaled(rank, &(int64_t){INT64_MAX}, SHMCCL_INT64, 0x1p63F);
    check_scaled(rank, &(double){0x1p-140}, SHMCCL_FLOAT64, 0x1p-140F);
    check_scaled(rank, &(float){0x1p-140F}, SHMCCL_FLOAT32, 0x1p-140F);
    check_scaled(rank, &(double){1e300}, SHMCCL_FLOAT64, INFINITY);
    check_scaled(rank, &(double){NAN}, SHMCCL_FLOAT64, NAN);
    odd_float_mode_enter();
    time_out(rank);
    odd_float_mode_leave();
}

Test(caller_state, the_floating_point_mode_may_round_flush_and_trap)
{
    ranks_run((struct team){.size = 2, .without_comm = true}, compute_oddly, NULL);
}
