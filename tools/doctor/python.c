/* The checks of the Python side: PyTorch under `shmccl exec`, and the plugin. */
#include "tools/common/as_nccl.h"
#include "tools/common/output.h"
#include "tools/common/pytorch.h"
#include "tools/doctor/checks.h"

/* A PyTorch without our package beside it may have nothing to do with this user's jobs. */
static void add_verdict(struct doctor *doctor, const struct pytorch *pytorch, const char *check,
                        struct verdict verdict)
{
    enum level level = !verdict.remedy        ? LEVEL_OK
                       : !pytorch->has_plugin ? LEVEL_NOTE
                       : verdict.is_fatal     ? LEVEL_PROBLEM
                                              : LEVEL_WARNING;
    doctor_add(doctor, level, check, verdict.remedy, "%s", verdict.finding);
}

static void check_compiler(struct doctor *doctor, const char *python)
{
    static const char script[] = "from shmccl import compiler\n"
                                 "try:\n"
                                 "    answer = [True, compiler.check()]\n"
                                 "except compiler.BuildError as error:\n"
                                 "    answer = [False, str(error)]\n";
    json_t *answer;
    output_progress("Importing PyTorch");
    if (python_ask(python, script, &answer) != SHMCCL_OK) {
        doctor_add(doctor, LEVEL_PROBLEM, "compiler", "Install PyTorch again, and then shmccl.",
                   "The plugin cannot be imported: %s.", shmccl_last_error());
        return;
    }
    int works = 0;
    const char *text = "";
    json_unpack(answer, "[bs]", &works, &text);
    if (works)
        doctor_add(doctor, LEVEL_OK, "compiler", NULL, "%s.", text);
    else
        doctor_add(doctor, LEVEL_NOTE, "compiler", "`shmccl exec` works without the plugin.",
                   "The plugin would not work: %s.", text);
    json_decref(answer);
}

void check_python(struct doctor *doctor)
{
    char python[PATH_MAX];
    char libnccl[PATH_MAX];
    struct pytorch pytorch;
    if (!python_find_default(python))
        return;
    if (pytorch_find(python, &pytorch) != SHMCCL_OK) {
        doctor_add(doctor, LEVEL_NOTE, "pytorch", NULL, "PyTorch cannot be checked: %s.",
                   shmccl_last_error());
        return;
    }
    if (!*pytorch.version.text) {
        doctor_add(doctor, LEVEL_NOTE, "pytorch", NULL, "%s has no PyTorch. Programs in C need none.",
                   python);
        return;
    }
    doctor_add(doctor, LEVEL_OK, "pytorch", NULL, "%s has PyTorch %s, %s shmccl's plugin.", python,
               pytorch.version.text, pytorch.has_plugin ? "and" : "but not");
    add_verdict(doctor, &pytorch, "pytorch's cuda", pytorch_check_cuda(&pytorch));
    if (pytorch.cuda_major && as_nccl_find(libnccl) == SHMCCL_OK)
        add_verdict(doctor, &pytorch, "nccl symbols", pytorch_check_symbols(&pytorch, libnccl));
    if (pytorch.has_plugin)
        check_compiler(doctor, python);
}
