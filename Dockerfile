FROM python:3.11-slim

WORKDIR /app
COPY pyproject.toml constraints.txt README.md ./
COPY execution execution
COPY adapters adapters
RUN pip install --no-cache-dir --constraint constraints.txt ".[archive,flower,postgres,web]"

COPY config config
COPY examples/refund examples/refund
RUN useradd --create-home planward && install -d -o planward examples/refund/out /var/lib/planward/blobs
USER planward

ENV PLANWARD_CONFIG=/app/config/planward.yaml PYTHONUNBUFFERED=1
CMD ["planward", "worker"]
