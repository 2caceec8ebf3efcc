"""The CUDA driver calls that CuPy makes, under CuPy's names."""

import itertools

from cupy_backends.cuda.api import driver as cuda

from . import captures, hardware
from .hardware import current
from .kernels import Kernel, Module
from .recording import ModuleLoad, open_logs
from .runtime import find_stream

_ERROR_NOT_FOUND = 500

_handles = itertools.count(0x1000, 0x10)
_modules: dict[int, Module] = {}
_kernel_handles: dict[int, dict[str, int]] = {}  # by module, then by name
kernels: dict[int, Kernel] = {}


class Driver:
    """Each method replaces the function of that name in ``cupy_backends.cuda.api.driver``."""

    def ctxGetCurrent(self) -> int:
        return current.context

    def ctxSetCurrent(self, context: int) -> None:
        current.context = context

    def moduleLoadData(self, image: bytes) -> int:
        if image.startswith(b"\x7fELF"):
            raise NotImplementedError("the simulated GPU runs PTX, not cubins")
        captures.refuse_if_unsafe("cuModuleLoadData")
        module = Module(image.rstrip(b"\0").decode())
        handle = next(_handles)
        _modules[handle], _kernel_handles[handle] = module, {}
        for log in open_logs:
            names = [name for name, function in module.ptx.functions.items() if function.is_kernel]
            log.module_loads.append(ModuleLoad(names, module.device))
        return handle

    def moduleUnload(self, module: int) -> None:
        for handle in _kernel_handles.pop(module).values():
            del kernels[handle]
        del _modules[module]

    def moduleGetFunction(self, module: int, name: str) -> int:
        handles = _kernel_handles[module]
        if name not in handles:
            function = _modules[module].ptx.functions.get(name)
            if not function or not function.is_kernel:
                raise _not_found(name)
            handle = next(_handles)
            kernels[handle] = Kernel(_modules[module], function)
            handles[name] = handle
        return handles[name]

    def moduleGetGlobal(self, module: int, name: str) -> int:
        variables = _modules[module].ptx.variables
        if name not in variables:
            raise _not_found(name)
        return _modules[module].address_of(variables[name])

    def funcGetAttribute(self, attribute: int, function: int) -> int:
        kernel = kernels[function]
        major, minor = hardware.COMPUTE_CAPABILITY
        known: dict[int, int] = {
            cuda.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: kernel.max_threads,
            cuda.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: kernel.assembled.static_shared_bytes,
            cuda.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: kernel.assembled.kernel.local_bytes,
            cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: kernel.max_dynamic_shared_bytes,
            cuda.CU_FUNC_ATTRIBUTE_PTX_VERSION: 10 * major + minor,
            cuda.CU_FUNC_ATTRIBUTE_BINARY_VERSION: 10 * major + minor,
        }
        if attribute not in known:
            raise NotImplementedError(f"the simulated GPU does not know function attribute {attribute}")
        return known[attribute]

    def funcSetAttribute(self, function: int, attribute: int, value: int) -> None:
        if attribute == cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            kernels[function].opt_in_to_shared_memory(value)
        elif attribute != cuda.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:  # only a hint
            raise NotImplementedError(f"the simulated GPU cannot set function attribute {attribute}")

    def launchKernel(
        self,
        function: int,
        grid_x: int,
        grid_y: int,
        grid_z: int,
        block_x: int,
        block_y: int,
        block_z: int,
        shared_bytes: int,
        stream: int,
        arguments: int,
        extra: int,
    ) -> None:
        kernel = kernels[function]
        if not current.context:
            raise kernel.fault("wrong device", "launched on a thread that has no context")
        stream_device = find_stream(stream, f"kernel {kernel.function.name}").device
        for owner, device in (("module", kernel.module.device), ("stream", stream_device)):
            if device != current.device:
                raise kernel.fault("wrong device", f"a {owner} of device {device}, launched on device {current.device}")
        kernel.launch((grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared_bytes, stream, arguments)


def _not_found(name: str) -> Exception:
    # The usual constructor would ask the real driver for the error's name.
    error: Exception = cuda.CUDADriverError.__new__(cuda.CUDADriverError, f"CUDA_ERROR_NOT_FOUND: {name}")
    vars(error)["status"] = _ERROR_NOT_FOUND
    return error
