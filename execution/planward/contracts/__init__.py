"""What users write against: plans, tool policies, messages and errors. Nothing here does I/O."""
