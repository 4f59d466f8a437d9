"""A pretend CUDA device: CPU storages with a label. Mixing labelled and plain tensors raises."""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "__set__"}


def is_labelled(tensor):
    return getattr(tensor.untyped_storage(), "on_cuda", False)


def as_device(value):
    if isinstance(value, torch.Tensor):
        return CUDA if is_labelled(value) else CPU
    return torch.device(value) if isinstance(value, str | torch.device) else None


def labelled(result, on_cuda=True):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            tensor.untyped_storage().on_cuda = on_cuda
    return result


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, function, _, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self.attribute(function, args[0])
        if name == "backward":  # checkpointing runs layers again, and they need this mode too
            with self:
                edge = torch.autograd.graph.get_gradient_edge(args[0])
                keep = kwargs.get("retain_graph")
                return torch.autograd.backward([edge], [torch.tensor(1.0)], retain_graph=keep)
        if name in ("to", "cpu"):
            return self.moved(function, args, kwargs)
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        on_cuda = any(map(is_labelled, tensors))
        if on_cuda and name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda:0 tensor to numpy")
        plain = [t for t in tensors if t.ndim and t.numel() and not is_labelled(t)]
        indexes_the_host = name in ("__getitem__", "__setitem__") and not is_labelled(args[0])
        if on_cuda and plain and (name not in MAY_MIX or indexes_the_host):
            raise RuntimeError(f"{name} got tensors on both cuda:0 and the CPU")
        if (device := as_device(kwargs.get("device"))) is not None:
            on_cuda = device.type == "cuda"
            kwargs["device"] = CPU if on_cuda else device
        result = function(*args, **kwargs)
        return labelled(result) if on_cuda and name != "copy_" else result

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if not is_labelled(tensor):
            return getter(tensor)
        known = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        return known[name] if name in known else labelled(getter(tensor))

    def moved(self, function, args, kwargs):
        tensor, given = args[0], [*args[1:], *kwargs.values()]
        named = [device for device in map(as_device, given) if device is not None]
        target = CPU if function.__name__ == "cpu" else [*named, as_device(tensor)][0]

        def here(value):
            return CPU if isinstance(value, str | torch.device) else value

        result = function(tensor, *map(here, args[1:]), **{k: here(v) for k, v in kwargs.items()})
        if (target.type == "cuda") != is_labelled(tensor):
            result = result.clone()
        return labelled(result, target.type == "cuda")


@contextlib.contextmanager
def pretend_cuda(monkeypatch, has_bfloat16):
    """As a T4, or with bfloat16 as a later card. Autocast runs as the CPU's."""
    from rlworkbench.policy import hardware, memory

    autocast = torch.autocast.__init__

    def on_the_cpu(self, device_type, *arguments, **options):
        autocast(self, "cpu", *arguments, **options)

    monkeypatch.setattr(torch.autocast, "__init__", on_the_cpu)
    monkeypatch.setattr(hardware, "available_devices", lambda: ["cuda", "cpu"])
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda *_: 0)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(hardware, "total_bytes", lambda _: 15 * 2**30)
    monkeypatch.setattr(memory, "free_memory", lambda: None)
    checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    monkeypatch.setitem(checks, "default", lambda tensor: {"shape": tensor.shape})  # not its label
    with PretendCuda():
        yield
