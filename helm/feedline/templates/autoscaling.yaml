{{- $scaling := .Values.autoscaling -}}
{{- $name := include "feedline.name" . -}}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas must not be over autoscaling.maxReplicas" -}}
{{- end -}}

{{- if eq $scaling.mode "cpu" -}}
{{- $resources := .Values.worker.resources | default dict -}}
{{- if not (or ($resources.limits).cpu ($resources.requests).cpu) -}}
{{- fail "autoscaling.mode cpu needs a CPU request or limit in worker.resources" -}}
{{- else if not $scaling.minReplicas -}}
{{- fail "autoscaling.minReplicas may be 0 only with autoscaling.mode backlog" -}}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "feedline.metadata" (list . "-worker") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker}
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpu.targetPercent }}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownSeconds }}}

{{- else if eq $scaling.mode "backlog" -}}
{{- $backlog := $scaling.backlog -}}
{{- if not (or $backlog.selector .Values.monitoring.podMonitors.enabled) -}}
{{- fail "autoscaling.mode backlog needs monitoring.podMonitors.enabled, or else autoscaling.backlog.selector" -}}
{{- end -}}
{{- $selector := $backlog.selector | default (printf "job=\"%s/%s\"" .Release.Namespace $name) -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{- /* KEDA names its autoscaler "keda-hpa-" and this, and refuses more than 63 characters. */}}
{{- $metadata := include "feedline.metadata" (list . "-worker") | fromYaml }}
metadata: {{- set $metadata "name" (include "feedline.shortened" (list 54 $metadata.name)) | toYaml | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-worker}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  cooldownPeriod: {{ $scaling.scaleDownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownSeconds }}}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling.mode backlog needs autoscaling.backlog.prometheusAddress" $backlog.prometheusAddress | quote }}
        {{- /* A starved trainer keeps two tasks an executor unfinished, and both are leased. */}}
        query: {{ printf "max(avg_over_time(feedline_broker_pending_tasks{%[1]s}[1m]) + avg_over_time(feedline_broker_leased_tasks{%[1]s}[1m]))" $selector | quote }}
        threshold: {{ include "feedline.executors" . | quote }}
        {{- with $backlog.metadata }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $backlog.authenticationRef }}
      authenticationRef: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
