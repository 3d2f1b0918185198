"""What a plan's references will hold, worked out before it runs, and the mistakes which that shows."""
