# Production, in which each night trains on what the clients recorded, with no simulator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../production, volume.yaml]
configMapGenerator:
  # NAME is the model that the clients call. A night learns from the last DAYS of their logs.
  - name: dqn-nightly
    namespace: dqn
    behavior: replace
    literals: [NAME=policy, DAYS=30, STEPS=500000]
patches:
  - path: nightly.yaml
