# One daemon for this machine, with TLS and named sites. compose.federation.yaml serves other machines, and adds
# Prometheus. docs/guides/docker.md shows how to use both.
#   MODEL=$PWD/init.safetensors docker compose --file deploy/compose.yaml up

x-fedagg: &fedagg
  build: ..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the CA and the admin's credentials the first time.
  setup:
    <<: *fedagg
    entrypoint: [sh, -ec]
    command:
      - test -e fedagg.yaml || fedagg init . --host localhost
    volumes:
      - state:/var/lib/fedagg

  fedagg:
    <<: *fedagg
    depends_on:
      setup: { condition: service_completed_successfully }
    command:
      - serve
      - --config=fedagg.yaml
      - --model=/model/init.safetensors
      - --state-dir=run
      - --rounds=${ROUNDS:-20}
      - --clients-per-round=${CLIENTS:-10}
    # Docker before version 28 lets the local network reach even these, so the daemon asks for credentials.
    ports:
      - 127.0.0.1:7070:7070
      - 127.0.0.1:7071:7071
    volumes:
      - ${MODEL:?set MODEL to the absolute path of the initial model}:/model/init.safetensors:ro
      - state:/var/lib/fedagg
    restart: unless-stopped

volumes:
  state:
