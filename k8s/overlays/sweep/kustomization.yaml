# A Job to add to a deployment: every game with every seed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../../common]
resources: [job.yaml]
