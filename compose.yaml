# streamd with PostgreSQL. docs/containers.md has the steps.
name: streamd

services:
  streamd:
    build:
      context: .
      dockerfile: Containerfile
    environment:
      STREAMD_DATABASE: postgresql://streamd@postgres/streamd
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      STREAMD_HTTP: 0.0.0.0:8080
      STREAMD_HTTP_PEERS: 172.30.81.0/24
      STREAMD_WEBSOCKET: 0.0.0.0:9093
      STREAMD_WEBSOCKET_TOKEN: ${STREAMD_WEBSOCKET_TOKEN:?set it in .env}
    # Neither port has TLS, so both are for this machine, or for a proxy on it.
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:9093:9093
    volumes:
      - state:/var/lib/streamd
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: streamd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=streamd]
      interval: 5s
      retries: 12
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: 172.30.81.0/24

volumes:
  state:
  database:
