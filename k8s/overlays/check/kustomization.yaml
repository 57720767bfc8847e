# A Job to add to a deployment: does the path from training to a client work?
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components: [../../common]
resources: [job.yaml]
