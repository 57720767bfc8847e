# The home: runs and the registry. It needs POSIX rename and flock, as NFS 4 and CephFS have.
# User 10001 must be able to write to its root: most such volumes ignore `fsGroup`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dqn-home
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
