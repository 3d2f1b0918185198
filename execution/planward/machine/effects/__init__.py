"""A job's calls, and what is known of their effect. Start with `transitions`."""
