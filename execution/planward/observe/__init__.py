"""What a worker tells its operator: logs, listeners, metrics, traces and Sentry."""
