// Sends and receives in a group that spans machines. They all go through Gloo, even within a machine.
#pragma once

#include "network.h"

namespace shmccl
{

// A helper thread ends this work, since Gloo's own ends only in a wait. As on one machine, the group's
// timeout counts only while the program waits.
class NetworkMessageWork : public Work
{
  public:
    NetworkMessageWork(int rank, CallKind kind, const at::Tensor &tensor, CommPtr comm)
        : Work(rank, kind, {tensor}, {tensor}), comm_(std::move(comm))
    {
    }

    bool wait(milliseconds timeout = kNoTimeout) override
    {
        if (auto failure =
                attempt([&] { wait_for_end(*this, timeout == kNoTimeout ? comm_->timeout() : timeout); }))
            raise_failure(failure);
        return Work::wait();
    }

  private:
    CommPtr comm_;
};

inline WorkPtr start_network_message(Network &network, const CommPtr &owner, shmccl_comm *comm, CallKind kind,
                                     const at::Tensor &tensor, int peer, int tag)
{
    c10d::Backend &gloo = *network.all_ranks;
    NoAutograd no_autograd;
    auto call = std::make_shared<Call>(comm, SHMCCL_HOST);
    Tensors bytes{flat(kind.type == OpType::SEND ? call->input(tensor) : call->output(tensor))};
    // Gloo refuses an empty buffer for this, but takes a message that is shorter than the buffer.
    if (kind.type == OpType::RECVANYSOURCE && tensor.numel() == 0)
        bytes = {at::empty({1}, at::kByte)};
    auto work = c10::make_intrusive<NetworkMessageWork>(gloo.getRank(), kind, tensor, owner);
    work->source = peer;
    network.post(work, call, [&] {
        if (kind.type == OpType::SEND)
            return gloo.send(bytes, peer, tag);
        return kind.type == OpType::RECV ? gloo.recv(bytes, peer, tag) : gloo.recvAnysource(bytes, tag);
    });
    return work;
}

} // namespace shmccl
