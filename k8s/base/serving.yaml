apiVersion: apps/v1
kind: Deployment
metadata:
  name: dqn-serving
spec:
  # No `replicas`: the autoscaler owns the number, and an apply must not reset it.
  selector:
    matchLabels: {app.kubernetes.io/component: serving}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Time for clients to find a new pod before the next old one goes.
  minReadySeconds: 30
  template:
    metadata:
      labels: {app.kubernetes.io/component: serving}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /metrics
    spec:
      terminationGracePeriodSeconds: 105
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: serving}
      initContainers:
        # TF Serving exits without its config file, which a new volume lacks, and never starts
        # while a pinned version is missing or damaged. `dqn init` pins only whole ones.
        - name: prepare
          image: dqn
          # So that `kubectl describe pod` shows the reason.
          terminationMessagePolicy: FallbackToLogsOnError
          command:
            - sh
            - -ec
            - |
              if ! { mkdir -p /data/models && [ -w /data/models ]; }; then
                echo "User $(id -u) cannot write to /data. Most ReadWriteMany volumes ignore" \
                  "fsGroup: give the volume's root to 10001:10001, in its storage class." >&2
                exit 1
              fi
              # Whatever else is wrong with the home must not keep a server from trying.
              dqn init --serving-root /data/models || [ -e /data/models/models.config ]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: main
          image: tensorflow/serving:2.21.0
          # Not the image's entry point, which is a shell that adds flags of its own.
          command: [tensorflow_model_server]
          args:
            - --port=8500
            - --rest_api_port=8501
            - --model_config_file=/data/models/models.config
            - --model_config_file_poll_wait_seconds=5
            # It merges requests before the model checks them, so one bad row would fail them all.
            - --enable_batching=false
            # Each call holds a thread, and the rest are refused. The default is four for each core.
            - --grpc_max_threads=512
            # By default a version that does not load holds up every other for five minutes.
            - --num_load_threads=4
            - --max_num_load_retries=3
            - --load_retry_interval_micros=2000000
            - --monitoring_config_file=/etc/serving/monitoring.config
            - --enable_grpc_healthcheck_service=true
            - --enable_profiler=false
            # Left alone, it would size its thread pools by the node.
            - --tensorflow_intra_op_parallelism=2
            - --tensorflow_inter_op_parallelism=2
            # A client looks for pods again only when a connection ends.
            - --grpc_channel_arguments=grpc.max_connection_age_ms=30000
          env:
            # With oneDNN a batch of one is slower, on some processors a hundred times.
            - {name: TF_ENABLE_ONEDNN_OPTS, value: "0"}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: http, containerPort: 8501}
          # The port opens only once every pinned version is loaded and warm.
          # The probes name no service: its health check knows no model's name.
          startupProbe: {grpc: {port: 8500}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {grpc: {port: 8500}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {grpc: {port: 8500}, timeoutSeconds: 5, failureThreshold: 6}
          lifecycle:
            # It does not drain on SIGTERM, so it keeps answering until every client has left:
            # 30 s for the DNS cache, 30 s between a client's look-ups, 33 s for a connection's age.
            preStop: {exec: {command: [sleep, "100"]}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            # The folder, because a mounted file would not follow a rename.
            - {name: home, mountPath: /data/models, subPath: models, readOnly: true}
            - {name: config, mountPath: /etc/serving, readOnly: true}
      volumes:
        - {name: config, configMap: {name: dqn-serving}}
---
# Headless, so that a round-robin gRPC client uses every pod and not just one.
apiVersion: v1
kind: Service
metadata:
  name: dqn-serving
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: serving}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8501, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dqn-serving
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: dqn-serving}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dqn-serving
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: serving}
