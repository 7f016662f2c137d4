# The bots and the engine, apart. docs/guides/deploy.md has the steps.
name: shadowpost

x-confined: &confined
  build: &build
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: { core: 0 }
  # Equal limits deny swap, where secrets would reach the disk. The value is deliberately too large to be reached.
  mem_limit: 1024g
  memswap_limit: 1024g
  logging: { driver: local }
  stop_grace_period: 30s
  healthcheck: { disable: true }

x-client: &client
  <<: *confined
  environment:
    SHADOWPOST_ENGINE__URL: https://engine:8470
    SHADOWPOST_ENGINE__TOKEN_FILE: /etc/shadowpost-engine/shared/token
    SHADOWPOST_ENGINE__CA_FILE: /etc/shadowpost-engine/shared/engine.crt
    no_proxy: engine
  networks: [default, inner]

x-engine: &engine
  <<: *confined
  environment:
    SHADOWPOST_ENGINE__HOST: 0.0.0.0
    SHADOWPOST_ENGINE__TOKEN_FILE: /etc/shadowpost-engine/shared/token
    SHADOWPOST_ENGINE__TLS_CERT: /etc/shadowpost-engine/shared/engine.crt
    SHADOWPOST_ENGINE__TLS_KEY: /etc/shadowpost-engine/private/engine.key
  volumes:
    - model:/var/cache/shadowpost
    - engine-shared:/etc/shadowpost-engine/shared:ro
    - engine-private:/etc/shadowpost-engine/private:ro
  networks:
    inner: { aliases: [engine] }
  depends_on:
    credentials: { condition: service_completed_successfully }
    model: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, curl, -fsS, --noproxy, "*", --cacert, /etc/shadowpost-engine/shared/engine.crt, "https://127.0.0.1:8470/readyz"]
    interval: 10s
    start_period: 5m
  restart: unless-stopped

services:
  bots:
    <<: *client
    command: [serve]
    volumes:
      - config:/etc/shadowpost:ro
      - data:/var/lib/shadowpost
      - engine-shared:/etc/shadowpost-engine/shared:ro
    depends_on:
      credentials: { condition: service_completed_successfully }
      engine: { condition: service_healthy, required: false }
      engine-gpu: { condition: service_healthy, required: false }
    healthcheck:
      test: [CMD, shadowpost, health] # Compose restarts nothing over it, so it can show outages too
    restart: unless-stopped

  engine:
    <<: *engine
    profiles: [cpu]
    command: [engine, --device, cpu]

  engine-gpu:
    <<: *engine
    profiles: [gpu]
    build:
      <<: *build
      args: { EXTRA: gpu }
    command: [engine, --device, cuda]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  # These two run before the engine and exit, so that the engine needs no internet access.
  credentials:
    <<: *confined
    entrypoint: [engine-credentials]
    command: []
    volumes:
      - engine-shared:/etc/shadowpost-engine/shared
      - engine-private:/etc/shadowpost-engine/private
    network_mode: none

  model:
    <<: *confined
    command: [model, fetch]
    volumes:
      - model:/var/cache/shadowpost

  # Any other command, as in: docker compose run --rm admin init
  admin:
    <<: *client
    profiles: [admin]
    command: [doctor]
    volumes:
      - config:/etc/shadowpost
      - data:/var/lib/shadowpost
      - engine-shared:/etc/shadowpost-engine/shared:ro
    depends_on:
      credentials: { condition: service_completed_successfully }
    logging: { driver: none }

networks:
  inner: { internal: true }

volumes:
  # `docker compose down --volumes` leaves external volumes alone, and these hold the master key and the database.
  config: { external: true, name: "${COMPOSE_PROJECT_NAME}_config" }
  data: { external: true, name: "${COMPOSE_PROJECT_NAME}_data" }
  model:
  engine-shared:
  engine-private:
