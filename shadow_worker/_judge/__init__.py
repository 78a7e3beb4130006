"""A model scores sampled answers, and says whether the candidate's are worse than the primary's."""

from shadow_worker._judge._samples import Sampler

__all__ = ["Sampler"]
