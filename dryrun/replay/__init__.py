"""What a replay is answered from: the tape, simulated results and faults."""
