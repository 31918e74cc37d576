"""Detectors take a text and return findings. The policy sets the action for each finding.

The detectors exported here run a model, and are enabled by `AicebergContext(detectors=[...])`.
"""

from .base import Detector, detector
from .models.chat_judge import judge
from .models.hub_classifier import classifier
from .models.hub_entities import entities
from .models.indirect_injection import planted_requests

__all__ = ["Detector", "classifier", "detector", "entities", "judge", "planted_requests"]
