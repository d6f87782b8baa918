# A training Job that is fed by the pool from `helm install pool helm/feedline`, in its namespace.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        feedline/pool: pool  # The release's name, by which its monitor finds this pod.
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: registry.example.com/team/trainer:1  # With feedline, CUDA and the script.
          command: [torchrun, --standalone, --nproc-per-node=2, train.py, /data/train]
          env:
            - {name: FEEDLINE_BROKER, value: "tcp://pool-feedline-broker:7450"}
            - {name: FEEDLINE_KEY_FILE, value: /etc/feedline/key}
            - {name: FEEDLINE_METRICS_PORT, value: "0.0.0.0:9400"}
          ports:  # One for each rank.
            - {name: feedline-0, containerPort: 9400}
            - {name: feedline-1, containerPort: 9401}
          resources:
            requests: {cpu: 4, memory: 32Gi}
            limits: {nvidia.com/gpu: 2, memory: 32Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: key, mountPath: /etc/feedline, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}  # Where the workers have it.
      volumes:
        - name: key
          secret: {secretName: pool-feedline-key}
        - name: data
          persistentVolumeClaim: {claimName: datasets, readOnly: true}
