"""What every backbone offers."""

from paddle import Tensor, nn

from few_shot.errors import FewShotError


class Backbone(nn.Sequential):
    """A row of blocks. `forward` takes images [N,C,H,W] to features [N, num_features]."""

    num_features: int
    map_shape: tuple[int, int, int]  # (C, h, w), for images of the size that it was made for
    frozen = False

    def feature_map(self, images: Tensor) -> Tensor:
        """[N,C,H,W] -> the last map [N, *map_shape]."""
        raise NotImplementedError

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        """Each block's output, leaving the running statistics alone."""
        raise NotImplementedError

    def freeze(self) -> None:
        """From now on, take no gradients, and compute as in evaluation mode."""
        self.frozen = True
        for weight in self.parameters():
            weight.stop_gradient = True

    @property
    def learning(self) -> bool:
        return self.training and not self.frozen


def checked_images(images: Tensor, kernel: Tensor, least: int) -> Tensor:
    """Images [..., C, H, W] in the dtype of the first `kernel`, if it can take them."""
    shape = list(images.shape)
    if len(shape) != kernel.ndim or shape[-3] != kernel.shape[-3] or min(shape[-2:]) < least:
        raise FewShotError(
            f"The network takes images [N,{kernel.shape[-3]},H,W] of at least {least}×{least}, "
            f"but got the shape {shape}. Prepare the images as the model was trained."
        )
    return images if images.dtype == kernel.dtype else images.astype(kernel.dtype)
