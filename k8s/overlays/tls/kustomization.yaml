# Production, with a server that lets in only callers whose certificate your authority signed.
# It needs the Secrets dqn-serving-tls and dqn-client-tls, each with tls.crt, tls.key and ca.crt.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../production]
patches:
  - path: serving.yaml
  - target: {kind: Deployment, name: dqn-serving}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: "--rest_api_port=8501"}
      # The REST port has no TLS and answers predictions, so it is closed, and /metrics with it.
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: "--rest_api_port=0"}
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --ssl_config_file=/etc/ssl-config/ssl.config
  - target: {kind: Service, name: dqn-serving}
    patch: |
      - {op: test, path: /spec/ports/1/name, value: http}
      - {op: remove, path: /spec/ports/1}
  - target: {kind: NetworkPolicy, name: dqn-serving}
    patch: |
      - {op: test, path: /spec/ingress/1/ports/0/port, value: http}
      - {op: remove, path: /spec/ingress/1}
  - path: alert.yaml
  - path: console.yaml
