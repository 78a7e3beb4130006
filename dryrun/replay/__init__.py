"""How a shadow process answers a call: the tape, simulated results and faults."""
