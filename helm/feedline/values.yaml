image:
  # Build it from the project's Dockerfile, with the packages that your datasets import.
  repository: feedline
  tag: ""  # By default the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names.

key:
  # A Secret that holds a file from `feedline keygen`. Without one, the chart makes a key and keeps
  # it across upgrades. That needs to read the cluster, so `helm template` and Argo CD need a Secret.
  existingSecret: ""
  field: key

# Set it where pods have IPv6 addresses.
ipv6: false

# For every pod. These pass the Restricted Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

broker:
  service:
    type: ClusterIP  # Or NodePort or LoadBalancer, for trainers outside the cluster.
    port: 7450
    nodePort: 0  # 0 lets Kubernetes choose.
    annotations: {}
    loadBalancerSourceRanges: []
  # Relaying for trainers outside the cluster takes more CPU than this.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

worker:
  replicas: 2  # Unless autoscaling is on.
  # Tasks that each runs at once. 0 means its CPU limit, or with none its request, rounded up.
  # Set more if datasets mostly wait for storage.
  executors: 0
  resources:
    limits: {cpu: 4, memory: 8Gi}
  # Mount the data at the paths by which the trainers know it. /tmp is writable, and is HOME.
  volumes: []
  volumeMounts: []
  env: []
  envFrom: []
  # For a cloud's storage: an existing account, or the name of the one that the chart creates.
  serviceAccountName: ""
  serviceAccount:
    create: false  # By default it is called RELEASE-feedline-worker.
    annotations: {}  # Such as eks.amazonaws.com/role-arn or iam.gke.io/gcp-service-account.
    # The token for Kubernetes' own API. By default only an existing account's is mounted.
    mountToken: null
  # Existing Secrets. {name: bucket} gives its fields as variables, and
  # {name: bucket, mountPath: /etc/bucket} as files.
  secrets: []
  # A volume for sources' cache_dir.
  cache:
    type: none  # Or emptyDir, hostPath or claim.
    mountPath: /tmp/feedline-cache  # Pass this as cache_dir.
    sizeLimit: 50Gi  # Of an emptyDir. A pod that passes it is evicted, so keep cache_dir_bytes lower.
    hostPath: ""  # The release gets a folder of its own in it. The Baseline standard forbids this type.
    claimName: ""  # ReadWriteMany, if workers are on several nodes.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  disruptionBudget:
    enabled: true
    maxUnavailable: 25%

autoscaling:
  # "cpu" needs the metrics server, and "backlog" needs KEDA and Prometheus.
  mode: none
  minReplicas: 1  # With "backlog" it may be 0.
  maxReplicas: 16
  scaleDownSeconds: 300  # Long enough to outlast a validation run or a checkpoint.
  cpu:
    targetPercent: 70
  backlog:
    prometheusAddress: ""  # Such as http://prometheus-operated.monitoring:9090.
    # The labels of this broker's series, such as job="pool". By default those from podMonitors.
    selector: ""
    # For KEDA's Prometheus trigger, if that needs more, such as authModes.
    metadata: {}
    authenticationRef: {}

networkPolicy:
  enabled: false
  # Who may reach the pool, and who its metrics, as NetworkPolicy peers. An empty list is no one.
  trainers:
    - podSelector: {}
  monitoring:
    - namespaceSelector: {}

monitoring:
  # For the monitors and the rules: those by which your Prometheus selects them.
  labels: {}
  podMonitors:
    enabled: false
    interval: 15s
    trainers:
      # Pods with the label feedline/pool, set to this release's name, in these namespaces and the
      # release's own. Each of their ports whose name begins with "feedline" is scraped.
      enabled: true
      namespaces: []
  # These two cover every pool that a Prometheus scrapes, so turn them on in one release only.
  alerts:
    enabled: false
  dashboards:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}
