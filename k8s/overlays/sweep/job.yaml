apiVersion: batch/v1
kind: Job
metadata:
  name: dqn-sweep
spec:
  completionMode: Indexed
  # Games times seeds. The games take turns, so each further round is one more seed.
  completions: 9
  parallelism: 3
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailIndex
        onExitCodes: {containerName: main, operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/component: sweep}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: main
          image: dqn
          # A run's id comes from its settings, so a retry resumes.
          # The sweep has a home of its own, so that no night continues from one of its runs.
          command:
            - bash
            - -ec
            - |
              read -ra games <<< "$GAMES"
              exec dqn run --home /data/sweep --no-publish --set checkpoint.keep_replay=false \
                --env "${games[JOB_COMPLETION_INDEX % ${#games[@]}]}" \
                --seed "$((JOB_COMPLETION_INDEX / ${#games[@]}))" \
                --steps "$STEPS" --episodes "$EPISODES"
          env:
            - {name: GAMES, value: pong breakout boxing}
            - {name: STEPS, value: "1000000"}
            - {name: EPISODES, value: "100"}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {cpu: "2", memory: 8Gi}
          volumeMounts:
            - {name: home, mountPath: /data}
