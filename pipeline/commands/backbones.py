"""The `backbones` command."""

import logging
from typing import TYPE_CHECKING, Annotated

from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.options.arguments import (
    Names,
    Paths,
)

if TYPE_CHECKING:
    from pandas import DataFrame


logger = logging.getLogger(__name__)


def backbones() -> DataFrame:
    """Return one row for each published set of weights. A backbone's first is its default."""
    import pandas as pd

    from extract.backbones import FAMILIES, get_releases

    rows = []
    for family in FAMILIES:
        for weights, release in get_releases(family).items():
            row = {
                "backbone": f"{family}<model>" if family.endswith(":") else family,
                "weights": weights,
                "dimension": release.dimension,
                "GFLOP": release.gflop,
                "classes": release.classes,
                "licence": release.licence,
            }
            rows.append(row)
    return pd.DataFrame(rows).astype({"dimension": "Int64", "GFLOP": "Int64"})


def fetch(
    backbone: Annotated[Names, Flag("The backbones to download, for use offline.")],
    weights: Annotated[
        Paths | None, Flag("The weights to download, one for each backbone.")
    ] = None,
    *,
    flow: Annotated[str | None, Flag("raft also downloads the RAFT optical flow network.")] = None,
) -> list[str]:
    """Download and load all that these backbones need, and return their names."""
    import torch

    from extract.encoder import load_encoders
    from extract.settings import ExtractSettings

    settings = ExtractSettings().apply_overrides(backbone=backbone, weights=weights, flow=flow)
    names = []
    for backbone_settings in settings.split_by_backbone():
        (encoder,) = load_encoders([backbone_settings], torch.device("cpu"))
        names.append(f"{encoder.recipe.backbone} ({encoder.recipe.weights})")
        try:
            if encoder.backbone.classifier:
                encoder.backbone.classifier.load_class_names()
        except CommandError as error:
            logger.warning("%s Only `run` without a detector needs it.", error)
    return names
