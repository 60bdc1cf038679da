# Two containers, of different users, that share memory. They share the pod's loopback, and that is enough.
# `model` calls runtime.listen('127.0.0.1:7000'), and `api` connects to that address with { retry: true }.
# This file has not run on a real cluster.
apiVersion: v1
kind: Pod
metadata: { name: app }
spec:
  containers:
    - name: model
      image: model
      securityContext: { runAsUser: 1001, readOnlyRootFilesystem: true }
      env:
        - { name: RINGLANE_ALLOW_USERS, value: "1000" }
    - name: api
      image: api
      securityContext: { runAsUser: 1000, readOnlyRootFilesystem: true }
