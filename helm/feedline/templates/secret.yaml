{{- $name := print (include "feedline.name" .) "-key" -}}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | default dict -}}
{{- /* Naming the chart's own Secret as an existing one must not make Helm delete it. */ -}}
{{- $isOwn := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $kept) .Release.Name -}}
{{- if or (not .Values.key.existingSecret) (and $isOwn (eq .Values.key.existingSecret $name)) -}}
apiVersion: v1
kind: Secret
metadata: {{- include "feedline.metadata" (list . "-key") | nindent 2 }}
type: Opaque
data:
  key: {{ dig "data" "key" (printf "feedline-key-v1:%s\n" (randBytes 32) | b64enc) $kept }}
{{- end }}
