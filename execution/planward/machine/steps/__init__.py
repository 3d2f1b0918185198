"""The kinds of step. `start` says what each does when its turn comes."""
