"""The store, which holds the truth: journals, shared values, timers, leases and the outbox."""
