{{- $args := list (print "--broker=" (include "feedline.address" .)) (print "--executors=" (include "feedline.executors" .)) -}}
{{- $values := include "feedline.workerValues" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "feedline.metadata" (list . "-worker") | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.mode "none" }}
  replicas: {{ int .Values.worker.replicas }}
  {{- end }}
  {{- include "feedline.server" (dict "root" . "name" "worker" "values" $values "port" 7451 "args" $args) | nindent 2 }}
{{- if .Values.worker.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "feedline.metadata" (list . "-worker") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.worker.disruptionBudget.maxUnavailable }}
  {{- /* No worker is ready while the broker is down, which must not block a node's drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "feedline.selector" (list . "worker") | nindent 6 }}
{{- end }}
