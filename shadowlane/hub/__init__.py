"""The hub: the API, the console and the metrics. It keeps no state, so run as many as you like."""
