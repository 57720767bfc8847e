apiVersion: apps/v1
kind: Deployment
metadata:
  name: dqn-dask-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: dask-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: dask-scheduler}
    spec:
      containers:
        - name: main
          image: dqn
          command: [dask, scheduler, --port=8786, --no-dashboard]
          env:
            # By default a task waits for a worker for ever.
            - {name: DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT, value: 10 minutes}
          ports: [{name: dask, containerPort: 8786}]
          readinessProbe: {tcpSocket: {port: dask}}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: dqn-dask
spec:
  selector: {app.kubernetes.io/component: dask-scheduler}
  ports: [{name: dask, port: 8786, targetPort: dask}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dqn-dask-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app.kubernetes.io/component: dask-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: dask-worker}
    spec:
      containers:
        - name: main
          image: dqn
          # One task at a time. Kubernetes restarts a worker, so it needs no nanny.
          command: [dask, worker, "tcp://dqn-dask:8786", --nthreads=1, --no-nanny, --no-dashboard]
          env:
            # What a nanny would set. Without these, libraries size their threads by the node.
            - {name: OMP_NUM_THREADS, value: "1"}
            - {name: MKL_NUM_THREADS, value: "1"}
            - {name: OPENBLAS_NUM_THREADS, value: "1"}
            - {name: MALLOC_TRIM_THRESHOLD_, value: "65536"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # Room for a sweep's run on Atari, with its replay.
            limits: {cpu: "1", memory: 4Gi}
          volumeMounts:
            # Workers read models and write finished episodes at the paths that the run gives them.
            - {name: home, mountPath: /data}
---
# Dask runs whatever code it is sent, so only the pods that train or evaluate may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dqn-dask
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [dask-scheduler, dask-worker]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [dask-scheduler, dask-worker, nightly, sweep, console]
