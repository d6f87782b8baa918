{{- with .Values.networkPolicy -}}
{{- if .enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "feedline.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "feedline.selector" (list $) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 7450}
        - {protocol: TCP, port: 7451}
      from:
        - podSelector:
            matchLabels: {{- include "feedline.selector" (list $) | nindent 14 }}
        {{- with .trainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .monitoring }}
    - ports:
        - {protocol: TCP, port: 9450}
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
{{- end }}
