"""A model scores sampled answers, and says whether the candidate's are worse."""

PARTS = ("pages", "metrics", "conditions", "jobs", "worker")
