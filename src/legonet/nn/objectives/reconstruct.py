"""Image reconstruction by a U-Net without its skips: for pretraining, or beside a segmentation loss."""

from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core.errors import InputError
from legonet.nn.nets.unet import CONV, UNet
from legonet.nn.objectives import Batch, Objective


class Reconstruct(Objective):
    """Has a head of its own, so that the network's head stays free for segmentation."""

    def __init__(self, network: nn.Module, channels: int) -> None:
        super().__init__(network, channels)
        if not isinstance(network, UNet) or not network.adds_skips:
            raise InputError(
                "The task 'reconstruct' takes the skips out of a U-Net that adds them. "
                "Use the model unet2d, unet3d or unet, with the option skips=add."
            )
        self.head = CONV[network.dims](network.width, channels, 1)

    def _rebuild(self, network: nn.Module, image: Tensor) -> Tensor:
        assert isinstance(network, UNet)
        return self.head(network.features(image, skips=False)).float()

    def forward(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return {"reconstruction": F.mse_loss(self._rebuild(network, batch.image), batch.image)}

    def preview(self, network: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
        return image, self._rebuild(network, image)
