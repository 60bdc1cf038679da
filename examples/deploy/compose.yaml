# Two containers, of different users and with no network between them, that share memory through a Unix socket.
# `model` calls runtime.listen('unix:/run/app/model.sock'), and `api` connects to that address with { retry: true }.
# The volume belongs to the listener's user, so that it can make the socket.
# `docker compose config` accepts this file, but it has not run on a container engine.
services:
  model:
    image: model
    user: "1001:1001"
    read_only: true
    network_mode: none
    environment: { RINGLANE_ALLOW_USERS: "1000" }
    volumes: ["sockets:/run/app"]
  api:
    image: api
    user: "1000:1000"
    read_only: true
    depends_on: [model]
    volumes: ["sockets:/run/app:ro"]
volumes:
  sockets:
    driver_opts: { type: tmpfs, device: tmpfs, o: "uid=1001,gid=1001,mode=0755" }
