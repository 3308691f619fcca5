# From the checkout's root: docker build -f deploy/Dockerfile -t agentloop .
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /src/
COPY agentloop /src/agentloop
COPY channels /src/channels
COPY commands /src/commands
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres]" \
    && rm -r /src \
    && useradd --create-home agentloop \
    && install -d -o agentloop -m 700 /data

USER agentloop
ENV AGENTLOOP_CONFIG=/etc/agentloop/config.yaml
VOLUME /data
EXPOSE 8765
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8765/health')"]
CMD ["agentloop", "serve"]
