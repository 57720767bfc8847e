apiVersion: apps/v1
kind: Deployment
metadata: {name: dqn-serving, namespace: dqn}
spec:
  template:
    metadata:
      annotations: null
    spec:
      initContainers:
        # TF Serving takes no PEM file, only an SSLConfig with their text inside.
        - name: ssl-config
          image: tensorflow/serving:2.21.0
          terminationMessagePolicy: FallbackToLogsOnError
          command:
            - sh
            - -ec
            - |
              field() {
                grep -q BEGIN "/tls/$2" || { echo "dqn-serving-tls has no PEM in $2." >&2; exit 1; }
                echo "$1:"
                sed -e 's/\r$//' -e 's/["\\]/\\&/g' -e 's/.*/"&\\n"/' "/tls/$2"
                echo
              }
              umask 077
              {
                field server_key tls.key
                field server_cert tls.crt
                field custom_ca ca.crt
                echo 'client_verify: true'
              } > /etc/ssl-config/ssl.config
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: ssl-config, mountPath: /etc/ssl-config}
      containers:
        - name: main
          ports:
            - {containerPort: 8501, $patch: delete}
          # The kubelet's gRPC probe speaks no TLS. The port opens only once the models are warm.
          startupProbe: {grpc: null, tcpSocket: {port: grpc}}
          readinessProbe: {grpc: null, tcpSocket: {port: grpc}}
          livenessProbe: {grpc: null, tcpSocket: {port: grpc}}
          volumeMounts:
            - {name: ssl-config, mountPath: /etc/ssl-config, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: dqn-serving-tls, defaultMode: 0440}}
        # In memory, because it holds the key.
        - {name: ssl-config, emptyDir: {medium: Memory}}
