"""Links between parties: in memory or over TLS, with deadlines and counters."""
