apiVersion: batch/v1
kind: CronJob
metadata:
  name: dqn-nightly
spec:
  schedule: "0 1 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      # A night that hangs must not block the next.
      activeDeadlineSeconds: 79200
      backoffLimit: 4
      podFailurePolicy:
        rules:
          # An eviction is not the run's fault, and uses up no retry.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget}]
          # Bad input, and the gate's refusal, would end the same way again.
          - action: FailJob
            onExitCodes: {containerName: main, operator: In, values: [2, 3]}
      template:
        metadata:
          labels: {app.kubernetes.io/component: nightly}
        spec:
          restartPolicy: Never
          # Time to write a checkpoint after SIGTERM.
          terminationGracePeriodSeconds: 120
          containers:
            - name: main
              image: dqn
              # Pruning comes first, to make room, and its failure does not cost the night.
              command: [sh, -c, 'dqn prune --older-than 30; exec "$@"', sh]
              args:
                - dqn
                - run
                - --env=$(GAME)
                - --preset=$(PRESET)
                - --steps=$(STEPS)
                - --episodes=$(EPISODES)
                # Every retry of a night has its Job's name, and so resumes.
                - --run-id=$(JOB_NAME)
                - --continue-from=latest
              envFrom:
                - configMapRef: {name: dqn-nightly}
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              volumeMounts:
                - {name: home, mountPath: /data}
