# docker compose up --build, then open http://127.0.0.1:5555/throttles
# More workers: docker compose up --scale worker=6. The pace stays the same.
name: celery-throttler

x-environment: &environment
  CELERY_BROKER_URL: redis://redis:6379/0
  DOWNSTREAM_ADDRESS: downstream:8429

x-app: &app
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:8-alpine
    user: redis
    restart: unless-stopped
    # Held jobs live here alone, so it must write them down and never evict them.
    command: redis-server --appendonly yes --maxmemory-policy noeviction
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
      timeout: 2s
      retries: 15

  downstream:
    <<: *app
    command: python -m workers.downstream
    environment:
      DOWNSTREAM_HOST: 0.0.0.0
      DOWNSTREAM_PORT: 8429
    depends_on: []

  worker:
    <<: *app
    command: celery -A workers.app worker --concurrency=2 --task-events --loglevel=info
    deploy:
      replicas: 3
    depends_on:
      redis:
        condition: service_healthy
      downstream:
        condition: service_started

  producer:
    <<: *app
    command: python -m workers.producer --every=30

  flower:
    <<: *app
    command: celery -A workers.app throttle flower
    environment:
      <<: *environment
      FLOWER_ADDRESS: 0.0.0.0 # Within the container. The host publishes it on loopback only.
      FLOWER_PORT: 5555
      # With no login, Flower refuses its API and the controls unless this is set.
      # Beyond an example, set FLOWER_BASIC_AUTH instead.
      FLOWER_UNAUTHENTICATED_API: "true"
    ports:
      - 127.0.0.1:${FLOWER_PORT:-5555}:5555

volumes:
  redis:
