{{- $monitoring := .Values.monitoring -}}
{{- $labels := $monitoring.labels | default dict -}}
{{- with $monitoring.podMonitors }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "feedline.metadata" (list $ "" $labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "feedline.selector" (list $) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
{{- if .trainers.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "feedline.metadata" (list $ "-trainers" $labels) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: {{- prepend (.trainers.namespaces | default list) $.Release.Namespace | uniq | toYaml | nindent 6 }}
  selector:
    matchLabels:
      feedline/pool: {{ $.Release.Name | quote }}
  podMetricsEndpoints:
    {{- /* Each rank of a pod has a port of its own. */}}
    - interval: {{ .interval }}
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_port_name]
          regex: feedline.*
{{- end }}
{{- end }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "feedline.metadata" (list . "" $labels) | nindent 2 }}
spec: {{- .Files.Get "dashboards/alerts.yaml" | required "the chart's link to dashboards/ is broken; use a checkout that has symbolic links" | nindent 2 }}
{{- end }}
{{- with $monitoring.dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "feedline.metadata" (list $ "-dashboards" (.labels | default dict)) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $files := $.Files.Glob "dashboards/*.json" }}
{{- if not $files }}{{ fail "the chart's link to dashboards/ is broken; use a checkout that has symbolic links" }}{{ end }}
data: {{- $files.AsConfig | nindent 2 }}
{{- end }}
{{- end }}
