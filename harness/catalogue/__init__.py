"""Made-up candidates, harmful and harmless, put before the gate on seeded traffic."""
