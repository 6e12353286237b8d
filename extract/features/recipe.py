"""The settings that determine feature values. Their hash names the cache directory."""

import hashlib
import json
import re
from typing import Any

from extract.common.settings import Settings
from extract.features.preprocessing import Preprocessing

IMPORTED = "imported"
ARCHITECTURE = "architecture"  # a key of `preprocessing` that older recipes lack


def hash_json(value: Any) -> str:
    """Return the SHA-256 of a JSON-serialisable `value`, independent of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class FeatureRecipe(Settings):
    backbone: str
    weights: str  # the name or path to load; only `weights_digest` is hashed
    weights_digest: str
    window: int
    stride: int
    fps: float | None  # None for imported features with a frame rate per video
    preprocessing: dict[str, Any]

    def _get_hashed_values(self) -> dict[str, Any]:
        values = self.dump_for_hash(exclude={"weights_digest", "preprocessing"})
        return values | {"weights": self.weights_digest} | self.preprocessing

    @property
    def is_imported(self) -> bool:
        return self.weights_digest == IMPORTED

    @property
    def digest(self) -> str:
        return hash_json(self._get_hashed_values())[:12]

    @property
    def directory_name(self) -> str:
        portable_name = re.sub(r"[^\w.-]", "_", self.backbone)
        return f"{portable_name}-{self.digest}"

    def list_different_keys(self, expected: FeatureRecipe) -> list[str]:
        """Return the key of each hashed value that differs from the one in `expected`."""
        actual_values = self._get_hashed_values()
        expected_values = expected._get_hashed_values()
        names = [
            name
            for name in actual_values | expected_values
            if actual_values.get(name) != expected_values.get(name)
        ]
        have_architecture = ARCHITECTURE in actual_values and ARCHITECTURE in expected_values
        if ARCHITECTURE in names and not have_architecture:
            names.remove(ARCHITECTURE)
        if "backbone" in names:  # the other differences follow from this one
            return ["backbone"]
        return names

    def list_differences(self, expected: FeatureRecipe) -> list[str]:
        """Describe each hashed value that differs from the one in `expected`."""
        legacy_values = Preprocessing.get_legacy_values()  # which the hash omits
        actual_values = legacy_values | self._get_hashed_values()
        expected_values = legacy_values | expected._get_hashed_values()
        actual_values["weights"] = self._format_weights()
        expected_values["weights"] = expected._format_weights()
        return [
            f"{name} is {actual_values.get(name)}, not {expected_values.get(name)}"
            for name in self.list_different_keys(expected)
        ]

    def _format_weights(self) -> str:
        return f"{self.weights} ({self.weights_digest[:8]})"
