# Nothing here asks for a password, so no pod can be reached unless a policy says so.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dqn-closed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: dqn}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dqn-serving
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: serving}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {dqn-client: "true"}
      ports: [{port: grpc}]
    - from:
        - namespaceSelector:
            matchLabels: {dqn-metrics: "true"}
      ports: [{port: http}]
