{{- $account := .Values.worker.serviceAccount | default dict -}}
{{- if $account.create -}}
{{- $metadata := include "feedline.metadata" (list . "-worker") | fromYaml -}}
{{- $_ := set $metadata "name" (include "feedline.serviceAccountName" .) -}}
{{- with $account.annotations }}{{ $_ = set $metadata "annotations" . }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
{{- else if $account.annotations }}
{{- fail "worker.serviceAccount.annotations needs worker.serviceAccount.create; annotate an existing account yourself" }}
{{- end }}
