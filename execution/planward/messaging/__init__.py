"""Messages to and from other programs: plans in, and reports out, over Redis, RabbitMQ and webhooks."""
