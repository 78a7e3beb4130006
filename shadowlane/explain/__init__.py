"""What changed in the model requests, and which of those changes causes a finding."""

PARTS = ("commands", "routes", "pages", "worker")
