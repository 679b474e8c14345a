#include "options.h"

#include "fail.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_DATA "/usr/share/datasets/fashion-mnist"
#define MOST_WIDTH 65536 /* of a layer or a batch */
#define MOST_COUNT UINT32_MAX

static const char help[] =
    "Usage: train_mnist [OPTION]...\n"
    "Trains a two-layer perceptron on Fashion-MNIST, over the ranks that a launcher started.\n"
    "\n"
    "  --data FOLDER      the four IDX files, gzipped or not (" DEFAULT_DATA ")\n"
    "  --backend NAME     cpu, gpu (or cuda), or auto for a GPU if there is one (auto)\n"
    "  --epochs N         train until N epochs are done (3)\n"
    "  --steps N          or until N steps are, if that comes first\n"
    "  --hidden N         units in the hidden layer (128)\n"
    "  --batch N          rows in a step, over all ranks (128)\n"
    "  --accumulate N     take each step in N backward passes (1)\n"
    "  --bucket-bytes N   size of the gradient buckets (65536)\n"
    "  --seed N           of the first weights and of the order of rows (0)\n"
    "  --bf16             send gradients as bfloat16\n"
    "  --checkpoint FILE  resume from FILE if it exists; save after each epoch and at the end\n"
    "  --test-rows N      test on the first N rows only\n"
    "  --verbose          print each step's loss, and a checksum of each rank's final state\n"
    "  --help             print this\n"
    "\n"
    "Example: shmccl run -n 2 train_mnist --epochs 5 --checkpoint mnist.checkpoint\n";

static const struct option known[] = {
    {"data", required_argument, NULL, 'd'},
    {"backend", required_argument, NULL, 'B'},
    {"epochs", required_argument, NULL, 'e'},
    {"steps", required_argument, NULL, 's'},
    {"hidden", required_argument, NULL, 'H'},
    {"batch", required_argument, NULL, 'b'},
    {"accumulate", required_argument, NULL, 'a'},
    {"bucket-bytes", required_argument, NULL, 'k'},
    {"seed", required_argument, NULL, 'S'},
    {"bf16", no_argument, NULL, 'f'},
    {"checkpoint", required_argument, NULL, 'c'},
    {"test-rows", required_argument, NULL, 't'},
    {"verbose", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

/* `reason` is NULL if getopt has given one. */
static _Noreturn void refuse(const char *reason)
{
    if (reason)
        fprintf(stderr, "train_mnist: %s\n", reason);
    fputs("Try 'train_mnist --help'.\n", stderr);
    exit(2);
}

static size_t number(const struct option *option, const char *text, size_t least, size_t most)
{
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || value < least || value > most)
        refuse(
            problem("--%s takes a whole number from %zu to %zu, not '%s'", option->name, least, most, text));
    return value;
}

static const char *path(const struct option *option, const char *text)
{
    if (!*text)
        refuse(problem("--%s takes a path, but is empty", option->name));
    return text;
}

static shmccl_ddp_backend backend(const char *text)
{
    if (strcmp(text, "cpu") == 0)
        return SHMCCL_DDP_CPU;
    if (strcmp(text, "gpu") == 0 || strcmp(text, "cuda") == 0)
        return SHMCCL_DDP_GPU;
    if (strcmp(text, "auto") != 0)
        refuse(problem("--backend takes cpu, gpu, cuda or auto, not '%s'", text));
    return SHMCCL_DDP_AUTO;
}

static void apply(struct options *options, const struct option *option, const char *text)
{
    switch (option->val) {
    case 'd':
        options->data = path(option, text);
        break;
    case 'B':
        options->backend = backend(text);
        break;
    case 'e':
        options->epochs = number(option, text, 0, MOST_COUNT);
        break;
    case 's':
        options->steps = number(option, text, 0, MOST_COUNT);
        break;
    case 'H':
        options->hidden = number(option, text, 1, MOST_WIDTH);
        break;
    case 'b':
        options->batch = number(option, text, 1, MOST_WIDTH);
        break;
    case 'a':
        options->accumulate = number(option, text, 1, MOST_WIDTH);
        break;
    case 'k':
        options->bucket_bytes = number(option, text, 0, MOST_COUNT);
        break;
    case 'S':
        options->seed = number(option, text, 0, MOST_COUNT);
        break;
    case 'f':
        options->bf16 = true;
        break;
    case 'c':
        options->checkpoint = path(option, text);
        break;
    case 't':
        options->test_rows = number(option, text, 1, MOST_COUNT);
        break;
    case 'v':
        options->verbose = true;
        break;
    default:
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    }
}

struct options options_parse(int argc, char **argv)
{
    /* The buckets are small so that even this model has two, and the first travels during backward. */
    struct options options = {.data = DEFAULT_DATA,
                              .backend = SHMCCL_DDP_AUTO,
                              .epochs = 3,
                              .steps = SIZE_MAX,
                              .hidden = 128,
                              .batch = 128,
                              .accumulate = 1,
                              .bucket_bytes = 65536,
                              .test_rows = SIZE_MAX};
    int index = 0;
    for (int letter; (letter = getopt_long(argc, argv, "", known, &index)) != -1;) {
        if (letter == '?')
            refuse(NULL);
        apply(&options, &known[index], optarg);
    }
    if (optind < argc)
        refuse(problem("unexpected argument '%s'", argv[optind]));
    if (options.batch % options.accumulate != 0)
        refuse(problem("--accumulate %zu does not divide --batch %zu", options.accumulate, options.batch));
    return options;
}
