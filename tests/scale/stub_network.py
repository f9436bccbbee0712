"""A plugin whose masks are known without training, and which can be made to die."""

import os
import time
from pathlib import Path

import psutil
import torch
from torch import nn

import legonet


class Rounding(nn.Module):
    """Gives each voxel the class nearest to its value. 666 is deadly, 555 only once, and 777 slow."""

    def __init__(self, classes):
        super().__init__()
        self.register_buffer("classes", torch.arange(max(classes, 2)).view(-1, 1, 1, 1))
        self.single = classes == 1
        if log := os.environ.get("STUB_LOADS"):
            with Path(log).open("a") as file:
                print(os.getpid(), file=file)

    def forward(self, image):
        armed = Path(os.environ.get("STUB_ARMED", "/nowhere"))
        if armed.exists() and (image == 666).any():
            os._exit(137)
        if armed.exists() and (image == 555).any():
            armed.unlink()
            psutil.Process().kill()
        if (image == 777).any():
            time.sleep(600)
        return 20 * (image - 0.5) if self.single else -8 * (image - self.classes).abs_()


@legonet.register_network("rounding", dims=3, divisor=4)
def rounding(in_channels, classes):
    return Rounding(classes)
