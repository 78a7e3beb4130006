"""An example support agent, and all that `shadowlane demo` needs to shadow it."""
