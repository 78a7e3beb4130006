"""The models of `shadowlane.yaml`, one module per subject, and their loader."""
