# Serving, the nightly run, the alert and the console. Put your cluster's choices here.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
configMapGenerator:
  - name: dqn-nightly
    behavior: merge
    literals: [GAME=pong, STEPS=400000]
# The volume comes from the default storage class. If that has no ReadWriteMany, name another:
# patches:
#   - target: {kind: PersistentVolumeClaim}
#     patch: '[{op: add, path: /spec/storageClassName, value: nfs}]'
