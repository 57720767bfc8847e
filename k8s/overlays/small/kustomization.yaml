# For a cluster of one node, such as kind or minikube: one server, and Catch, learnt in seconds.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
configMapGenerator:
  - name: dqn-nightly
    behavior: merge
    literals: [GAME=catch, STEPS=10000, EPISODES=100]
patches:
  - target: {kind: PersistentVolumeClaim}
    patch: |
      - {op: replace, path: /spec/accessModes, value: [ReadWriteOnce]}
      - {op: replace, path: /spec/resources/requests/storage, value: 5Gi}
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/minReplicas, value: 1}
      - {op: replace, path: /spec/maxReplicas, value: 2}
  - target: {kind: Deployment, name: dqn-serving}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 250m}
  - target: {kind: CronJob, name: dqn-nightly}
    patch: |
      - op: replace
        path: /spec/jobTemplate/spec/template/spec/containers/0/resources
        value: {requests: {cpu: 500m, memory: 2Gi}, limits: {cpu: "2", memory: 4Gi}}
