"""What an agent or its test kit needs of `shadowlane.yaml`: its loader, and the diff policy."""
