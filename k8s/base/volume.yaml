# The home: runs and the registry. It needs POSIX rename and flock, as NFS 4 and CephFS have.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dqn-home
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
