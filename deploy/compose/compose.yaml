# One agent behind a fence.
services:
  dnsguard:
    build: ../..
    image: dnsguard:0.2.0
    pull_policy: build
    # Docker's default bridge has the host's nameservers, with no embedded resolver in between.
    network_mode: bridge
    user: "10053:10053"
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    volumes:
      - ./dnsguard:/etc/dnsguard:ro
    # The guard gives no verdict before the fence is active, and this one needs no upstream.
    healthcheck:
      test: [CMD, guardcheck, -server, "127.0.0.1:1053", "127.0.0.1:1053"]
      start_period: 1m
      start_interval: 1s
      interval: 5m

  # Give it no restart policy: after a reboot, Docker would start it without waiting for the fence.
  agent:
    image: curlimages/curl # your agent
    command: [sleep, infinity]
    init: true
    network_mode: service:dnsguard
    depends_on:
      dnsguard: {condition: service_healthy, restart: true}
    user: "1000:1000" # never the guard's, which the fence exempts
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
