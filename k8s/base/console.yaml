# A place to type commands:  kubectl -n dqn exec deploy/dqn-console -- dqn rollback pong
# It is always up, so that a rollback never waits for an image to be pulled.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dqn-console
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/component: console}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: dqn
          command: [sleep, infinity]
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            # Room for `dqn publish` to play its episodes.
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: home, mountPath: /data}
