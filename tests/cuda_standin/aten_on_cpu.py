"""Give torch's own operators, whose CUDA kernels are machine code, their CPU kernels on copies of the tensors.

None of this shows in the simulated GPU's log, but for the waits that the real operator would make.
"""

import warnings
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from simulated_gpu import Fault, captures, interpreter
from simulated_gpu.runtime import Runtime

# These launch nothing, and must go on managing the device's memory.
_KEPT = ("empty", "resize", "_resize", "set_", "is_set_to", "record_stream")
# These have one kernel for all devices, which then turns to cuDNN or to a copy kernel.
_ALSO_REPLACED = ("copy_", "convolution", "convolution_backward")

_libraries: list[torch.library.Library] = []  # the kernels last as long as their library


def install() -> None:
    library, has_kernel = torch.library.Library("aten", "IMPL"), torch._C._dispatch_has_kernel_for_dispatch_key
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of overriding a kernel
        for qualified in torch._C._dispatch_get_all_op_names():
            namespace, _, name = qualified.partition("::")
            if namespace != "aten" or name.startswith(_KEPT):
                continue
            if name in _ALSO_REPLACED or (has_kernel(qualified, "CUDA") and has_kernel(qualified, "CPU")):
                packet, _, overload = name.partition(".")
                operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
                if not operator.is_view:
                    library.impl(operator, partial(_kernel, operator), "CUDA")


def _kernel(operator: Any, *args: Any, **kwargs: Any) -> Any:
    device = next((tensor.device for tensor in _tensors(args, kwargs) if tensor.is_cuda), kwargs.get("device"))
    stream = torch.cuda.current_stream(device).cuda_stream
    if _waits(operator, args):
        Runtime().streamSynchronize(stream)
    if stream not in captures.open_captures:
        return _run("cpu", device, operator, args, kwargs)

    # The values are not there yet, so the results get only their shapes until the graph is launched.
    results = _run("meta", device, operator, args, kwargs)

    def replay(stream: int) -> None:
        with torch.no_grad():
            computed = _run("cpu", device, operator, args, kwargs)
            for result, values in zip(_tensors(results), _tensors(computed), strict=True):
                _copy(result, _copied_to("cpu", result).copy_(_copied_to("cpu", values)))

    captures.submit(stream, device.index, replay)
    return results


def _run(host: str, device: torch.device, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run the operator on copies on `host`, and bring what it wrote or returned to `device`."""
    tensors = _tensors(args, kwargs)
    copies = {id(tensor): _copied_to(host, tensor) if tensor.is_cuda else tensor for tensor in tensors}
    host_args, host_kwargs = tree_map_only(torch.Tensor, lambda tensor: copies[id(tensor)], (args, kwargs))
    if "device" in host_kwargs:
        host_kwargs["device"] = torch.device(host)
    with torch._C._AutoDispatchBelowAutograd():
        results = operator(*host_args, **host_kwargs)

    for tensor in _written(operator, args, kwargs):
        if tensor.is_cuda:
            copy = copies[id(tensor)]
            if tensor.shape != copy.shape:  # an `out` that the operator resized
                tensor.resize_(_span(copy)).as_strided_(copy.shape, copy.stride())
            _copy(tensor, copy)
    originals = {id(copies[id(tensor)]): tensor for tensor in tensors}

    def on_device(result: torch.Tensor) -> torch.Tensor:
        return originals[id(result)] if id(result) in originals else _copied_to(device, result)

    return tree_map_only(torch.Tensor, on_device, results)


def _tensors(*trees: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def _written(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    parameters = operator._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    # Batch norm's schema does not say that it updates its running statistics.
    names = [each.name for each in parameters if each.is_write or each.name.startswith("running_")]
    return _tensors([given.get(name) for name in names])


def _waits(operator: Any, args: tuple[Any, ...]) -> bool:
    """Whether the operator makes the host wait for the stream: ``item()``, or a blocking copy to or from the host."""
    if operator is torch.ops.aten.copy_.default:
        target, source, *non_blocking = args
        return target.is_cuda != source.is_cuda and not any(non_blocking)
    return operator is torch.ops.aten._local_scalar_dense.default


def _copied_to(device: Any, tensor: torch.Tensor) -> torch.Tensor:
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    _copy(copy, tensor)
    torch._C._set_neg(copy, tensor.is_neg())
    torch._C._set_conj(copy, tensor.is_conj())
    return copy


def _copy(target: torch.Tensor, source: torch.Tensor) -> None:
    """Between tensors of equal strides, with whatever lies in their gaps."""
    if target.is_meta or source.is_meta:
        return
    size, fault = _span(source) * source.element_size(), interpreter.Fault()
    if size and not interpreter.library().copy_bytes(target.data_ptr(), source.data_ptr(), size, fault):
        raise Fault(fault.kind.decode(), "one of torch's operators", fault.detail.decode())


def _span(tensor: torch.Tensor) -> int:
    """The number of elements from a tensor's first to its last."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return reach + 1 if tensor.numel() else 0
