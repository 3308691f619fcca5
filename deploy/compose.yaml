# Two workers on one database, at ports 8765 and 8766. Set POSTGRES_PASSWORD (letters and digits), AGENTLOOP_API_KEY and
# OPENAI_API_KEY, and run: docker compose -f deploy/compose.yaml up
services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: agentloop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agentloop]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    build: {context: .., dockerfile: deploy/Dockerfile}
    deploy: {replicas: 2}
    depends_on:
      database: {condition: service_healthy}
    environment:
      DATABASE_URL: postgresql://agentloop:${POSTGRES_PASSWORD:?}@database/agentloop
      AGENTLOOP_API_KEY: ${AGENTLOOP_API_KEY:?}
      OPENAI_API_KEY: ${OPENAI_API_KEY:?}
    ports: ["127.0.0.1:8765-8766:8765"]
    volumes:
      - ./config.yaml:/etc/agentloop/config.yaml:ro
      - files:/data
    stop_grace_period: 45s
    restart: unless-stopped

volumes:
  database:
  files:
