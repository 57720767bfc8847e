# Clients mount this, and record into the folder with their model's name. They get no access to
# the home. User 10001 must be able to read their files.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dqn-logs
  namespace: dqn
  labels: {app.kubernetes.io/name: dqn}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
