FROM python:3.13-slim AS build
# "otel" adds traces, and "local" the local Whisper: --build-arg EXTRAS=local,otel
ARG EXTRAS=otel
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app ./app
RUN python -m venv /opt/earpiece \
 && /opt/earpiece/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home --home-dir /var/lib/earpiece earpiece
COPY --from=build /opt/earpiece /opt/earpiece
ENV PATH=/opt/earpiece/bin:$PATH \
    EARPIECE_HOST=0.0.0.0 \
    EARPIECE_PORT=8080 \
    EARPIECE_DATA_DIR=/var/lib/earpiece
USER 10001
WORKDIR /var/lib/earpiece
VOLUME /var/lib/earpiece
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['EARPIECE_PORT'])); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["earpiece"]
CMD ["serve"]
