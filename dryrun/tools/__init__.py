"""How tools, state and users are declared, and the one path that their calls take."""
