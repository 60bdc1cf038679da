# A group of eight ranks as an Indexed Job. Each calls runtime.join() without options.
# A pod has a name in DNS only with `subdomain` and a headless Service of that name, and before it is ready only with
# `publishNotReadyAddresses`. The Secret `solver` must exist, with the key `secret`.
# This file has not run on a real cluster.
apiVersion: v1
kind: Service
metadata: { name: solver }
spec: { clusterIP: None, publishNotReadyAddresses: true, selector: { job-name: solver } }
---
apiVersion: batch/v1
kind: Job
metadata: { name: solver }
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    spec:
      subdomain: solver
      restartPolicy: Never
      containers:
        - name: solver
          image: solver
          env:
            - { name: RINGLANE_SIZE, value: "8" }
            - { name: RINGLANE_ROOT, value: "solver-0.solver:7000" }
            - name: RINGLANE_RANK
              valueFrom: { fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" } }
            - name: RINGLANE_SECRET
              valueFrom: { secretKeyRef: { name: solver, key: secret } }
