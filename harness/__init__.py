"""What tests and benchmarks both need. For development only: it is not in the wheel."""
