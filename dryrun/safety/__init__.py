"""What stops stray side effects: the tripwire, the guards and the wall."""
