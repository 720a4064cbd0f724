# REDIS_PASSWORD=... docker compose -f deploy/compose.yaml up --build
name: cutlayer

x-role: &role
  build: { context: .., dockerfile: deploy/Dockerfile, target: web }
  environment:
    REDIS_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis
  volumes: ["home:/data"]
  depends_on: { redis: { condition: service_healthy } }
  restart: unless-stopped

services:
  redis:
    image: valkey/valkey:8
    command: ["valkey-server", "--appendonly", "yes", "--appendfsync", "always", "--save", "", "--requirepass", "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck: { test: ["CMD-SHELL", "valkey-cli ping | grep PONG"], interval: 2s }
    volumes: ["redis:/data"]
    restart: unless-stopped
  web:
    <<: *role
    ports: ["127.0.0.1:8000:8000"]
  webhooks:
    <<: *role
    command: ["webhooks"]
  worker:
    <<: *role
    build: { context: .., dockerfile: deploy/Dockerfile, target: worker }
    stop_grace_period: 10m
    # For GPUs, add `gpus: all`.

volumes:
  home:
  redis:
