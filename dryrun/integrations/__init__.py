"""What dryrun knows of other libraries: model clients, frameworks and logins."""
