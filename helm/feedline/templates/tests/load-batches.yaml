{{- $values := pick .Values.broker "resources" "nodeSelector" "tolerations" -}}
{{- $container := dict "command" (list "python" "-c" (.Files.Get "files/load_batches.py")) -}}
{{- $env := list (dict "name" "FEEDLINE_BROKER" "value" (include "feedline.address" .)) -}}
apiVersion: v1
kind: Pod
metadata: {{- include "feedline.metadata" (list . "-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  activeDeadlineSeconds: 280
  {{- include "feedline.pod" (dict "root" . "name" "test" "values" $values "container" $container "env" $env) | nindent 2 }}
