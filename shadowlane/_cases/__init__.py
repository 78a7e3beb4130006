"""What `shadowlane cases` and `shadowlane drills` do."""
