apiVersion: batch/v1
kind: CronJob
metadata: {name: dqn-nightly, namespace: dqn}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: main
              # The clients go on writing, and every retry of a night must read the same log.
              # So its first pod takes a copy.
              command:
                - sh
                - -ec
                - |
                  dqn prune --older-than 30 || true
                  copy="/data/recorded/$NAME"
                  if ! grep -sqxF "$JOB_NAME" "$copy.job"; then
                    rm -rf "$copy" "$copy.job"
                    mkdir -p "$copy"
                    find "/logs/$NAME/" -maxdepth 1 -name '[!.]*.parquet' -mtime "-$DAYS" \
                      -exec cp -t "$copy" {} +
                    echo "$JOB_NAME" > "$copy.job"
                  fi
                  exec "$@"
                - sh
              args:
                - dqn
                - run
                - --data=/data/recorded/$(NAME)
                - --name=$(NAME)
                - --steps=$(STEPS)
                - --run-id=$(JOB_NAME)
              volumeMounts:
                - {name: logs, mountPath: /logs, readOnly: true}
          volumes:
            # Read-only here too, or `fsGroup` could change who owns the clients' files.
            - {name: logs, persistentVolumeClaim: {claimName: dqn-logs, readOnly: true}}
