{{- $service := .Values.broker.service -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "feedline.metadata" (list . "-broker") | nindent 2 }}
spec:
  {{- /* Two brokers at once would split the pool. One holds no state, so a restart loses nothing. */}}
  replicas: 1
  strategy:
    type: Recreate
  {{- include "feedline.server" (dict "root" . "name" "broker" "values" .Values.broker "port" 7450) | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "feedline.metadata" (list . "-broker") | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector: {{- include "feedline.selector" (list . "broker") | nindent 4 }}
  ports:
    - name: pool
      port: {{ $service.port }}
      targetPort: pool
      {{- with $service.nodePort }}
      {{- if eq $service.type "ClusterIP" }}
      {{- fail "broker.service.nodePort needs broker.service.type NodePort or LoadBalancer" }}
      {{- end }}
      nodePort: {{ . }}
      {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
