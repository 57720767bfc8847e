apiVersion: batch/v1
kind: CronJob
metadata: {name: dqn-alert, namespace: dqn}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: main
              args: [--tls-ca=/tls/ca.crt, --tls-cert=/tls/tls.crt, --tls-key=/tls/tls.key]
              volumeMounts:
                - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
            - {name: tls, secret: {secretName: dqn-client-tls, defaultMode: 0440}}
