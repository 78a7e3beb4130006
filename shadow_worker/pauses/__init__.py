"""Approvals: a request that resumes a pause is replayed from each side's own pause."""

from shadow_worker.pauses._index import PauseIndex
from shadow_worker.pauses._marks import marks_of
from shadow_worker.pauses._own import OwnPauses
from shadow_worker.pauses._resuming import Pauses, Resuming

__all__ = ["OwnPauses", "PauseIndex", "Pauses", "Resuming", "marks_of"]
