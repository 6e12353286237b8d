"""The classifiers in weights files, and their class names."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from torch import nn

from extract.backbones.downloads import download_file
from extract.backbones.releases import ACTIVITYNET, EPIC, FACEBOOK_URL, KINETICS, THUMOS
from extract.common.errors import CommandError
from extract.common.text import read_text

MODEL_DATASET = "the model's own training set"  # for a hub model, which does not name its dataset

_EPIC_URL = "https://raw.githubusercontent.com/epic-kitchens/epic-kitchens-100-annotations/master"
_TSP_URL = "https://raw.githubusercontent.com/HumamAlwassel/TSP/master/data"
CLASS_LIST_URLS = {
    "verb": f"{_EPIC_URL}/EPIC_100_verb_classes.csv",
    "noun": f"{_EPIC_URL}/EPIC_100_noun_classes.csv",
    "pair": f"{FACEBOOK_URL}/omnivore/epic_action_classes.csv",
    ACTIVITYNET: f"{_TSP_URL}/activitynet/activitynet_v1-3_action_label_mapping.json",
    THUMOS: f"{_TSP_URL}/thumos14/thumos14_action_label_mapping.json",
}
_TSP_DATASETS_BY_CLASS_COUNTS: dict[tuple[int, ...], str] = {(200,): ACTIVITYNET, (20,): THUMOS}

type Layers = dict[str, nn.Linear]  # keyed by label space


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """One linear layer on the features for each label space."""

    dataset: str
    layers: Layers
    # Takes a label space. It is called on demand, as it may download a class list.
    load_space_names: Callable[[str], list[str]]
    class_kind: Literal["actions", "objects"] = "actions"
    has_background: bool = False  # as each layer's last output

    def load_class_names(self) -> dict[str, list[str]]:
        """Return the class names of each label space, without the background class."""
        names_by_space = {}
        for space, layer in self.layers.items():
            names = self.load_space_names(space)
            class_count = layer.out_features - 1 if self.has_background else layer.out_features
            if len(names) != class_count or not all(names):
                raise CommandError(
                    f"The {space} class list of {self.dataset} has {len(names)} entries, of which "
                    f"{names.count('')} are empty; expected {class_count} names. "
                    "Replace it with the official list."
                )
            names_by_space[space] = names
        return names_by_space


def identify_action_classifier(layers: Layers, class_list_directory: Path) -> Classifier | None:
    """Recognise a Kinetics-400 or EPIC-KITCHENS-100 classifier by its class counts."""
    class_counts = {space: layer.out_features for space, layer in layers.items()}
    if class_counts == {"action": 400}:
        return Classifier(dataset=KINETICS, layers=layers, load_space_names=_load_kinetics_names)
    if class_counts == {"verb": 97, "noun": 300}:
        load_names = partial(_load_epic_names, class_list_directory)
    elif class_counts == {"action": 3806}:
        load_names = partial(_load_epic_pair_names, class_list_directory)
    else:
        return None
    return Classifier(dataset=EPIC, layers=layers, load_space_names=load_names)


def identify_tsp_classifier(layers: Layers, class_list_directory: Path) -> Classifier | None:
    """Recognise TSP's ActivityNet or THUMOS14 classifier by its class count."""
    class_counts = tuple(layer.out_features for layer in layers.values())
    dataset = _TSP_DATASETS_BY_CLASS_COUNTS.get(class_counts)
    if dataset is None:
        return None
    load_names = partial(_load_tsp_names, class_list_directory, dataset)
    return Classifier(dataset=dataset, layers=layers, load_space_names=load_names)


def _read_class_list(directory: Path, list_name: str) -> str:
    """Read the list from `directory`, or download it if it is not there."""
    url = CLASS_LIST_URLS[list_name]
    path = directory / url.rpartition("/")[2]
    if not path.exists():
        hint = f"Download it on another machine and copy it to {directory}."
        path = download_file(url, hint=hint)
    return read_text(path)


def _load_kinetics_names(_space: str) -> list[str]:
    from torchvision.models.video import R3D_18_Weights

    return list(R3D_18_Weights.KINETICS400_V1.meta["categories"])


def _load_epic_names(directory: Path, space: str) -> list[str]:
    rows = csv.DictReader(io.StringIO(_read_class_list(directory, space)))
    names_by_id = {row.get("id"): row.get("key") for row in rows}
    return [names_by_id.get(str(class_id)) or "" for class_id in range(len(names_by_id))]


def _load_epic_pair_names(directory: Path, _space: str) -> list[str]:
    rows = csv.reader(io.StringIO(_read_class_list(directory, "pair")))
    return [" ".join(row) for row in rows if row]


def _load_tsp_names(directory: Path, dataset: str, _space: str) -> list[str]:
    try:
        return [str(name) for name in json.loads(_read_class_list(directory, dataset))]
    except ValueError, TypeError:
        return []  # `load_class_names` reports the invalid list
