apiVersion: apps/v1
kind: StatefulSet
metadata: {name: search, namespace: shop}
spec:
  replicas: 6
  serviceName: search
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      containers:
      - name: search
        image: example.com/search:1
        resources:
          requests: {cpu: 3, memory: 24Gi}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 100Gi}
