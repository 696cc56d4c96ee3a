name: Image

on:
  push:
    branches: [main]
  pull_request:
    paths:
      - .dockerignore
      - .github/workflows/image.yml
      - Dockerfile
      - constraints.txt
      - deploy/compose/**
      - deploy/smoke.sh
      - docker-compose.yml
      - pyproject.toml

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      COMPOSE_PROFILES: cpu
      WHISPER_MODEL: openai/whisper-tiny
    steps:
      - uses: actions/checkout@v5
      - name: Make room for PyTorch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: docker compose build
      - run: docker compose up --detach --wait
      - run: deploy/smoke.sh "$WHISPER_MODEL"
      - name: The gateway runs as its own user
        run: test "$(docker compose exec -T gateway id -u)" = 10001
      - name: The record is in Redis
        run: test "$(docker compose exec -T redis redis-cli dbsize)" -gt 0
      - name: SIGHUP applies a new alias
        run: |
          sed -i "\$a models: {next: {name: $WHISPER_MODEL}}" deploy/compose/earpiece.yaml
          docker compose kill --signal HUP gateway
          timeout 30 sh -c 'until docker compose logs gateway | grep -q Reloaded; do sleep 1; done'
          deploy/smoke.sh next
      - name: The gateway stops cleanly
        run: |
          docker compose stop gateway
          test "$(docker compose ps --all --format '{{.ExitCode}}' gateway)" = 0
      - if: always()
        run: docker compose logs
