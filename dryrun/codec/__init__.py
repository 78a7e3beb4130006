"""Values, objects and exceptions, to JSON and back."""
