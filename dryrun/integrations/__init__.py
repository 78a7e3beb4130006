"""What dryrun knows of other libraries. `_libraries` lists each one that it patches."""
