// The c10d::Backend: it checks the arguments of PyTorch's calls, in all their forms, and wraps each in a Body
// that calls Collectives on dense tensors. LocalGroup runs the Body, on the host or on a stream.
//
// Methods without `override` are those that only some versions of PyTorch have.
#pragma once

#include "collectives.h"
#include "local_group.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <map>

namespace shmccl
{

class Backend : public c10d::Backend
{
  public:
    Backend(int rank, int size, milliseconds timeout, const std::string &job, int local_rank, int local_size)
        : c10d::Backend(rank, size), local_(LocalGroup::open(job, local_rank, local_size, timeout)),
          timeout_(bounded(timeout))
    {
    }

    // Queued calls use the members, so they must end first.
    ~Backend() override
    {
        local_->close(false);
    }

    // ---- The group ----

    const std::string getBackendName() const override
    {
        return "shmccl";
    }

    c10::intrusive_ptr<Options> getBackendOptions()
    {
        return c10::make_intrusive<Options>("shmccl", timeout_);
    }

    virtual void setTimeout(milliseconds timeout)
    {
        check(shmccl_comm_set_timeout(local_->comm()->use().get(), to_seconds(timeout)));
        changed_timeout_ = timeout_ = bounded(timeout);
    }

    // What setTimeout was last given, which later subgroups inherit.
    std::optional<milliseconds> changed_timeout() const
    {
        return changed_timeout_;
    }

    void setSequenceNumberForGroup() override
    {
    }

    uint64_t getSequenceNumberForGroup() override
    {
        return calls_;
    }

    void enableCollectivesTiming() override
    {
        local_->is_timed = true;
    }

    bool collectivesTimingEnabled() const
    {
        return local_->is_timed;
    }

    bool supportsSplitting() const override
    {
        return true;
    }

    c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store> &store,
                                            const std::vector<int> &ranks,
                                            const c10::intrusive_ptr<Options> &options)
    {
        auto place = std::find(ranks.begin(), ranks.end(), rank_);
        if (place == ranks.end())
            return nullptr;
        pybind11::gil_scoped_acquire gil;
        auto create = pybind11::module::import("shmccl.backend").attr("create");
        auto subgroup =
            create(store, place - ranks.begin(), ranks.size(), bounded(options->timeout), changed_timeout_)
                .cast<c10::intrusive_ptr<c10d::Backend>>();
        pybind11::gil_scoped_release released;
        if (bound_device_)
            subgroup->eagerConnectSingleDevice(*bound_device_);
        return subgroup;
    }

    void eagerConnectSingleDevice(at::Device device) override
    {
        if (device.is_cuda())
            local_->attach(device);
        bound_device_ = device;
    }

    void abort() override
    {
        local_->abort();
    }

    c10d::ErrorType getError() override
    {
        switch (local_->status()) {
        case SHMCCL_OK:
            return c10d::ErrorType::SUCCESS;
        case SHMCCL_ERR_TIMEOUT:
            return c10d::ErrorType::TIMEOUT;
        case SHMCCL_ERR_PEER_LOST:
        case SHMCCL_ERR_ABORTED:
            return c10d::ErrorType::REMOTE_ERROR;
        default:
            return c10d::ErrorType::COMM_ERROR;
        }
    }

    void shutdown() override
    {
        local_->close(true);
    }

    // ---- Reductions ----

    WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override
    {
        return reduce_each({OpType::ALLREDUCE, "shmccl:all_reduce"}, {only(tensors)}, options);
    }

    WorkPtr allreduce_coalesced(Tensors &tensors, const c10d::AllreduceCoalescedOptions &options) override
    {
        return reduce_each({OpType::ALLREDUCE_COALESCED, "shmccl:all_reduce"}, tensors, options);
    }

    WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override
    {
        return allreduce(tensors, options);
    }

    WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override
    {
        check_root(options.rootRank);
        Body body = [this, tensor = only(tensors), reduction = Reduction(options.reduceOp, tensors),
                     root = options.rootRank](Call &call) {
            collectives_->reduce(call, call.in_out(tensor), reduction, root);
        };
        return launch({OpType::REDUCE, "shmccl:reduce"}, tensors, tensors, options.asyncOp, body);
    }

    WorkPtr reduce_scatter(Tensors &outputs, Lists &lists, const c10d::ReduceScatterOptions &options) override
    {
        const Tensors &inputs = only(lists);
        check_list(inputs, only(outputs), size_);
        check_multiple(outputs[0], inputs[rank_], 1);
        Body body = [this, output = outputs[0], inputs,
                     reduction = Reduction(options.reduceOp, outputs)](Call &call) {
            collectives_->reduce_scatter(call, call.input(inputs), call.output(output), counts_of(inputs),
                                         reduction);
        };
        return launch({OpType::REDUCE_SCATTER, "shmccl:reduce_scatter"}, inputs, outputs, options.asyncOp,
                      body);
    }

    WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                                 const c10d::ReduceScatterOptions &options) override
    {
        Tensors outputs{output}, inputs{input};
        return reduce_scatter_tensor_coalesced(outputs, inputs, options);
    }

    WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::ReduceScatterOptions &options) override
    {
        check_multiples(inputs, outputs);
        Body body = [this, outputs, inputs, reduction = Reduction(options.reduceOp, outputs)](Call &call) {
            for (size_t index : c10::irange(outputs.size()))
                collectives_->reduce_scatter(call, call.input(inputs[index]), call.output(outputs[index]), {},
                                             reduction);
        };
        return launch({OpType::_REDUCE_SCATTER_BASE, "shmccl:reduce_scatter"}, inputs, outputs,
                      options.asyncOp, body);
    }

    // ---- Collectives that only move data ----

    WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override
    {
        check_root(options.rootRank);
        Body body = [this, tensor = only(tensors), root = options.rootRank](Call &call) {
            collectives_->broadcast(call, rank_ == root ? call.input(tensor) : call.output(tensor), root);
        };
        return launch({OpType::BROADCAST, "shmccl:broadcast"}, tensors, tensors, options.asyncOp, body);
    }

    WorkPtr allgather(Lists &lists, Tensors &inputs, const c10d::AllgatherOptions &options) override
    {
        return gather_each({OpType::ALLGATHER, "shmccl:all_gather"}, {only(lists)}, {only(inputs)},
                           options.asyncOp);
    }

    // `by_rank` has a list for each rank, with a tensor for each input.
    WorkPtr allgather_coalesced(Lists &by_rank, Tensors &inputs,
                                const c10d::AllgatherOptions &options) override
    {
        Lists by_input(inputs.size());
        for (const Tensors &list : by_rank) {
            TORCH_CHECK_VALUE(list.size() == inputs.size(),
                              "shmccl: each output list needs a tensor for each input");
            for (size_t index : c10::irange(list.size()))
                by_input[index].push_back(list[index]);
        }
        return gather_each({OpType::ALLGATHER_COALESCED, "shmccl:all_gather"}, by_input, inputs,
                           options.asyncOp);
    }

    WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &options) override
    {
        Tensors outputs{output}, inputs{input};
        return allgather_into_tensor_coalesced(outputs, inputs, options);
    }

    WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                            const c10d::AllgatherOptions &options) override
    {
        check_multiples(outputs, inputs);
        Body body = [this, outputs, inputs](Call &call) {
            for (size_t index : c10::irange(inputs.size()))
                collectives_->all_gather(call, call.input(inputs[index]), call.output(outputs[index]), {});
        };
        return launch({OpType::_ALLGATHER_BASE, "shmccl:all_gather"}, inputs, outputs, options.asyncOp, body);
    }

    WorkPtr gather(Lists &lists, Tensors &inputs, const c10d::GatherOptions &options) override
    {
        Tensors outputs = list_of_root(lists, only(inputs), options.rootRank);
        return gather_to_root(outputs, inputs[0], options);
    }

    WorkPtr gather_into_tensor(at::Tensor &output, at::Tensor &input, const c10d::GatherOptions &options)
    {
        check_root(options.rootRank);
        if (rank_ != options.rootRank)
            return gather_to_root({}, input, options);
        check_multiple(output, input, size_);
        return gather_to_root({output}, input, options);
    }

    WorkPtr scatter(Tensors &outputs, Lists &lists, const c10d::ScatterOptions &options) override
    {
        Tensors inputs = list_of_root(lists, only(outputs), options.rootRank);
        Body body = [this, output = outputs[0], inputs, root = options.rootRank](Call &call) {
            collectives_->scatter(call, rank_ == root ? call.input(inputs) : at::Tensor(),
                                  call.output(output), root);
        };
        return launch({OpType::SCATTER, "shmccl:scatter"}, inputs, outputs, options.asyncOp, body);
    }

    WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, Sizes &output_rows, Sizes &input_rows,
                          const c10d::AllToAllOptions &options) override
    {
        check_dense(input);
        check_alike(output, input);
        Body body = [this, output, input, received = split_counts(output, output_rows),
                     sent = split_counts(input, input_rows)](Call &call) {
            collectives_->all_to_all(call, call.input(input), sent, call.output(output), received);
        };
        return launch({OpType::ALLTOALL_BASE, "shmccl:all_to_all"}, {input}, {output}, options.asyncOp, body);
    }

    WorkPtr alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options) override
    {
        check_list(inputs, inputs.at(0), size_);
        check_list(outputs, inputs[0], size_);
        Body body = [this, outputs, inputs](Call &call) {
            collectives_->all_to_all(call, call.input(inputs), counts_of(inputs), call.output(outputs),
                                     counts_of(outputs));
        };
        return launch({OpType::ALLTOALL, "shmccl:all_to_all"}, inputs, outputs, options.asyncOp, body);
    }

    // ---- Barriers, which also wait for the GPU, as NCCL's do ----

    WorkPtr barrier(const c10d::BarrierOptions &options) override
    {
        // This comes first: if a failed call holds the stream, it raises, while a synchronize would hang.
        local_->drain_streams();
        if (!options.device_ids.empty() && at::hasCUDA())
            c10::impl::VirtualGuardImpl(c10::kCUDA)
                .getStream(at::Device(at::kCUDA, options.device_ids[0]))
                .synchronize();
        Body body = [this, timeout = bounded(options.timeout)](Call &call) {
            double usual = shmccl_comm_timeout(call.comm);
            if (timeout.count() > 0)
                check(shmccl_comm_set_timeout(call.comm, to_seconds(timeout)));
            collectives_->barrier(call);
            if (timeout.count() > 0)
                shmccl_comm_set_timeout(call.comm, usual);
        };
        return count(
            local_->launch_on_host({OpType::BARRIER, "shmccl:barrier"}, {}, {}, options.asyncOp, body));
    }

    // A plain barrier will do, since the library's timeouts always name the ranks that are missing.
    void monitoredBarrier(const c10d::BarrierOptions &options, bool) override
    {
        if (WorkPtr work = barrier(options))
            work->wait();
    }

    // ---- Send and receive ----

    WorkPtr send(Tensors &tensors, int peer, int tag) override
    {
        return message({OpType::SEND, "shmccl:send"}, only(tensors), peer, tag);
    }

    WorkPtr recv(Tensors &tensors, int peer, int tag) override
    {
        return message({OpType::RECV, "shmccl:recv"}, only(tensors), peer, tag);
    }

    WorkPtr recvAnysource(Tensors &tensors, int tag) override
    {
        return message({OpType::RECVANYSOURCE, "shmccl:recvAnySource"}, only(tensors), -1, tag);
    }

    bool supportsCoalescing() const override
    {
        return true;
    }

    void startCoalescing() override
    {
        std::lock_guard lock(batches_mutex_);
        batches_[std::this_thread::get_id()] = {};
    }

    // The sends and receives of CUDA tensors run between shmccl_group_start and shmccl_group_end, so that two
    // ranks that send to each other cannot deadlock on the stream.
    WorkPtr endCoalescing() override
    {
        std::unique_lock lock(batches_mutex_);
        auto entry = batches_.extract(std::this_thread::get_id());
        lock.unlock();
        TORCH_CHECK(entry, "shmccl: endCoalescing without startCoalescing");
        Batch &batch = entry.mapped();
        if (batch.failure)
            std::rethrow_exception(batch.failure);
        Body body = [&](Call &call) {
            check(shmccl_group_start());
            std::exception_ptr failure = attempt([&] {
                for (const Body &message : batch.messages)
                    message(call);
            });
            shmccl_status status = shmccl_group_end();
            if (failure)
                std::rethrow_exception(failure);
            check(status);
        };
        if (!batch.messages.empty())
            batch.works.push_back(
                launch({OpType::COALESCED, "shmccl:coalesced"}, batch.tensors, batch.tensors, true, body));
        if (batch.works.size() == 1)
            return batch.works[0];
        return c10::make_intrusive<BatchWork>(rank_, std::move(batch.works));
    }

  protected:
    // The tag is ignored for a CUDA tensor, as in NCCL. Returns null if the message was added to a batch.
    virtual WorkPtr start_message(CallKind kind, const at::Tensor &tensor, int peer, int tag)
    {
        bool is_from_any = kind.type == OpType::RECVANYSOURCE;
        if (tensor.is_cpu())
            return is_from_any ? local_->receive_from_any(kind, tensor, tag)
                               : local_->start_message(kind, tensor, peer, tag);
        TORCH_CHECK_NOT_IMPLEMENTED(!is_from_any, "shmccl: a receive of a CUDA tensor needs its src");
        Body body = [tensor, peer, is_send = kind.type == OpType::SEND](Call &call) {
            if (is_send)
                check(shmccl_send(call.input(tensor).const_data_ptr(), count_of(tensor), dtype_of(tensor),
                                  peer, call.comm, call.stream));
            else
                check(shmccl_recv(call.output(tensor).data_ptr(), count_of(tensor), dtype_of(tensor), peer,
                                  call.comm, call.stream));
        };
        Batch *batch = open_batch();
        if (!batch)
            return local_->launch(kind, {tensor}, {tensor}, true, body);
        batch->messages.push_back(body);
        batch->tensors.push_back(tensor);
        return nullptr;
    }

    const std::shared_ptr<LocalGroup> local_;
    std::unique_ptr<Collectives> collectives_ = std::make_unique<Collectives>();

  private:
    // The calls of one thread between startCoalescing and endCoalescing.
    struct Batch {
        std::vector<WorkPtr> works;
        std::vector<Body> messages; // of CUDA tensors, which start in endCoalescing
        Tensors tensors;
        std::exception_ptr failure;
    };

    // This thread's batch, or null. Calls that other threads make meanwhile are not part of it.
    Batch *open_batch()
    {
        std::lock_guard lock(batches_mutex_);
        auto entry = batches_.find(std::this_thread::get_id());
        return entry == batches_.end() ? nullptr : &entry->second;
    }

    // Counts a call for the sequence number, and adds its work to the open batch.
    WorkPtr count(WorkPtr work)
    {
        calls_++;
        if (Batch *batch = work ? open_batch() : nullptr)
            batch->works.push_back(work);
        return work;
    }

    WorkPtr launch(CallKind kind, const Tensors &inputs, const Tensors &results, bool is_async, Body &body)
    {
        return count(local_->launch(kind, inputs, results, is_async, std::move(body)));
    }

    void check_root(int64_t root) const
    {
        TORCH_CHECK_VALUE(root >= 0 && root < size_, "shmccl: the root is rank ", root,
                          ", but the group has ", size_, " ranks");
    }

    void check_multiples(const Tensors &wholes, const Tensors &shards) const
    {
        TORCH_CHECK_VALUE(wholes.size() == shards.size(), "shmccl: each input needs one output");
        for (size_t index : c10::irange(wholes.size()))
            check_multiple(wholes[index], shards[index], size_);
    }

    // `outputs` is a list, or one tensor for all ranks, and is empty except on the root.
    WorkPtr gather_to_root(const Tensors &outputs, const at::Tensor &input,
                           const c10d::GatherOptions &options)
    {
        Body body = [this, outputs, input, root = options.rootRank](Call &call) {
            collectives_->gather(call, call.input(input), rank_ == root ? call.output(outputs) : at::Tensor(),
                                 root);
        };
        return launch({OpType::GATHER, "shmccl:gather"}, {input}, outputs, options.asyncOp, body);
    }

    WorkPtr reduce_each(CallKind kind, const Tensors &tensors, const c10d::AllreduceOptions &options)
    {
        Body body = [this, tensors, reduction = Reduction(options.reduceOp, tensors)](Call &call) {
            for (const at::Tensor &tensor : tensors)
                collectives_->all_reduce(call, call.in_out(tensor), reduction);
        };
        return launch(kind, tensors, tensors, options.asyncOp, body);
    }

    WorkPtr gather_each(CallKind kind, const Lists &lists, const Tensors &inputs, bool is_async)
    {
        Tensors outputs;
        for (size_t index : c10::irange(inputs.size())) {
            check_list(lists[index], inputs[index], size_);
            check_multiple(lists[index][rank_], inputs[index], 1);
            outputs.insert(outputs.end(), lists[index].begin(), lists[index].end());
        }
        Body body = [this, lists, inputs](Call &call) {
            for (size_t index : c10::irange(inputs.size()))
                collectives_->all_gather(call, call.input(inputs[index]), call.output(lists[index]),
                                         counts_of(lists[index]));
        };
        return launch(kind, inputs, outputs, is_async, body);
    }

    // In a batch, an error is kept for endCoalescing. Raising it here would leave PyTorch's coalescing open,
    // and PyTorch would then silently defer all later collectives.
    WorkPtr message(CallKind kind, const at::Tensor &tensor, int peer, int tag)
    {
        Batch *batch = open_batch();
        if (batch && batch->failure)
            return nullptr;
        try {
            check_dense(tensor);
            return count(start_message(kind, tensor, peer, tag));
        } catch (const c10::Error &) {
            if (!batch)
                throw;
            batch->failure = std::current_exception();
            return nullptr;
        }
    }

    Tensors list_of_root(const Lists &lists, const at::Tensor &shard, int root) const
    {
        check_root(root);
        if (rank_ != root)
            return {};
        check_list(only(lists), shard, size_);
        for (const at::Tensor &tensor : lists[0])
            check_multiple(tensor, shard, 1);
        return lists[0];
    }

    // The elements for each rank. Empty `rows` mean equal shards.
    Counts split_counts(const at::Tensor &tensor, const Sizes &rows) const
    {
        c10d::checkSplitSizes(rows, tensor, size_);
        Counts counts(size_, count_of(tensor) / size_);
        for (size_t rank : c10::irange(rows.size())) {
            TORCH_CHECK_VALUE(rows[rank] >= 0, "shmccl: a split size is negative");
            counts[rank] = rows[rank] ? count_of(tensor) / tensor.size(0) * rows[rank] : 0;
        }
        return counts;
    }

    milliseconds timeout_;
    std::optional<milliseconds> changed_timeout_;
    std::atomic_uint64_t calls_ = 0;
    std::optional<at::Device> bound_device_;
    std::mutex batches_mutex_;
    std::map<std::thread::id, Batch> batches_;
};

} // namespace shmccl
