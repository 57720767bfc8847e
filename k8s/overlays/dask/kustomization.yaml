# Production, with each night's actors, evaluation and gate on a Dask cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../production, ../../dask]
patches:
  - target: {kind: CronJob, name: dqn-nightly}
    path: nightly.yaml
