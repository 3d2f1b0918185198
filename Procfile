# With no Redis, web stays on loopback: a platform would lose the embedded server's plans at each restart.
web: PLANWARD_SERVE_ADDRESS="${PLANWARD_SERVE_ADDRESS:-${PLANWARD_REDIS_URL:+0.0.0.0}}" exec planward serve --port "${PLANWARD_SERVE_PORT:-${PORT:-8000}}" --config "${PLANWARD_CONFIG:-config/planward.yaml}" --flower-url "${PLANWARD_FLOWER_URL:-http://127.0.0.1:${FLOWER_PORT:-5555}}"
worker: exec planward worker --config "${PLANWARD_CONFIG:-config/planward.yaml}"
flower: exec planward flower
