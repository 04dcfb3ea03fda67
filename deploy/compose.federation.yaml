# A federation with TLS and named sites, and a Prometheus that watches it. docs/guides/docker.md shows how to use it.
name: federation

x-fedagg: &fedagg
  build: ..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the CA the first time, and hands Prometheus the only files that it needs. The last of them makes
  # the metrics token its password, since Docker before version 28 lets the local network reach its port.
  setup:
    <<: *fedagg
    entrypoint: [sh, -ec]
    command:
      - |
        test -e fedagg.yaml || fedagg init . --host "$$HOST" --clients-per-round "$$CLIENTS"
        install --mode 644 ca.pem metrics.token /etc/fedagg
        salt=$$(tr -dc A-Za-z0-9 </dev/urandom | head -c 22)
        hash=$$(perl -ne 'BEGIN { $$salt = shift } chomp; print crypt($$_, q($$2b$$10$$) . $$salt)' "$$salt" metrics.token)
        echo "basic_auth_users: {admin: '$$hash'}" >/etc/fedagg/web.yml
    environment:
      HOST: ${FEDERATION_HOST:-localhost}
      CLIENTS: ${CLIENTS:-10}
    volumes:
      - state:/var/lib/fedagg
      - scrape:/etc/fedagg

  fedagg:
    <<: *fedagg
    depends_on:
      setup: { condition: service_completed_successfully }
    command: [serve, --config=fedagg.yaml, "--http=:7071"]
    ports:
      - 7070:7070
      - 127.0.0.1:7071:7071
    volumes:
      - state:/var/lib/fedagg
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.config.file=/etc/fedagg/web.yml
    depends_on:
      setup: { condition: service_completed_successfully }
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - scrape:/etc/fedagg:ro
      - metrics:/prometheus
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  state:
  scrape:
  metrics:
