apiVersion: apps/v1
kind: Deployment
metadata: {name: dqn-console, namespace: dqn}
spec:
  template:
    spec:
      containers:
        - name: main
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        # Optional, so that a missing Secret never stands in the way of a rollback.
        - {name: tls, secret: {secretName: dqn-client-tls, defaultMode: 0440, optional: true}}
