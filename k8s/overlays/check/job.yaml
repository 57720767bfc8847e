# Trains a tiny model, publishes it on the shared volume as `check`, and plays it through the
# Service. That tries the image, the volume, the reload, DNS and the network policy.
# It then takes the model offline, or every server would load it for good.
apiVersion: batch/v1
kind: Job
metadata:
  name: dqn-check
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 900
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {app.kubernetes.io/component: check}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: dqn
          command:
            - bash
            - -ec
            - |
              scratch=$(mktemp -d)
              # A new seed each time, because a model that was withdrawn cannot be published again.
              dqn train --home "$scratch" --run-id check --env catch --steps "$STEPS" \
                --seed "$(date +%s)"
              dqn publish "$scratch/runs/check/model" --name check --force
              trap 'dqn rollback check --offline --why "the check is over"; dqn release check' EXIT
              if [ -e /tls/tls.crt ]; then
                tls=(--ca-file /tls/ca.crt --tls-cert /tls/tls.crt --tls-key /tls/tls.key)
              fi
              for attempt in {1..12}; do
                dqn play --model check --server "$SERVER" "${tls[@]}" && exit 0
                sleep 5
              done
              exit 1
          env:
            - {name: SERVER, value: "dqn-serving:8500"}
            - {name: STEPS, value: "10000"}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        # A deployment of the `tls` overlay has it.
        - {name: tls, secret: {secretName: dqn-client-tls, defaultMode: 0440, optional: true}}
