apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../common]
resources:
  - namespace.yaml
  - volume.yaml
  - serving.yaml
  - network.yaml
  - nightly.yaml
  - alert.yaml
  - console.yaml
configMapGenerator:
  - name: dqn-serving
    files: [monitoring.config]
  # What each night trains. Overlays change it with `behavior: merge`.
  - name: dqn-nightly
    literals: [GAME=pong, PRESET=fast, STEPS=400000, EPISODES=100]
