# An actor on each worker, and then a share of the episodes.
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--cluster=tcp://dqn-dask:8786"
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--actors=4"
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--workers=4"
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--"
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--runner=DaskRunner"
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--dask_client_address=tcp://dqn-dask:8786"
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/args/-
  value: "--dask_partition_size=1"
