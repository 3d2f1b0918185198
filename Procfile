worker: exec planward worker --config "${PLANWARD_CONFIG:-config/planward.yaml}"
flower: exec planward flower
