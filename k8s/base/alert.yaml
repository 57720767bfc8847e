# Fails when no run has succeeded lately, the gate keeps refusing, or the server lags behind the
# registry. Alert on its failed Jobs.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dqn-alert
spec:
  schedule: "30 * * * *"
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # It reads every file of the home.
      activeDeadlineSeconds: 3000
      # The second try covers a check that fell between a publish and the server's reload.
      backoffLimit: 1
      template:
        metadata:
          labels: {app.kubernetes.io/component: alert}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: dqn
              command: [dqn, status, --check, "--server=dqn-serving:8500"]
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {memory: 1Gi}
              volumeMounts:
                - {name: home, mountPath: /data}
