# One daemon without TLS, reachable from this machine only. compose.federation.yaml has TLS and Prometheus.
#   MODEL=$PWD/init.safetensors docker compose --file deploy/compose.yaml up
services:
  fedagg:
    build: ..
    command:
      - serve
      - --model=/model/init.safetensors
      - --state-dir=/var/lib/fedagg/run
      - --rounds=${ROUNDS:-20}
      - --clients-per-round=${CLIENTS:-10}
      # A published port arrives on the container's own interface, which is beyond its loopback.
      - --listen=:7070
      - --http=:7071
      - --insecure
    ports:
      - 127.0.0.1:7070:7070
      - 127.0.0.1:7071:7071
    volumes:
      - ${MODEL:?set MODEL to the absolute path of the initial model}:/model/init.safetensors:ro
      - state:/var/lib/fedagg
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  state:
