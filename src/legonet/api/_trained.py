"""Opening a model that is to segment."""

from pathlib import Path

from legonet.core.errors import InputError
from legonet.engine.model import Model, load_model


def load_trained(folder: Path) -> Model:
    model = load_model(folder)
    if not model.card.labels:
        raise InputError(f"{folder} is only pretrained. Teach it your labels with `legonet train --init`.")
    return model
