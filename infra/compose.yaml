# A fleet on one machine; see docs/operations.md. This file has been validated, but never run.
# To start it, copy .env.example to .env, fill that in, and run `docker compose up -d --build` in this folder.
#
# Ports are published only on 127.0.0.1. Temporal has no authentication, so any user of this machine can run
# commands on the workers. The containers' own addresses are private, so no project's `setup` reaches them.
# For bubblewrap, a worker has seccomp and AppArmor off, and can make any system call that an ordinary user can.
# Ubuntu 24.04 also needs the sysctl that docs/security.md names.
#
# Mount git credentials under /home/loopwright, and routines' checkouts, in compose.override.yaml. The image has
# only Python, git and a shell, so build on it for other toolchains or a browser.
# After `docker compose down`, workers get new homes. Runs of URLs move to them, and runs of paths cannot.
# For a backup, Temporal's databases are `temporal` and `temporal_visibility`.
name: loopwright

x-setup: &setup
  image: temporalio/admin-tools:${TEMPORAL_VERSION:-1.31.0}
  entrypoint: [/bin/sh, /temporal-setup]
  volumes: [./temporal-setup:/temporal-setup:ro]

x-fleet: &fleet
  TEMPORAL_ADDRESS: temporal:7233
  TEMPORAL_NAMESPACE: loopwright
  LOOPWRIGHT_DATABASE_URL: postgresql://loopwright@postgres/loopwright
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?Set it in infra/.env}

x-loopwright: &loopwright
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: loopwright
      POSTGRES_PASSWORD: *password
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # By TCP, which the image's first, temporary server does not listen on.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, loopwright]
      interval: 2s
      retries: 60

  temporal-schema:
    <<: *setup
    command: [schema]
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: loopwright
      SQL_PASSWORD: *password
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    image: temporalio/server:${TEMPORAL_VERSION:-1.31.0}
    restart: unless-stopped
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: loopwright
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/tuning.yaml
    configs: [{source: tuning, target: /etc/temporal/tuning.yaml}]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      postgres: {condition: service_healthy}
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    <<: *setup
    command: [namespace]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: loopwright
    depends_on: [temporal]

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: loopwright
    ports: ["127.0.0.1:8233:8080"]
    depends_on: [temporal]

  worker:
    <<: *loopwright
    deploy:
      replicas: ${WORKERS:-2}
    environment:
      <<: *fleet
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?Set it in infra/.env}
      GITHUB_TOKEN: ${GITHUB_TOKEN:-}
      LOOPWRIGHT_DRAIN_TIMEOUT: 10m
    stop_grace_period: 11m # longer than the drain
    security_opt:
      - no-new-privileges:true
      # What bubblewrap needs, and Docker's defaults refuse:
      - seccomp=unconfined # making a user namespace
      - apparmor=unconfined # mounting in it
      - systempaths=unconfined # a new /proc
    depends_on:
      postgres: {condition: service_healthy}
      temporal: {condition: service_started}
      temporal-namespace: {condition: service_completed_successfully}

  gateway:
    <<: *loopwright
    command: [serve, --host, 0.0.0.0]
    environment:
      <<: *fleet
      LOOPWRIGHT_WEBHOOK_SECRET: ${LOOPWRIGHT_WEBHOOK_SECRET:-}
    security_opt: [no-new-privileges:true]
    ports: ["127.0.0.1:8787:8787"]
    depends_on: [worker]

configs:
  tuning: # as the embedded server's
    content: |
      history.transferProcessorMaxPollRPS: [{value: 1000}]
      system.enableActivityEagerExecution: [{value: true}]

volumes:
  postgres:
