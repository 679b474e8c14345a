// A group on several machines. Reductions, broadcast and barrier use the library within each, and Gloo
// between their first ranks. Gloo moves the data of the other calls, as bytes, since it lacks some types.
#pragma once

#include "backend.h"
#include "network.h"

namespace shmccl
{

class MultiNodeBackend : public Backend
{
  public:
    // `nodes` has each rank's machine, which is also the rank in `leaders` of that machine's first rank.
    MultiNodeBackend(int rank, milliseconds timeout, const std::string &job, std::vector<int> nodes,
                     Gloo whole, std::optional<Gloo> leaders)
        : Backend(rank, nodes.size(), timeout, job, local_rank(nodes, rank),
                  std::count(nodes.begin(), nodes.end(), nodes[rank])),
          nodes_(std::move(nodes)), network_(new Network(local_.share(), whole, leaders.value_or(nullptr)))
    {
        // A forked child has none of its threads.
        local_.companion.reset(network_, [process = getpid()](Network *network) {
            if (getpid() == process)
                delete network;
        });
    }

    ~MultiNodeBackend() override
    {
        local_.close(false);
    }

  private:
    static int local_rank(const std::vector<int> &nodes, int rank)
    {
        return std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]);
    }

    // Older releases have no such method.
    static void set_timeout(auto &gloo, milliseconds timeout)
    {
        if constexpr (requires { gloo.setTimeout(timeout); })
            gloo.setTimeout(timeout);
    }

    // The same memory as a plain vector, which Gloo's threads may write whatever autograd thinks of `dense`.
    static at::Tensor flat(const at::Tensor &dense, at::ScalarType type = at::kByte)
    {
        c10::InferenceMode mode(false);
        int64_t width = c10::elementSize(type);
        return at::empty({0}, dense.options().dtype(type))
            .set_(dense.storage(), dense.storage_offset() * dense.element_size() / width,
                  {int64_t(dense.nbytes()) / width}, {1});
    }

    // In bytes. No counts mean equal pieces.
    Sizes sizes_of(const at::Tensor &whole, const Counts &counts) const
    {
        Sizes sizes(size_, whole.nbytes() / size_);
        for (size_t rank : c10::irange(counts.size()))
            sizes[rank] = counts[rank] * shmccl_dtype_size(dtype_of(whole));
        return sizes;
    }

    Tensors shards_of(const at::Tensor &whole, const Counts &counts = {}) const
    {
        return flat(whole).split_with_sizes(sizes_of(whole, counts));
    }

    // What a failed call has left on a GPU must not reach the other machines, which would take it as good.
    // And Gloo pairs calls by their order, so one on a stream must not overtake those on the host.
    template <typename Start> void among(const Gloo &gloo, Call &call, Start &&start)
    {
        if (!gloo)
            return;
        if (call.stream != SHMCCL_HOST) {
            check(shmccl_comm_synchronize(call.comm, call.stream));
            local_.finish_host_calls();
        }
        check(shmccl_comm_status(call.comm));
        set_timeout(*gloo, timeout_of(call.comm));
        network_->run(call, [&] { return start(*gloo); });
    }

    // Gloo compares nothing: calls that differ give wrong data, or end the process. So a step begins with
    // each of its ranks telling the others what it is in. `sent` and `received` add the bytes for each peer.
    void compare(const Gloo &group, Call &call, const std::string &step, const Sizes &sent = {},
                 const Sizes &received = {})
    {
        if (!group)
            return;
        // Or a leader in a step of all would never meet one in a step of the leaders.
        if (group == network_->whole)
            compare(network_->leaders, call, step);
        auto lines = [&](const Sizes &sizes) {
            at::Tensor table = at::zeros({group->getSize(), LINE_BYTES}, at::kByte);
            for (int peer : c10::irange(group->getSize()))
                (sizes.empty() ? step : c10::str(step, " with ", sizes[peer], " bytes for this rank"))
                    .copy(line(table, peer), LINE_BYTES - 1);
            return table;
        };
        at::Tensor told = lines(sent), expected = lines(received), heard = at::empty_like(told);
        Sizes equal;
        among(group, call, [&](auto &gloo) { return gloo.alltoall_base(heard, told, equal, equal); });
        for (int peer : c10::irange(group->getSize())) {
            if (strcmp(line(heard, peer), line(expected, peer)) == 0)
                continue;
            int rank = group == network_->whole ? peer : std::ranges::find(nodes_, peer) - nodes_.begin();
            fail_group(call.comm,
                       c10::str("shmccl: the ranks disagree: rank ", rank, " is in ", line(heard, peer),
                                ", but rank ", rank_, " expects ", line(expected, peer)));
        }
    }

    static char *line(const at::Tensor &table, int peer)
    {
        return static_cast<char *>(table.data_ptr()) + peer * LINE_BYTES;
    }

    static std::string describe(const at::Tensor &tensor)
    {
        return c10::str(count_of(tensor), " x ", shmccl_dtype_name(dtype_of(tensor)));
    }

    void spread_among(const Gloo &group, Call &call, const at::Tensor &tensor, int root)
    {
        Tensors bytes{flat(tensor)};
        c10d::BroadcastOptions options;
        options.rootRank = root;
        among(group, call, [&](auto &gloo) { return gloo.broadcast(bytes, options); });
    }

    void combine_leaders(Call &call, const at::Tensor &reals, shmccl_op op)
    {
        using Op = c10d::ReduceOp;
        // In the order of shmccl_op.
        static constexpr Op::RedOpType ops[] = {Op::SUM, Op::PRODUCT, Op::MIN, Op::MAX,
                                                Op::SUM, Op::BAND,    Op::BOR, Op::BXOR};
        bool is_bool = reals.scalar_type() == at::kBool;
        c10d::AllreduceOptions options;
        options.reduceOp = is_bool && op == SHMCCL_SUM ? Op::MAX : ops[op];
        // Gloo's minimum and maximum may lose a NaN.
        at::Tensor is_nan;
        if (reals.is_floating_point() && (op == SHMCCL_MIN || op == SHMCCL_MAX)) {
            is_nan = reals.isnan();
            combine_leaders(call, is_nan, SHMCCL_MAX);
        }
        Tensors tensors{flat(reals, is_bool ? at::kByte : reals.scalar_type())};
        among(network_->leaders, call, [&](auto &gloo) { return gloo.allreduce(tensors, options); });
        if (is_nan.defined())
            reals.masked_fill_(is_nan, NAN);
        else if (op == SHMCCL_AVG && reals.is_floating_point())
            reals.div_(size_);
        else if (op == SHMCCL_AVG)
            reals.div_(size_, "trunc");
    }

    void combine(Call &call, const at::Tensor &tensor, const Reduction &reduction) override
    {
        shmccl_dtype dtype = dtype_of(tensor);
        TORCH_CHECK_TYPE(dtype != SHMCCL_INT16 && dtype != SHMCCL_UINT32 && dtype != SHMCCL_UINT64,
                         "shmccl: this group spans machines, where Gloo cannot reduce ",
                         shmccl_dtype_name(dtype));
        at::Tensor reals = flat(tensor, c10::toRealValueType(tensor.scalar_type()));
        // The sum may overflow where the average does not.
        if (dtype == SHMCCL_FLOAT16 && reduction.op == SHMCCL_AVG) {
            at::Tensor wide = reals.to(at::kFloat);
            combine(call, wide, reduction);
            reals.copy_(wide);
            return;
        }
        shmccl_op op = reduction.op == SHMCCL_AVG && dtype != SHMCCL_BOOL ? SHMCCL_SUM : call.op(reduction);
        check(shmccl_reduce(reals.data_ptr(), reals.data_ptr(), reals.numel(), dtype, op, 0, call.comm,
                            call.stream));
        compare(network_->leaders, call,
                c10::str("a reduction (", describe(reals), ", ", shmccl_op_name(reduction.op), ")"));
        if (network_->leaders)
            combine_leaders(call, reals, reduction.op);
        Backend::spread(call, reals, 0);
    }

    // This and the next are all-reduces, since Gloo's own forms lack operations, or ignore them.
    void combine_at(Call &call, const at::Tensor &tensor, const Reduction &reduction, int root) override
    {
        combine(call, rank_ == root ? tensor : tensor.clone(), reduction);
    }

    void combine_pieces(Call &call, const at::Tensor &whole, const at::Tensor &shard, const Counts &counts,
                        const Reduction &reduction) override
    {
        at::Tensor all = whole.clone();
        combine(call, all, reduction);
        flat(shard).copy_(shards_of(all, counts)[rank_]);
    }

    void spread(Call &call, const at::Tensor &tensor, int root) override
    {
        compare(network_->leaders, call, c10::str("broadcast (", describe(tensor), ", root ", root, ")"));
        bool is_at_root = nodes_[rank_] == nodes_[root];
        if (is_at_root)
            Backend::spread(call, tensor, local_rank(nodes_, root));
        spread_among(network_->leaders, call, tensor, nodes_[root]);
        if (!is_at_root)
            Backend::spread(call, tensor, 0);
    }

    void collect(Call &call, const at::Tensor &shard, const at::Tensor &whole, const Counts &counts) override
    {
        Sizes sizes = sizes_of(whole, counts);
        bool is_even = std::ranges::adjacent_find(sizes, std::not_equal_to()) == sizes.end();
        compare(network_->whole, call,
                c10::str(is_even ? "" : "uneven ", "all_gather (", shmccl_dtype_name(dtype_of(shard)), ")"),
                Sizes(size_, shard.nbytes()), sizes);
        Tensors inputs{flat(shard)};
        Lists outputs{shards_of(whole, counts)};
        if (is_even)
            return among(network_->whole, call, [&](auto &gloo) { return gloo.allgather(outputs, inputs); });
        // Gloo gathers equal pieces only.
        outputs[0][rank_].copy_(inputs[0]);
        for (int rank : c10::irange(size_))
            spread_among(network_->whole, call, outputs[0][rank], rank);
    }

    void collect_at(Call &call, const at::Tensor &shard, const at::Tensor &whole, int root) override
    {
        compare(network_->whole, call, c10::str("gather (", describe(shard), ", root ", root, ")"));
        Tensors inputs{flat(shard)};
        Lists outputs = rank_ == root ? Lists{shards_of(whole)} : Lists{};
        c10d::GatherOptions options;
        options.rootRank = root;
        among(network_->whole, call, [&](auto &gloo) { return gloo.gather(outputs, inputs, options); });
    }

    void deal(Call &call, const at::Tensor &whole, const at::Tensor &shard, int root) override
    {
        compare(network_->whole, call, c10::str("scatter (", describe(shard), ", root ", root, ")"));
        Lists inputs = rank_ == root ? Lists{shards_of(whole)} : Lists{};
        Tensors outputs{flat(shard)};
        c10d::ScatterOptions options;
        options.rootRank = root;
        among(network_->whole, call, [&](auto &gloo) { return gloo.scatter(outputs, inputs, options); });
    }

    void exchange(Call &call, const at::Tensor &input, const Counts &sent, const at::Tensor &output,
                  const Counts &received) override
    {
        at::Tensor from = flat(input.is_alias_of(output) ? input.clone() : input), to = flat(output);
        Sizes from_sizes = sizes_of(input, sent), to_sizes = sizes_of(output, received);
        compare(network_->whole, call, c10::str("all_to_all (", shmccl_dtype_name(dtype_of(input)), ")"),
                from_sizes, to_sizes);
        among(network_->whole, call,
              [&](auto &gloo) { return gloo.alltoall_base(to, from, to_sizes, from_sizes); });
    }

    void meet(Call &call) override
    {
        Backend::meet(call);
        compare(network_->leaders, call, "barrier"); // which waits for all of them
        Backend::meet(call);
    }

    WorkPtr start_message(CallKind kind, const at::Tensor &tensor, int peer, int tag) override
    {
        TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_cpu(),
                                    "shmccl: this group spans machines, where Gloo sends CPU tensors only");
        TORCH_CHECK_VALUE(kind.type == OpType::RECVANYSOURCE || (peer >= 0 && peer < size_ && peer != rank_),
                          "shmccl: the peer is rank ", peer, ", but must be another of the group's ", size_,
                          " ranks");
        TORCH_CHECK_VALUE(tag >= 0, "shmccl: this group spans machines, where Gloo takes no negative tag");
        Comm comm = local_.share();
        NoAutograd no_autograd;
        auto call = std::make_shared<Call>(comm.get(), SHMCCL_HOST);
        Tensors bytes{flat(kind.type == OpType::SEND ? call->input(tensor) : call->output(tensor))};
        // Gloo refuses an empty buffer for this, but takes a message that is shorter than the buffer.
        if (kind.type == OpType::RECVANYSOURCE && tensor.numel() == 0)
            bytes = {at::empty({1}, at::kByte)};
        auto work = c10::make_intrusive<NetworkMessageWork>(rank_, kind, tensor, timeout_of(comm.get()));
        work->source = peer;
        network_->post(work, call, [&, &gloo = *network_->whole] {
            if (kind.type == OpType::SEND)
                return gloo.send(bytes, peer, tag);
            return kind.type == OpType::RECV ? gloo.recv(bytes, peer, tag) : gloo.recvAnysource(bytes, tag);
        });
        return work;
    }

    static constexpr int LINE_BYTES = 128;

    std::vector<int> nodes_;
    Network *network_; // the node's companion
};

} // namespace shmccl
