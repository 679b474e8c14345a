// A group on several machines. All-reduce, broadcast and barrier use the library within each, and Gloo
// between their first ranks. The other calls are Gloo's.
#pragma once

#include "backend.h"

namespace shmccl
{

using Gloo = c10::intrusive_ptr<c10d::Backend>;

class SpanningBackend : public Backend
{
  public:
    // `nodes` has each rank's machine, which is also the rank in `leaders` of that machine's first rank.
    SpanningBackend(int rank, milliseconds timeout, const std::string &job, std::vector<int> nodes,
                    Gloo whole, std::optional<Gloo> leaders)
        : Backend(rank, nodes.size(), timeout, job, local_rank(nodes, rank),
                  std::count(nodes.begin(), nodes.end(), nodes[rank])),
          nodes_(std::move(nodes)), whole_(std::move(whole)), leaders_(leaders.value_or(nullptr))
    {
    }

    ~SpanningBackend() override
    {
        node_.close(false);
    }

    void setTimeout(milliseconds timeout) override
    {
        Backend::setTimeout(timeout);
        for (const Gloo &gloo : {whole_, leaders_})
            if (gloo)
                set_timeout(*gloo, timeout);
    }

    Handle reduce(Tensors &tensors, const c10d::ReduceOptions &options) override
    {
        return into(tensors, [&](Tensors &dense) { return whole_->reduce(dense, options); });
    }

    // In some releases Gloo sums in a reduce-scatter whatever the operation is, so it gets nothing but sums.
    Handle reduce_scatter(Tensors &outputs, Lists &lists, const c10d::ReduceScatterOptions &options) override
    {
        if (options.reduceOp.op_ == c10d::ReduceOp::SUM) {
            Lists sent{plain(only(lists))};
            return into(outputs,
                        [&](Tensors &dense) { return whole_->reduce_scatter(dense, sent, options); });
        }
        const Tensors &inputs = only(lists);
        check_list(inputs, only(outputs), size_);
        check_multiple(outputs[0], inputs[rank_], 1);
        Body body = [this, output = outputs[0], inputs,
                     reduction = Reduction(options.reduceOp, outputs)](Call &call) {
            for (int rank : c10::irange(size_)) {
                at::Tensor piece = reduced(call, inputs[rank], reduction);
                if (rank == rank_)
                    call.both(output).copy_(piece.view(output.sizes()));
            }
        };
        return launch({OpType::REDUCE_SCATTER, "shmccl:reduce_scatter"}, inputs, outputs, options.asyncOp,
                      body);
    }

    Handle reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::ReduceScatterOptions &options) override
    {
        if (options.reduceOp.op_ == c10d::ReduceOp::SUM) {
            Tensors sent = plain(inputs);
            return whole_->reduce_scatter_tensor_coalesced(outputs, sent, options);
        }
        check_multiples(inputs, outputs);
        Body body = [this, outputs, inputs, reduction = Reduction(options.reduceOp, outputs)](Call &call) {
            for (size_t index : c10::irange(outputs.size())) {
                const at::Tensor &output = outputs[index];
                at::Tensor all = reduced(call, inputs[index], reduction);
                output.copy_(all.view({size_, output.numel()})[rank_].view(output.sizes()));
            }
        };
        return launch({OpType::_REDUCE_SCATTER_BASE, "shmccl:reduce_scatter"}, inputs, outputs,
                      options.asyncOp, body);
    }

    Handle allgather(Lists &lists, Tensors &inputs, const c10d::AllgatherOptions &options) override
    {
        return whole_->allgather(lists, inputs, options);
    }

    Handle allgather_coalesced(Lists &lists, Tensors &inputs, const c10d::AllgatherOptions &options) override
    {
        return whole_->allgather_coalesced(lists, inputs, options);
    }

    Handle _allgather_base(at::Tensor &output, at::Tensor &input,
                           const c10d::AllgatherOptions &options) override
    {
        return whole_->_allgather_base(output, input, options);
    }

    Handle allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                           const c10d::AllgatherOptions &options) override
    {
        return whole_->allgather_into_tensor_coalesced(outputs, inputs, options);
    }

    Handle scatter(Tensors &outputs, Lists &lists, const c10d::ScatterOptions &options) override
    {
        Lists sent;
        for (const Tensors &list : lists)
            sent.push_back(plain(list));
        return into(outputs, [&](Tensors &dense) { return whole_->scatter(dense, sent, options); });
    }

    Handle alltoall_base(at::Tensor &output, at::Tensor &input, Sizes &output_rows, Sizes &input_rows,
                         const c10d::AllToAllOptions &options) override
    {
        Tensors sent = plain({input});
        return into({output}, [&](Tensors &dense) {
            return whole_->alltoall_base(dense[0], sent[0], output_rows, input_rows, options);
        });
    }

    Handle alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options) override
    {
        Tensors sent = plain(inputs);
        return into(outputs, [&](Tensors &dense) { return whole_->alltoall(dense, sent, options); });
    }

    Handle send(Tensors &tensors, int peer, int tag) override
    {
        Tensors sent = plain(on_cpu(tensors));
        return whole_->send(sent, peer, tag);
    }

    Handle recv(Tensors &tensors, int peer, int tag) override
    {
        return whole_->recv(on_cpu(tensors), peer, tag);
    }

    Handle recvAnysource(Tensors &tensors, int tag) override
    {
        return whole_->recvAnysource(on_cpu(tensors), tag);
    }

    bool supportsCoalescing() const override
    {
        return false;
    }

    void startCoalescing() override
    {
        whole_->startCoalescing();
    }

  private:
    static int local_rank(const std::vector<int> &nodes, int rank)
    {
        return std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]);
    }

    static Tensors &on_cpu(Tensors &tensors)
    {
        TORCH_CHECK_NOT_IMPLEMENTED(only(tensors).is_cpu(),
                                    "shmccl: this group spans machines, where Gloo sends CPU tensors only");
        return tensors;
    }

    // Older releases have no such method.
    static void set_timeout(auto &gloo, milliseconds timeout)
    {
        if constexpr (requires { gloo.setTimeout(timeout); })
            gloo.setTimeout(timeout);
    }

    // Gloo takes some tensors for dense without looking, so it gets copies of those that are not.
    static Tensors plain(Tensors inputs)
    {
        for (at::Tensor &input : inputs) {
            check_dense(input);
            input = input.detach().resolve_conj().resolve_neg().contiguous();
        }
        return inputs;
    }

    // The same for outputs. A call that needs a copy blocks, since that has to be copied back.
    template <typename Start> static Handle into(Tensors outputs, Start &&start)
    {
        Unrecorded unrecorded;
        Call call(nullptr, SHMCCL_HOST);
        for (at::Tensor &output : outputs) {
            check_dense(output);
            output = call.both(output);
        }
        Handle work = start(outputs);
        if (call.has_deliveries())
            work->wait();
        call.deliver();
        return work;
    }

    // Only a leader takes the step. The others of its machine are waiting for it, so its failure is theirs.
    template <typename Step> void among_leaders(Step &&step)
    {
        try {
            if (leaders_)
                step()->wait();
        } catch (const std::exception &error) {
            node_.abort();
            C10_THROW_ERROR(DistBackendError,
                            c10::str("shmccl: Gloo failed between machines: ", error.what()));
        }
    }

    // Gloo lacks some types, so bytes travel as such.
    static Tensors as_bytes(const at::Tensor &dense)
    {
        return {dense.as_strided({dense.numel()}, {1}).view(at::kByte)};
    }

    static void spread_locally(Call &call, const at::Tensor &dense, int root)
    {
        check(shmccl_broadcast(dense.data_ptr(), dense.data_ptr(), count_of(dense), dtype_of(dense), root,
                               call.comm, call.stream));
    }

    void combine_leaders(at::Tensor dense, shmccl_op op)
    {
        using Op = c10d::ReduceOp;
        // In the order of shmccl_op.
        static constexpr Op::RedOpType ops[] = {Op::SUM, Op::PRODUCT, Op::MIN, Op::MAX,
                                                Op::SUM, Op::BAND,    Op::BOR, Op::BXOR};
        bool is_bool = dense.scalar_type() == at::kBool;
        c10d::AllreduceOptions options;
        options.reduceOp = is_bool && op == SHMCCL_SUM ? Op::MAX : ops[op];
        Tensors tensors =
            is_bool ? as_bytes(dense) : Tensors{dense.is_complex() ? at::view_as_real(dense) : dense};
        among_leaders([&] { return leaders_->allreduce(tensors, options); });
        if (leaders_ && op == SHMCCL_AVG && tensors[0].is_floating_point())
            tensors[0].div_(size_);
        else if (leaders_ && op == SHMCCL_AVG)
            tensors[0].div_(size_, "trunc");
    }

    void combine(Call &call, const at::Tensor &tensor, const Reduction &reduction) override
    {
        shmccl_dtype dtype = dtype_of(tensor);
        TORCH_CHECK_TYPE(dtype != SHMCCL_INT16 && dtype != SHMCCL_UINT32 && dtype != SHMCCL_UINT64,
                         "shmccl: this group spans machines, where Gloo cannot reduce ",
                         shmccl_dtype_name(dtype));
        at::Tensor dense = call.both(tensor);
        shmccl_op op =
            reduction.op == SHMCCL_AVG && dense.scalar_type() != at::kBool ? SHMCCL_SUM : call.op(reduction);
        check(shmccl_reduce(dense.data_ptr(), dense.data_ptr(), count_of(dense), dtype, op, 0, call.comm,
                            call.stream));
        confirm(call);
        combine_leaders(dense, reduction.op);
        spread_locally(call, dense, 0);
    }

    at::Tensor reduced(Call &call, const at::Tensor &input, const Reduction &reduction)
    {
        at::Tensor copy = at::empty(input.sizes(), input.options()).copy_(input);
        combine(call, copy, reduction);
        return copy;
    }

    void spread(Call &call, const at::Tensor &tensor, int root) override
    {
        Tensors bytes = as_bytes(call.both(tensor));
        bool is_at_root = nodes_[rank_] == nodes_[root];
        if (is_at_root)
            spread_locally(call, bytes[0], local_rank(nodes_, root));
        confirm(call);
        c10d::BroadcastOptions options;
        options.rootRank = nodes_[root];
        among_leaders([&] { return leaders_->broadcast(bytes, options); });
        if (!is_at_root)
            spread_locally(call, bytes[0], 0);
    }

    void meet(Call &call) override
    {
        check(shmccl_barrier(call.comm));
        among_leaders([&] { return leaders_->barrier(); });
        check(shmccl_barrier(call.comm));
    }

    Handle gather_to_root(const Tensors &outputs, const at::Tensor &input,
                          const c10d::GatherOptions &options) override
    {
        Tensors sent = plain({input});
        return into(outputs, [&](Tensors &dense) {
            Lists lists;
            if (dense.size() == 1) {
                lists.push_back(dense[0].view({size_, input.numel()}).unbind());
                sent[0] = sent[0].view(-1);
            } else if (!dense.empty()) {
                lists.push_back(dense);
            }
            return whole_->gather(lists, sent, options);
        });
    }

    // What a failed call has left on a GPU must not reach the other machines, which would take it as good.
    // And Gloo pairs calls by their order, so one on a stream must not overtake those on the host.
    void confirm(Call &call)
    {
        if (!leaders_ || call.stream == SHMCCL_HOST)
            return;
        check(shmccl_comm_synchronize(call.comm, call.stream));
        node_.finish_host_calls();
    }

    std::vector<int> nodes_;
    Gloo whole_;
    Gloo leaders_;
};

} // namespace shmccl
