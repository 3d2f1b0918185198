worker: exec planward worker --config "${PLANWARD_CONFIG:-config/planward.yaml}"
serve: exec planward serve --config "${PLANWARD_CONFIG:-config/planward.yaml}" --flower-url "http://127.0.0.1:${FLOWER_PORT:-5555}"
flower: exec planward flower
