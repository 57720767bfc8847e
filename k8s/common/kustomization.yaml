# What the base and every overlay share. Set your image and namespace here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: dqn
images:
  - name: dqn
    newName: registry.example.com/dqn
    newTag: 3.1.0
labels:
  - pairs: {app.kubernetes.io/name: dqn}
    includeTemplates: true
# Every pod has one main container, named `main`. These give it the `restricted` security level,
# the shared volume, and /tmp as the only other place to write.
patches:
  - path: pod.yaml
    target: {kind: Deployment|Job}
  - path: scheduled-pod.yaml
    target: {kind: CronJob}
