"""A `cuda` or `mps` device for a machine that has none.

Everything is computed on the CPU, but each storage that would be on the device carries a tag. What a real device would
refuse is then refused here too: an operator on tensors from both sides, NumPy's view of the device's memory, and
float64 on MPS. The device's own kernels, its speed and its memory are not simulated.

It changes torch for the whole process, so it is for a process of its own.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
import torch._dynamo  # It inspects the functions that are replaced below, so it must be loaded first.
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CPU = torch.device("cpu")
# These operators take tensors from both sides. The first tensor says where the result is.
MAY_MIX = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"}
TAKE_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class DeviceError(RuntimeError):
    """A real device would have refused this."""


def tensors_in(*values):
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple | dict):
            tensors += tensors_in(*(value.values() if isinstance(value, dict) else value))
    return tensors


def is_tagged(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "is_on_device", False)


class Operators(TorchDispatchMode):
    """Sees every operator, also in the backward pass. It refuses mixed devices, and tags the results."""

    def __init__(self, device):
        super().__init__()
        self.device = device
        self.call_is_on_device = False  # where the Python call that is running makes its new tensors
        self.call_names_device = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, inputs = operator.__name__.split(".")[0], tensors_in(args, kwargs)
        if self.call_names_device or not inputs or name == "lift_fresh":
            on_device = self.call_is_on_device
        elif name in MAY_MIX or (name in TAKE_CPU_INDICES and is_tagged(inputs[0])):
            on_device = is_tagged(inputs[0])
        else:
            on_device = any(map(is_tagged, inputs))
            if on_device and any(tensor.dim() > 0 and not is_tagged(tensor) for tensor in inputs):  # Scalars may mix.
                raise DeviceError(f"{operator} got tensors on {self.device} and on the CPU.")

        result = operator(*args, **(kwargs or {}))
        if on_device:
            given = {id(tensor.untyped_storage()) for tensor in inputs if name != "lift_fresh"}
            for tensor in tensors_in(result):
                if id(tensor.untyped_storage()) not in given:
                    self.tag(tensor)
        return result

    def tag(self, tensor):
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            raise DeviceError("MPS has no float64.")
        tensor.untyped_storage().is_on_device = True


class Calls(TorchFunctionMode):
    """Sees every call from Python. It answers questions about a tensor's device, and turns moves into copies."""

    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and is_tagged(args[0]):
            device = self.operators.device
            answers = {"device": device, "is_cpu": False, f"is_{device.type}": True}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name in ("numpy", "__array__") and is_tagged(args[0]) and not kwargs.get("force"):
            raise DeviceError(f"A tensor on {self.operators.device} cannot become a NumPy array.")
        if name == "pin_memory":
            return args[0].clone()
        if name in ("to", "cpu", "cuda"):
            return self.move(name, *args, **kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            return self.move("to", self.call(function, args, kwargs | {"device": CPU}, False, True), kwargs["device"])
        return self.call(function, args, kwargs, any(map(is_tagged, tensors_in(args, kwargs))), False)

    def move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*(args if name == "to" else [name]), **kwargs)
        if args and isinstance(args[0], torch.Tensor) and is_tagged(args[0]):
            device = self.operators.device
        if tensor.is_meta or str(device) == "meta":
            return tensor.to(device, dtype)
        on_device = is_tagged(tensor) if device is None else device.type != "cpu"
        if on_device and device is not None and device.type != self.operators.device.type:
            raise DeviceError(f"There is no {device}.")
        options = {"dtype": dtype, "copy": copy or on_device != is_tagged(tensor)}
        options["memory_format"] = layout or torch.preserve_format
        return self.call(tensor.to, [CPU], options, on_device, True)

    def call(self, function, args, kwargs, on_device, names_device):
        operators = self.operators
        outer = operators.call_is_on_device, operators.call_names_device
        operators.call_is_on_device, operators.call_names_device = on_device, names_device
        try:
            return function(*args, **kwargs)
        finally:
            operators.call_is_on_device, operators.call_names_device = outer


@contextmanager
def simulated(device_type, capability=(8, 6)):
    """Give this machine one device of this type, in this thread and in every thread that it starts."""
    device = torch.device(device_type, 0)
    run_thread, start_autocast, export = threading.Thread.run, torch.autocast.__init__, torch.onnx.export

    def run_with_modes(thread):
        with Operators(device) as operators, Calls(operators):
            run_thread(thread)

    def export_without_modes(module, inputs, **options):
        if len(set(map(is_tagged, tensors_in(inputs, module.state_dict())))) > 1:
            raise DeviceError(f"The exporter got tensors on {device} and on the CPU.")
        with _disable_current_modes(), torch._C.DisableTorchFunction(), patch("torch.cuda.is_available", lambda: False):
            return export(module, inputs, **options)

    replacements = {
        "threading.Thread.run": run_with_modes,
        "torch.onnx.export": export_without_modes,
        "torch.autocast.__init__": lambda self, device_type, *a, **k: start_autocast(self, "cpu", *a, **k),
        "torch.backends.mps.is_available": lambda: device_type == "mps",
        "torch.cuda.is_available": lambda: device_type == "cuda",
        "torch.cuda.device_count": lambda: int(device_type == "cuda"),
        "torch.cuda.get_arch_list": lambda: ["sm_75", "sm_80"],
        "torch.cuda.get_device_capability": lambda _=None: capability,
        "torch.cuda.get_device_name": lambda _=None: "simulated GPU",
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda.init": lambda: None,
        "torch.cuda.device": nullcontext,
        "torch.accelerator.is_available": lambda: False,  # Optimisers would ask the driver about its streams.
        "torch.cuda.reset_peak_memory_stats": lambda _: None,
        "torch.cuda.max_memory_allocated": lambda _: 10**9,
    }
    with ExitStack() as stack:
        for target, replacement in replacements.items():
            stack.enter_context(patch(target, replacement))
        operators = stack.enter_context(Operators(device))
        stack.enter_context(Calls(operators))
        yield device
