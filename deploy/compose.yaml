# From the repository's root. The first line is run once: it keeps the passwords in deploy/.env.
#   (umask 077 && for name in REDIS POSTGRES; do echo "${name}_PASSWORD=$(openssl rand -hex 16)"; done >> deploy/.env)
#   docker compose -f deploy/compose.yaml up --build
# Settings go in that file too, such as CUTLAYER_CORS_ORIGINS=https://app.example. Every role gets them.
name: cutlayer

x-role: &role
  build: { context: .., dockerfile: deploy/Dockerfile, target: web }
  env_file: [{ path: .env, required: false }]
  environment:
    REDIS_URL: redis://:${REDIS_PASSWORD:?see the first lines of compose.yaml}@redis
    DATABASE_URL: postgresql://cutlayer:${POSTGRES_PASSWORD:?see the first lines of compose.yaml}@postgres/cutlayer
  volumes: ["home:/data"]
  depends_on: { redis: { condition: service_healthy }, postgres: { condition: service_healthy } }
  restart: unless-stopped

services:
  redis:
    image: valkey/valkey:8
    # The slow log is off because it would keep features.
    command: >-
      valkey-server --appendonly yes --appendfsync always --save "" --slowlog-log-slower-than -1
      --requirepass ${REDIS_PASSWORD}
    environment: &auth
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck: { test: ["CMD-SHELL", "valkey-cli ping | grep PONG"], interval: 2s }
    volumes: ["redis:/data"]
    restart: unless-stopped
  # Rewriting the log is what removes ended jobs' features from the disk.
  rewrite:
    image: valkey/valkey:8
    command: sh -c "while sleep 1800; do valkey-cli -h redis bgrewriteaof; done"
    environment: *auth
    init: true
    restart: unless-stopped
  # The ledger: ended jobs, usage, feedback and gallery entries.
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cutlayer
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck: { test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "cutlayer"], interval: 2s }
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
  # Publishing happens here, the one place with the signing key:
  #   docker compose -f deploy/compose.yaml run --rm -v "$PWD/release:/release" admin publish /release --name NAME
  #   docker compose -f deploy/compose.yaml run --rm admin keys create NAME
  admin:
    <<: *role
    profiles: ["admin"]
    volumes: ["home:/data", "publisher:/home/cutlayer"]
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
  postgres:
  publisher:
  redis:
