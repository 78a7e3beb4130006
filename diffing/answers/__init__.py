"""What users were told: the signals in one answer, and how two sides' answers differ."""
