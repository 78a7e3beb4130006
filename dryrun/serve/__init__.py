"""Where requests come in and runs go out: ASGI, WSGI, entries and the sender."""
