name: planward

x-planward: &planward
  build: .
  init: true
  restart: unless-stopped
  environment:
    PLANWARD_REDIS_URL: redis://redis:6379/0
    PLANWARD_ARCHIVE_URL: postgresql://planward:${POSTGRES_PASSWORD:-planward}@postgres/planward
    PLANWARD_BLOB_URL: /var/lib/planward/blobs
  depends_on:
    redis:
      condition: service_healthy
    postgres:
      condition: service_healthy

# Neither Redis nor Flower has a login here, and nothing has TLS, so ports are published on loopback only.
services:
  redis:
    image: redis:7.4
    command: [redis-server, /etc/redis/redis.conf, --bind, 0.0.0.0, --protected-mode, "no"]
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes:
      - ./config/redis.conf:/etc/redis/redis.conf:ro
      - store:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12

  postgres: # the archive. It has no published port.
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: planward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-planward}
    volumes:
      - archive:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, planward]
      interval: 5s
      retries: 12

  worker:
    <<: *planward
    command: [planward, worker]
    stop_grace_period: 1m # longer than a call's timeout, since a write that is cut off ends in doubt
    volumes:
      - blobs:/var/lib/planward/blobs
      - shop:/app/examples/refund/out
    healthcheck:
      # Every worker answers a ping, so look for this container's.
      test: [CMD-SHELL, 'celery -A planward.worker inspect ping | grep "@$$(hostname): OK"']
      interval: 30s
      timeout: 20s
      start_period: 30s

  serve:
    <<: *planward
    command: [planward, serve, --address, 0.0.0.0, --flower-url, "http://127.0.0.1:5555"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 20s
    volumes:
      - blobs:/var/lib/planward/blobs
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 30s
      timeout: 10s
      start_period: 30s

  flower:
    <<: *planward
    command: [planward, flower, --address, 0.0.0.0]
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5555/healthcheck')"]
      interval: 30s
      timeout: 10s
      start_period: 30s

volumes:
  store:
  archive:
  blobs:
  shop:
