"""Extracting videos into caches. Weights are loaded only if there is something to compute."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Self

from extract.common.files import expand_user
from extract.common.worker_pool import WorkerPool
from extract.features.cache import Cache, list_extracted_caches
from extract.features.journal import Journal, read_file_signature
from extract.features.recipe import FeatureRecipe, hash_json
from extract.features.recipe_flags import format_selecting_flags
from extract.features.result import ExtractionResult
from extract.jobs.journal_tables import RECIPES_TABLE
from extract.jobs.planner import ExtractionPlan, create_plan
from extract.jobs.state import ExtractionState, start_extraction
from extract.settings import ExtractSettings
from extract.video.discovery import Video

if TYPE_CHECKING:
    from extract.encoder import Encoder

logger = logging.getLogger(__name__)

# These settings do not affect the recipe.
_EXECUTION_SETTINGS = {"precision", "nvdec", "compile", "source_fps"}


class Extractor:
    """Backbones that share a timeline. Use it in a `with` block, which stops its decoders."""

    def __init__(
        self,
        settings: Sequence[ExtractSettings],
        device: str = "auto",
        stored_recipes: Sequence[FeatureRecipe] = (),
    ) -> None:
        """`stored_recipes` are those of checkpoints or caches that the features should match."""
        self.settings = settings
        self.decoders = WorkerPool("decoder")
        self._device = device
        self._stored_recipes = list(stored_recipes)
        self._required_digests = sorted(recipe.digest for recipe in stored_recipes)
        self._encoders: list[Encoder] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.decoders.close()

    @property
    def encoders(self) -> list[Encoder]:
        if not self._encoders:
            # A decoder then starts up while torch is imported.
            self.decoders.get_first_worker().start_process()
            from extract.encoder import load_encoders
            from extract.runtime.devices import resolve_device

            device = resolve_device(self._device)
            self._encoders = load_encoders(self.settings, device, self._stored_recipes)
        return self._encoders

    def unload_encoders(self) -> None:
        """Free the weights and stop the decoders."""
        self._encoders = []
        self.decoders.close()

    def extract_features(self, videos: Sequence[Video], cache_root: Path) -> ExtractionResult:
        """Extract whatever is missing, stale or corrupt in each backbone's cache."""
        plan = self.plan_extraction(videos, cache_root, Journal(cache_root))
        return self.execute_jobs(start_extraction(plan, self.decoders))

    def plan_extraction(
        self, videos: Sequence[Video], cache_root: Path, journal: Journal, *, verify: bool = False
    ) -> ExtractionPlan:
        """Write nothing under `cache_root`."""

        def plan_recipes(recipes: list[FeatureRecipe]) -> ExtractionPlan:
            caches = [Cache(cache_root / recipe.directory_name, recipe) for recipe in recipes]
            return create_plan(videos, self.settings, caches, journal, self.decoders, verify=verify)

        keys = [_hash_request(settings, self._required_digests) for settings in self.settings]
        entries = journal.get_table(RECIPES_TABLE)
        previous_recipes = [
            FeatureRecipe.parse_stored(entries[key]["recipe"], origin="journal")
            for key in keys
            if key in entries
        ]
        plan = None
        if not self._encoders and len(previous_recipes) == len(keys):
            self._stored_recipes += previous_recipes
            plan = plan_recipes(previous_recipes)
            if not plan.jobs:
                return plan
        recipes = self._resolve_recipes(cache_root, previous_recipes)
        for key, recipe in zip(keys, recipes, strict=True):
            journal.put_entry(RECIPES_TABLE, key, recipe=recipe.model_dump(mode="json"))
        if plan and recipes == previous_recipes:
            return plan
        return plan_recipes(recipes)

    def execute_jobs(self, state: ExtractionState) -> ExtractionResult:
        """Run the jobs in this process."""
        if state.jobs:
            from extract.jobs.executor import execute_jobs

            execute_jobs(self.encoders, state, self.decoders)
        return state.result

    def _resolve_recipes(
        self, cache_root: Path, previous_recipes: list[FeatureRecipe]
    ) -> list[FeatureRecipe]:
        if not self._required_digests:
            for encoder in self.encoders:
                encoder.adopt_legacy_recipe(previous_recipes)
                encoder.adopt_legacy_cache(cache_root)
                _warn_of_similar_cache(encoder.recipe, encoder.settings, cache_root)
        return [encoder.recipe for encoder in self.encoders]


def _warn_of_similar_cache(
    recipe: FeatureRecipe, settings: ExtractSettings, cache_root: Path
) -> None:
    """Name the flags that reuse an existing cache, if `recipe` would start a new one."""
    if (cache_root / recipe.directory_name).exists():
        return
    for cache in list_extracted_caches(cache_root):
        if settings.pooling and "pooling" in cache.recipe.list_different_keys(recipe):
            continue  # a backbone's own classifier cannot use that cache
        if flags := format_selecting_flags(cache.recipe, recipe):
            logger.warning(
                "Starting a second cache beside %s. To reuse that one instead, set %s.",
                cache.folder,
                flags,
            )


def _hash_request(settings: ExtractSettings, required_digests: list[str]) -> str:
    """Hash the settings, the local files that they name, and the release."""
    weights = settings.weights or ""
    model_name = settings.backbone.rpartition(":")[2]
    signatures = []
    locations = []
    for name in {weights, *weights.split("+"), model_name} - {""}:
        with suppress(OSError):  # the name is not a path
            path = expand_user(name)
            signatures += [read_file_signature(file) for file in (path, *path.glob("*"))]
            locations.append(str(path.absolute()))  # the recipe records it
    values = settings.model_dump(exclude=_EXECUTION_SETTINGS)
    if settings.pooling == "mean":  # matches the entries of older journals
        del values["pooling"]
    if settings.crop == "whole":
        # Fine-tuned weights ignore the default crop. The key also excludes the entries of older
        # journals, in which "whole" meant "squash".
        values["is_crop_explicit"] = "crop" in settings.model_fields_set
    return hash_json(
        [values, sorted(signatures), sorted(locations), version("actionspan"), *required_digests]
    )
