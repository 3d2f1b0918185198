"""Redis, which holds the truth: journals, shared records, timers, leases and queues."""
