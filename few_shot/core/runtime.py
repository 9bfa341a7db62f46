"""Where and how a command computes. None of this is part of a model or of a run's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from few_shot.errors import FewShotError
from few_shot.options import Options, option
from few_shot.settings import MAX_THREADS

_NO_GPU_BUILD = (
    "--device gpu needs Paddle's GPU build, and this is its CPU build. Only one may be installed: "
    "run `pip uninstall paddlepaddle`, then `pip install paddlepaddle-gpu==3.3.1 -i "
    "https://www.paddlepaddle.org.cn/packages/stable/cu126/` (for CUDA 12.6). "
    "Or use --device cpu."
)
_NO_GPU = (
    "--device gpu was asked for, but paddlepaddle-gpu sees no GPU. "
    "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu."
)


def on_gpu() -> bool:
    import paddle

    return paddle.get_device().startswith("gpu")


@dataclass(frozen=True)
class Runtime(Options):
    device: str = option("auto", "auto takes a GPU if there is one", choices=("auto", "cpu", "gpu"))
    kernels: str = option(
        "auto",
        "auto uses the fast CPU kernels where they apply, and stock only Paddle's operations",
        choices=("auto", "stock"),
    )
    threads: int = option(
        0,
        "CPU threads; 0 takes every core that the process may use",
        minimum=0,
        maximum=MAX_THREADS,
    )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Compute this way inside the block. The number of threads stays set after it."""
        import paddle

        from few_shot import ops

        gpu_build = paddle.device.is_compiled_with_cuda()
        has_gpu = gpu_build and paddle.device.cuda.device_count() > 0
        if self.device == "gpu" and not has_gpu:
            raise FewShotError(_NO_GPU if gpu_build else _NO_GPU_BUILD)
        if self.threads:
            ops.set_threads(self.threads)
        previous = paddle.get_device()
        paddle.set_device("gpu" if has_gpu and self.device != "cpu" else "cpu")
        try:
            with ops.use_kernels(self.kernels):
                yield
        finally:
            paddle.set_device(previous)
