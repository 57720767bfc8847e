apiVersion: batch/v1
kind: Job
metadata:
  name: dqn-sweep
spec:
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob
        onExitCodes: {containerName: main, operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/component: sweep}
    spec:
      restartPolicy: Never
      # Time for every run in progress to write a checkpoint.
      terminationGracePeriodSeconds: 120
      containers:
        - name: main
          image: dqn
          # The same command continues a sweep, so a retry resumes.
          command: [dqn, sweep]
          # Beside the `dask` overlay, add --cluster=tcp://dqn-dask:8786 and ask for one core.
          args:
            - --vary=env=$(ENVS)
            - --vary=optimizer.learning_rate=2.5e-4,5e-4
            - --seeds=$(SEEDS)
            - --steps=$(STEPS)
            - --episodes=$(EPISODES)
          env:
            - {name: ENVS, value: "pong,breakout,boxing"}
            - {name: SEEDS, value: "3"}
            - {name: STEPS, value: "1000000"}
            - {name: EPISODES, value: "100"}
          resources:
            # A run to each core, as far as they fit in memory.
            requests: {cpu: "6", memory: 20Gi}
            limits: {cpu: "6", memory: 20Gi}
          volumeMounts:
            - {name: home, mountPath: /data}
