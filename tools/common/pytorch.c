#include "tools/common/pytorch.h"

#include "tools/common/elf_imports.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define USE_THE_PLUGIN "use the plugin in place of `shmccl exec`: TORCH_SHMCCL_REDIRECT=nccl."

/* A folder that is merely named torch has a spec too, but no origin. */
static const char script[] = "import importlib.util, runpy\n"
                             "spec = importlib.util.find_spec('torch')\n"
                             "folder = os.path.dirname(spec.origin) if spec and spec.origin else ''\n"
                             "facts = runpy.run_path(folder + '/version.py') if folder else {}\n"
                             "answer = [facts.get('__version__', ''),\n"
                             "          int((facts.get('cuda') or '0').split('.')[0]),\n"
                             "          bool(importlib.util.find_spec('shmccl')),\n"
                             "          folder + '/lib/libtorch_cuda.so']\n";

shmccl_status pytorch_find(const char *python, struct pytorch *pytorch)
{
    json_t *answer;
    TRY(python_ask(python, script, &answer));
    const char *version = "";
    const char *library = "";
    int has_plugin = 0;
    *pytorch = (struct pytorch){0};
    json_unpack(answer, "[sibs]", &version, &pytorch->cuda_major, &has_plugin, &library);
    pytorch->version = phrase_format("%s", version);
    pytorch->has_plugin = has_plugin;
    snprintf(pytorch->cuda_library, sizeof pytorch->cuda_library, "%s", library);
    json_decref(answer);
    return SHMCCL_OK;
}

/* The finding begins with "PyTorch VERSION", and goes on with `format`. */
static PRINTF_LIKE(4) struct verdict
    judge(const struct pytorch *pytorch, bool is_fatal, const char *remedy, const char *format, ...)
{
    struct verdict verdict = {.remedy = remedy, .is_fatal = is_fatal};
    struct text text = text_over(verdict.finding, sizeof verdict.finding);
    text_add(&text, "PyTorch %s ", pytorch->version.text);
    va_list arguments;
    va_start(arguments, format);
    text_add_list(&text, format, arguments);
    va_end(arguments);
    return verdict;
}

struct verdict pytorch_check_cuda(const struct pytorch *pytorch)
{
    static const char take_the_wheel[] =
        "Install shmccl's wheel, which serves CUDA 12 and 13, beside this "
        "PyTorch; or build shmccl with a toolkit of PyTorch's major version.";
    int theirs = pytorch->cuda_major;
    int ours = BUILD_CUDA_MAJOR;
    if (theirs == 0)
        return judge(pytorch, false, ours ? "To use GPUs, install a PyTorch for CUDA." : NULL,
                     "is not built for CUDA, so it has no \"nccl\" backend.");
    if (ours == 0)
        return judge(pytorch, true, take_the_wheel, "is built for CUDA %d, but this shmccl has no GPU code.",
                     theirs);
    if (ours != theirs)
        return judge(pytorch, false, take_the_wheel,
                     "is built for CUDA %d, but this shmccl for %d, so the driver must support both.", theirs,
                     ours);
    return judge(pytorch, false, NULL, "is built for CUDA %d, as this shmccl is.", theirs);
}

struct tally {
    void *libnccl;
    int needed;
    int missing;
    struct text names; /* of the missing ones */
};

static void tally_symbol(const char *name, void *argument)
{
    struct tally *tally = argument;
    if (strncmp(name + (*name == 'p'), "nccl", strlen("nccl")) != 0)
        return;
    tally->needed++;
    if (!dlsym(tally->libnccl, name))
        text_add(&tally->names, "%s%s", tally->missing++ ? ", " : "", name);
}

struct verdict pytorch_check_symbols(const struct pytorch *pytorch, const char *libnccl)
{
    char names[ERROR_TEXT_BYTES / 2] = "";
    struct tally tally = {dlopen(libnccl, RTLD_NOW), .names = text_over(names, sizeof names)};
    if (!tally.libnccl)
        return judge(pytorch, true, "Install shmccl again.", "could not load our NCCL library: %s.",
                     dlerror());
    shmccl_status status = elf_imports_visit(pytorch->cuda_library, tally_symbol, &tally);
    dlclose(tally.libnccl);
    if (status != SHMCCL_OK)
        return judge(pytorch, false, "If `import torch` fails, install PyTorch again.",
                     "cannot be checked: %s.", shmccl_last_error());
    if (tally.missing)
        return judge(pytorch, true, "Update shmccl, or " USE_THE_PLUGIN,
                     "needs calls of NCCL that shmccl %s lacks: %s.", shmccl_version(), names);
    if (tally.needed == 0)
        return judge(pytorch, false, "Install PyTorch with pip, or " USE_THE_PLUGIN,
                     "has NCCL built in, or has none, so shmccl cannot take its place there.");
    return judge(pytorch, false, NULL, "needs %d calls of NCCL, and shmccl has them all.", tally.needed);
}
