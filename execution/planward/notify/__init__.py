"""Notifications to people: their words, and sending one through Apprise. `messaging/notifications.py` says when."""
