"""The process, the recorder, threads, patching and fingerprints."""
