"""An agent step. The model chooses calls; it never decides whether a retry is safe, and its word is never evidence."""
