{{/*
A pod's spec, with one container. It takes:
  root, name
  values     the broker's or the worker's
  container  more of the container's fields
  env        the chart's own variables
*/}}
{{- define "feedline.pod" -}}
{{- $ := .root -}}
{{- $values := .values -}}
{{- $image := $.Values.image -}}
automountServiceAccountToken: {{ $values.mountToken | default false }}
{{- /* A Service called feedline-metrics would otherwise set FEEDLINE_METRICS_PORT. */}}
enableServiceLinks: false
securityContext: {{- merge (dict) ($.Values.podSecurityContext | default dict) ($values.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- with $image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "initContainers" }}
{{- if get $values . }}
{{ pick $values . | toYaml }}
{{- end }}
{{- end }}
containers:
  - name: {{ .name }}
    image: {{ include "feedline.image" $ | quote }}
    imagePullPolicy: {{ $image.pullPolicy }}
    securityContext: {{- toYaml $.Values.securityContext | nindent 6 }}
    resources: {{- toYaml ($values.resources | default dict) | nindent 6 }}
    terminationMessagePolicy: FallbackToLogsOnError
    {{- toYaml .container | nindent 4 }}
    env:
      - name: FEEDLINE_KEY_FILE
        value: /etc/feedline/key
      {{- with concat (.env | default list) ($values.env | default list) }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- with $values.envFrom }}
    envFrom: {{- toYaml . | nindent 6 }}
    {{- end }}
    volumeMounts:
      - name: feedline-key
        mountPath: /etc/feedline
        readOnly: true
      {{- $ownTmp := true }}
      {{- range $values.volumeMounts }}
      {{- if eq (clean .mountPath) "/tmp" }}{{ $ownTmp = false }}{{ end }}
      {{- end }}
      {{- if $ownTmp }}
      - name: feedline-tmp
        mountPath: /tmp
      {{- end }}
      {{- with $values.volumeMounts }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
volumes:
  {{- /* Its mode is the default: a stricter one needs fsGroup, which would chown the data too. */}}
  - name: feedline-key
    secret:
      secretName: {{ include "feedline.secret" $ | quote }}
      items:
        - key: {{ include "feedline.secretField" $ | quote }}
          path: key
  - name: feedline-tmp
    emptyDir: {}
  {{- with $values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* The selector and the pod of a Deployment. It takes root, name, values, port and further args. */}}
{{- define "feedline.server" -}}
{{- $ := .root -}}
{{- $values := .values -}}
selector:
  matchLabels: {{- include "feedline.selector" (list $ .name) | nindent 4 }}
template:
  metadata:
    labels: {{- merge (include "feedline.labels" (list $ .name) | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 6 }}
    {{- with $values.podAnnotations }}
    annotations: {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    {{- /* A worker drains within 25 s of SIGTERM. */}}
    terminationGracePeriodSeconds: 30
    {{- $container := include "feedline.serving" . | fromYaml }}
    {{- include "feedline.pod" (dict "root" $ "name" .name "values" $values "container" $container) | nindent 4 }}
{{- end -}}

{{- define "feedline.serving" -}}
{{- $host := .root.Values.ipv6 | ternary "[::]" "0.0.0.0" -}}
command: [feedline, {{ .name }}]
args:
  - --listen=tcp://{{ $host }}:{{ .port }}
  - --metrics-port={{ $host }}:9450
  {{- range .args }}
  - {{ . }}
  {{- end }}
ports:
  - {name: pool, containerPort: {{ .port }}}
  - {name: metrics, containerPort: 9450}
{{- /* A worker opens its ports only once the broker's name resolves. */}}
startupProbe:
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 5
{{- end -}}
