# The gateway and a Redis that persists. Profiles add to them; see docs/deployment.md.
#   --profile vllm        vLLM on a GPU
#   --profile cpu         the local Whisper, in place of vLLM
#   --profile monitoring  Prometheus and Grafana
name: earpiece

services:
  gateway:
    build: .
    image: earpiece:0.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    env_file:
      - {path: .env, required: false} # api_keys, providers' keys and any other setting
    environment:
      EARPIECE_CONFIG: /etc/earpiece/earpiece.yaml
      EARPIECE_REDIS_URL: redis://redis:6379/0
    volumes:
      # The folder, since a mounted file stays the old one when an editor replaces it.
      - ./deploy/compose:/etc/earpiece:ro
      - journal:/var/lib/earpiece
      - /tmp # on disk, since the chunks of long clips wait here
    # Services stop in the reverse of this order, so the model and Redis outlast the drain.
    depends_on:
      redis: {condition: service_started}
      vllm: {condition: service_started, required: false}
      whisper: {condition: service_started, required: false}
    stop_grace_period: 11m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 65536

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]

  vllm:
    profiles: [vllm]
    build: deploy/vllm
    image: vllm-audio:0.32.0
    restart: unless-stopped
    command: ["${VLLM_MODEL:-Qwen/Qwen2-Audio-7B-Instruct}", --host, 0.0.0.0, --port, "8000"]
    environment: [HF_TOKEN]
    volumes: ["vllm-models:/root/.cache/huggingface"]
    networks: &model-alias
      default:
        aliases: [model]
    shm_size: 8g
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  whisper:
    profiles: [cpu]
    build:
      context: .
      args: {EXTRAS: local}
    restart: unless-stopped
    command: [local-model, --model, "${WHISPER_MODEL:-openai/whisper-base}", --host, 0.0.0.0]
    volumes: ["whisper-models:/var/lib/earpiece"]
    networks: *model-alias
    healthcheck:
      disable: true # the image's check is for the gateway

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - {source: metrics-key, target: /etc/prometheus/metrics-key}
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/earpiece/dashboard.json
    volumes:
      - ./deploy/monitoring/grafana:/etc/grafana/provisioning:ro
      - ./deploy/monitoring/dashboard.json:/etc/earpiece/dashboard.json:ro

configs:
  metrics-key:
    content: ${METRICS_KEY:-none} # one of api_keys, if any are set

volumes:
  journal:
  redis:
  vllm-models:
  whisper-models:
  prometheus:
