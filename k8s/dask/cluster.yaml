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
          # One share of the games at a time. Kubernetes restarts a worker, so it needs no nanny.
          command: [dask, worker, "tcp://dqn-dask:8786", --nthreads=1, --no-nanny, --no-dashboard]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          volumeMounts:
            # Workers read models and write finished games at the paths that the run gives them.
            - {name: home, mountPath: /data}
---
# Dask runs whatever code it is sent, so only the pods that evaluate may reach it.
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
                values: [dask-scheduler, dask-worker, nightly, console]
