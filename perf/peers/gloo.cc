// Gloo over TCP on the loopback, the one transport that it has for a single machine. Its interface is C++.
extern "C" {
#include "perf/peers/peer.h"
}

#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/config.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <climits>
#include <filesystem>
#include <functional>

namespace
{

std::shared_ptr<gloo::rendezvous::Context> context;
// Gloo sets an algorithm up for one buffer. That happens in the first call, which is not timed.
std::function<void()> prepared;
operation prepared_for;

template <typename Algorithm> std::function<void()> bind_to(float *data, int count)
{
    auto algorithm = std::make_shared<Algorithm>(context, std::vector<float *>{data}, count);
    return [algorithm] { algorithm->run(); };
}

std::function<void()> prepare(float *data, int count)
{
    if (peer_is_variant("polling"))
        return bind_to<gloo::AllreduceRing<float>>(data, count);
    if (peer_is_variant("chunked"))
        return bind_to<gloo::AllreduceRingChunked<float>>(data, count);
    if (peer_is_variant("halving"))
        return bind_to<gloo::AllreduceHalvingDoubling<float>>(data, count);

    // The call that PyTorch makes.
    auto options = std::make_shared<gloo::AllreduceOptions>(context);
    options->setOutput(data, count);
    options->setReduceFunction(
        static_cast<void (*)(void *, const void *, const void *, size_t)>(gloo::sum<float>));
    return [options] { gloo::allreduce(*options); };
}

void connect(const launch &launch, const char *folder)
{
    gloo::transport::tcp::attr loopback("127.0.0.1");
    auto device = gloo::transport::tcp::CreateDevice(loopback);
    gloo::rendezvous::FileStore store(folder);
    context = std::make_shared<gloo::rendezvous::Context>(launch.rank, launch.size);
    context->connectFullMesh(store, device);
    // Without its I/O thread. Sends then block, so this serves only messages that fit a socket's buffer.
    for (int peer = 0; peer < launch.size && peer_is_variant("polling"); peer++)
        if (peer != launch.rank)
            context->getPair(peer)->setSync(true, true);
}

shmccl_status open_library(session *session, const shmccl_config *)
try {
    text version = text_over(session->version.text, sizeof session->version.text);
    text_add(&version, "Gloo %d.%d.%d", GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH);

    char folder[] = "/tmp/shmccl-gloo-XXXXXX";
    if (session->launch.rank == 0 && !mkdtemp(folder))
        return error_system("cannot make %s", folder);
    TRY(shmccl_broadcast(folder, folder, sizeof folder, SHMCCL_UINT8, 0, session->control, SHMCCL_HOST));
    connect(session->launch, folder);
    TRY(shmccl_barrier(session->control));
    if (session->launch.rank == 0)
        std::filesystem::remove_all(folder);
    return SHMCCL_OK;
} catch (const std::exception &error) {
    return error_set(SHMCCL_ERR_SYSTEM, "Gloo: %s", error.what());
}

shmccl_status run(const operation *it)
try {
    if (it->collective != COLLECTIVE_ALL_REDUCE || !it->is_in_place || it->dtype != SHMCCL_FLOAT32 ||
        it->op != SHMCCL_SUM || it->count > INT_MAX / sizeof(float))
        return peer_refuse(it);
    if (!prepared || prepared_for.recv != it->recv || prepared_for.count != it->count) {
        prepared = prepare(static_cast<float *>(it->recv), it->count);
        prepared_for = *it;
    }
    prepared();
    return SHMCCL_OK;
} catch (const std::exception &error) {
    return error_set(SHMCCL_ERR_SYSTEM, "Gloo: %s", error.what());
}

void close_library()
{
    prepared = nullptr;
    context = nullptr;
}

} // namespace

const library peer_library = {open_library, run, nullptr, nullptr, nullptr, nullptr, close_library};
