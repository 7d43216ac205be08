# The example app. docker-compose.yml runs each of its parts from this image.
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1
RUN useradd --uid 1000 example

COPY pyproject.toml README.md LICENSE /src/
COPY throttle /src/throttle
RUN pip install --no-cache-dir '/src[flower]'

WORKDIR /app
COPY workers workers
USER example
CMD ["celery", "-A", "workers.app", "worker"]
