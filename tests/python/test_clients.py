"""PyTorch's own users of a backend, each compared with one process that sees all the data."""

import copy
import random
import time
from collections.abc import Iterable
from datetime import timedelta

import torch
import torch._dynamo  # imported before the fork, or each rank's first optimizer would import it
import torch.distributed as dist
from torch import nn
from torch.distributed import checkpoint, pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from ranks import ANY_DEVICE, ANY_PLACEMENT, folder, init, ranks
from values import assert_same, everyones, mine, of_rank, strided


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 5))


def adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=0.01)


def train(model: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[torch.Tensor]) -> None:
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def trained_alone() -> list[torch.Tensor]:
    """Three steps, each on all ranks' rows."""
    model = make_model()
    train(model, adam(model), everyones(3, 4, 6).transpose(0, 1))
    return list(model.parameters())


def mesh(*shape: int, **options: object) -> object:
    return init_device_mesh(torch.get_default_device().type, shape, **options)


@ranks(3, devices=ANY_DEVICE)
def test_ddp_starts_from_rank_0_and_averages() -> None:
    model = make_model()
    model[0].bias.data += dist.get_rank()
    train(DistributedDataParallel(model), adam(model), mine(3, 4, 6))
    assert_close(list(model.parameters()), trained_alone())


class Experts(nn.Module):
    """Each rank uses one layer of three, and keeps a buffer of its own."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        torch.manual_seed(rank)
        self.layers = nn.ModuleList(nn.Linear(6, 5) for _ in range(3))
        self.register_buffer("choice", torch.tensor(rank))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.layers[int(self.choice)](rows)


def train_experts(backend: str) -> list[torch.Tensor]:
    init(backend, timedelta(hours=2))
    settings = [{"steps": 3 + dist.get_rank()}]
    dist.broadcast_object_list(settings)
    model = Experts(dist.get_rank())
    for parameter in model.parameters():
        # On a GPU, Gloo cannot write to a tensor that requires grad.
        dist.broadcast(parameter.detach() if backend == "gloo" else parameter, 1)
    wrapped = DistributedDataParallel(
        model,
        broadcast_buffers=False,
        find_unused_parameters=True,
        gradient_as_bucket_view=True,
        init_sync=False,
    )
    train(wrapped, adam(model), mine(settings[0]["steps"], 4, 6))
    assert model.layers[2].weight.grad is None
    total = model(mine(4, 6)).detach().double().sum()
    dist.all_reduce(total)
    dist.destroy_process_group()
    return [total, *model.parameters()]


@ranks(2, devices=ANY_DEVICE, with_group=False)
def test_ddp_with_unused_parameters_gives_the_same_bits_as_gloo() -> None:
    assert_same(train_experts("shmccl"), train_experts("gloo"))


@ranks(2, devices=ANY_DEVICE)
def test_ddp_accumulates_under_no_sync() -> None:
    model, alone = DistributedDataParallel(make_model(), gradient_as_bucket_view=True), make_model()
    with model.no_sync():
        model(mine(2, 6)).sum().backward()
    model(mine(3, 6)).sum().backward()
    (alone(torch.cat([everyones(2, 6), everyones(3, 6)], 1)).sum() / 2).backward()
    assert_close([each.grad for each in model.parameters()], [each.grad for each in alone.parameters()])


@ranks(2, devices=ANY_DEVICE)
def test_ddp_joins_ranks_with_uneven_inputs() -> None:
    model, alone = DistributedDataParallel(make_model()), make_model()
    with model.join(divide_by_initial_world_size=False):
        train(model, torch.optim.SGD(model.parameters(), 0.1), mine(3, 4, 6)[: 1 + 2 * dist.get_rank()])
    train(
        alone, torch.optim.SGD(alone.parameters(), 0.1), [everyones(3, 4, 6)[:, 0], *of_rank(1, 3, 4, 6)[1:]]
    )
    assert_close(list(model.parameters()), list(alone.parameters()))


@ranks(2, devices=ANY_DEVICE)
def test_ddp_runs_a_hook_written_in_python() -> None:
    model = DistributedDataParallel(make_model())
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    train(model, adam(model), mine(3, 4, 6))
    assert_close(list(model.parameters()), trained_alone())


@ranks(2)
def test_power_sgd_keeps_the_ranks_equal_with_several_buckets() -> None:
    """Its hook makes collectives in callbacks. Without biases they all have one size, so no check helps."""
    model = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    for layer in model:
        layer.weight.register_hook(lambda _: time.sleep(random.random() * 0.004))
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1 / 64)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    train(wrapped, adam(model), mine(30, 4, 64))
    for parameter in model.parameters():
        dist.broadcast(first := parameter.detach().clone(), 0)
        assert_same(parameter.detach(), first)


@ranks(2, devices=ANY_DEVICE)
def test_zero_shares_parameters_that_are_not_contiguous() -> None:
    model = make_model()
    model[0].weight = nn.Parameter(model[0].weight.detach().T.contiguous().T)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    train(DistributedDataParallel(model), optimizer, mine(3, 4, 6))
    assert_close(list(model.parameters()), trained_alone())
    optimizer.consolidate_state_dict()
    if dist.get_rank() == 0:
        assert len(optimizer.state_dict()["state"]) == 4


def check_fsdp2(layout: object) -> None:
    model = make_model()
    for module in model[0], model[2], model:
        fully_shard(module, mesh=layout)
    train(model, adam(model), mine(3, 4, 6))
    assert_close([each.full_tensor() for each in model.parameters()], trained_alone())


@ranks(3, devices=ANY_DEVICE)
def test_fsdp2() -> None:
    check_fsdp2(mesh(3))


@ranks(4, devices=ANY_DEVICE)
def test_fsdp2_with_replicas() -> None:
    check_fsdp2(mesh(2, 2, mesh_dim_names=("replicate", "shard")))


@ranks(2, devices=ANY_DEVICE)
def test_tensor_parallelism() -> None:
    alone = make_model()
    model = parallelize_module(
        copy.deepcopy(alone), mesh(2), {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    for each in model, alone:
        train(each, adam(each), of_rank(0, 3, 4, 6))
    assert_close([each.full_tensor() for each in model.parameters()], list(alone.parameters()))


@ranks(3, devices=ANY_DEVICE)
def test_a_dtensor_is_redistributed() -> None:
    tensor = distribute_tensor(strided(mine(7, 9)), mesh(3), [Shard(0)])
    columns = tensor.redistribute(placements=[Shard(1)])
    assert_same(columns.to_local(), of_rank(0, 7, 9).chunk(3, 1)[dist.get_rank()])
    assert_same(columns.redistribute(placements=[Replicate()]).to_local(), of_rank(0, 7, 9))


@ranks(2)
def test_a_compiled_graph_may_hold_a_collective() -> None:
    def doubled_sum(tensor: torch.Tensor) -> torch.Tensor:
        tensor = 2 * tensor
        dist.all_reduce(tensor)
        return tensor

    compiled = torch.compile(doubled_sum, backend="aot_eager", fullgraph=True)
    assert_same(compiled(mine(5)), 2 * everyones(5).sum(0))


@ranks(3, nodes=ANY_PLACEMENT)
def test_a_sharded_checkpoint_is_saved_in_the_background_and_loads_whole() -> None:
    model, loaded = fully_shard(make_model(), mesh=mesh(3)), make_model()
    train(model, adam(model), mine(3, 4, 6))
    checkpoint.async_save(model.state_dict(), checkpoint_id=folder() / "checkpoint").result()
    checkpoint.load(loaded.state_dict(), checkpoint_id=folder() / "checkpoint")
    assert_close(list(loaded.parameters()), trained_alone())


@ranks(3, nodes=ANY_PLACEMENT)
def test_a_pipeline_has_the_gradients_of_the_whole_model() -> None:
    rank, rows, targets = dist.get_rank(), of_rank(0, 8, 6), of_rank(1, 8, 6)
    torch.manual_seed(0)
    alone = nn.Sequential(*(nn.Linear(6, 6) for _ in range(3)))
    layer = copy.deepcopy(alone[rank])
    stage = pipelining.PipelineStage(layer, rank, 3, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
    schedule.step(*([rows] if rank == 0 else []), target=targets)
    nn.functional.mse_loss(alone(rows), targets).backward()
    assert_close(layer.weight.grad, alone[rank].weight.grad)
