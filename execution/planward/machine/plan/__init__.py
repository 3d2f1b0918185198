"""The plan as a whole: which step is next, what a failure leads to, people's commands, and rollback."""
