#include "network.h"

#include "fail.h"
#include "random.h"

#include <stdlib.h>

static const char *const parameter_names[PARAMETERS] = {"hidden.weights", "hidden.biases", "output.weights",
                                                        "output.biases"};

static const struct backend *choose_backend(const shmccl_ddp *ddp)
{
    if (shmccl_ddp_device(ddp) < 0)
        return &cpu_backend;
#ifdef HAVE_CUDA
    return &cuda_backend;
#else
    fail("this program was built without CUDA; use --backend cpu");
#endif
}

static size_t count_of(const struct network *network, int parameter)
{
    return network->starts[parameter + 1] - network->starts[parameter];
}

static void allocate_state(struct network *network)
{
    size_t *starts = network->starts;
    for (int i = 0; i < LAYERS; i++) {
        const struct layer *layer = &network->layers[i];
        starts[2 * i + 1] = starts[2 * i] + layer->inputs * layer->outputs;
        starts[2 * i + 2] = starts[2 * i + 1] + layer->outputs;
    }
    network->state_bytes = 2 * starts[PARAMETERS] * sizeof(float);
    network->state = network->backend->allocate(network->state_bytes);
}

static void allocate_batch(struct network *network, size_t rows)
{
    const struct backend *backend = network->backend;
    network->pixels = backend->allocate(rows * network->layers[0].inputs * sizeof(float));
    network->host_pixels = allocate(rows * network->layers[0].inputs * sizeof(float));
    network->labels = backend->allocate(rows);
    network->host_labels = allocate(rows);
    network->results = backend->allocate(rows * sizeof(struct row_result));
    network->host_results = allocate(rows * sizeof(struct row_result));
    for (int i = 0; i < LAYERS; i++) {
        struct layer *layer = &network->layers[i];
        layer->input = i == 0 ? network->pixels : network->layers[i - 1].output;
        layer->output = backend->allocate(rows * layer->outputs * sizeof(float));
        layer->delta = backend->allocate(rows * layer->outputs * sizeof(float));
    }
}

/* Only the primary draws weights: wrapping hands them to the others. */
static void initialise_state(struct network *network, bool primary, uint64_t seed)
{
    float *state = allocate(network->state_bytes);
    for (int i = 0; primary && i < LAYERS; i++) {
        float bound = sqrtf(3.0F / network->layers[i].inputs);
        for (size_t at = network->starts[2 * i]; at < network->starts[2 * i + 1]; at++)
            state[at] = bound * random_signed(&seed);
    }
    network->backend->copy(network->state, state, network->state_bytes);
    free(state);
}

static void wrap(struct network *network, const struct options *options)
{
    shmccl_ddp_model *model = network->model;
    for (int i = 0; i < PARAMETERS; i++)
        check(shmccl_ddp_add_parameter(model, parameter_names[i], network->state + network->starts[i],
                                       count_of(network, i), SHMCCL_FLOAT32, NULL));
    check(shmccl_ddp_set_bucket_bytes(model, options->bucket_bytes));
    check(shmccl_ddp_set_wire_dtype(model, options->bf16 ? SHMCCL_BFLOAT16 : SHMCCL_FLOAT32));
    check(shmccl_ddp_wrap(model));

    for (int i = 0; i < LAYERS; i++) {
        struct layer *layer = &network->layers[i];
        layer->weights = network->state + network->starts[2 * i];
        layer->biases = network->state + network->starts[2 * i + 1];
        layer->weight_gradient = shmccl_ddp_gradient(model, 2 * i);
        layer->bias_gradient = shmccl_ddp_gradient(model, 2 * i + 1);
    }
}

void network_create(struct network *network, shmccl_ddp *ddp, const struct options *options, size_t inputs,
                    size_t most_rows)
{
    *network = (struct network){
        .backend = choose_backend(ddp),
        .layers = {{.inputs = inputs, .outputs = options->hidden, .rectified = true},
                   {.inputs = options->hidden, .outputs = CLASSES}},
    };
    shmccl_stream stream = network->backend->start(shmccl_ddp_device(ddp));
    allocate_state(network);
    allocate_batch(network, most_rows);
    initialise_state(network, shmccl_ddp_is_primary(ddp), options->seed);
    check(shmccl_ddp_model_create(ddp, stream, &network->model));
    wrap(network, options);
}

void network_destroy(struct network *network)
{
    const struct backend *backend = network->backend;
    shmccl_ddp_model_destroy(network->model);
    for (int i = 0; i < LAYERS; i++) {
        backend->release(network->layers[i].output);
        backend->release(network->layers[i].delta);
    }
    backend->release(network->state);
    backend->release(network->pixels);
    backend->release(network->labels);
    backend->release(network->results);
    free(network->host_pixels);
    free(network->host_labels);
    free(network->host_results);
    backend->stop();
}

void network_forward(struct network *network, const struct dataset *dataset, const size_t *rows, size_t count,
                     float scale, struct score *score)
{
    const struct backend *backend = network->backend;
    size_t inputs = network->layers[0].inputs;
    for (size_t i = 0; i < count; i++)
        dataset_get(dataset, rows[i], network->host_pixels + i * inputs, &network->host_labels[i]);
    backend->copy(network->pixels, network->host_pixels, count * inputs * sizeof(float));
    backend->copy(network->labels, network->host_labels, count);

    for (int i = 0; i < LAYERS; i++)
        backend->forward(&network->layers[i], count);
    backend->compute_loss(&network->layers[LAYERS - 1], network->labels, count, scale, network->results);

    backend->copy(network->host_results, network->results, count * sizeof(struct row_result));
    for (size_t i = 0; i < count; i++) {
        score->loss += network->host_results[i].loss;
        score->correct += network->host_results[i].correct;
    }
}

void network_backward(struct network *network, size_t count)
{
    for (int i = LAYERS - 1; i >= 0; i--) {
        network->backend->add_gradients(&network->layers[i], count);
        check(shmccl_ddp_mark_ready(network->model, 2 * i + 1));
        check(shmccl_ddp_mark_ready(network->model, 2 * i));
        if (i > 0)
            network->backend->propagate(&network->layers[i], count, network->layers[i - 1].delta);
    }
}

void network_descend(struct network *network, float rate)
{
    for (int i = 0; i < PARAMETERS; i++) {
        float *values = network->state + network->starts[i];
        network->backend->descend(values, values + network->starts[PARAMETERS],
                                  shmccl_ddp_gradient(network->model, i), count_of(network, i), rate);
    }
}
