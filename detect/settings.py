"""The settings of a detector: its model, training and inference tables."""

from detect.inference.settings import InferenceSettings
from detect.models.settings import ModelSettings
from detect.training.settings import TrainingSettings
from extract.common.settings import Settings


class DetectorSettings(Settings):
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    inference: InferenceSettings = InferenceSettings()
