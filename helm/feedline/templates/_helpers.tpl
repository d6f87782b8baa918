{{/* It leaves room for the longest suffix, within the 63 characters of a Service's name. */}}
{{- define "feedline.name" -}}
{{- $name := contains "feedline" .Release.Name | ternary .Release.Name (print .Release.Name "-feedline") -}}
{{- $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* These two take the root and, if there is one, a component. */}}
{{- define "feedline.selector" -}}
app.kubernetes.io/name: feedline
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- range rest . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "feedline.labels" -}}
{{- $ := first . -}}
{{ include "feedline.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ print $.Chart.Name "-" $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and any further labels. */}}
{{- define "feedline.metadata" -}}
{{- $ := first . -}}
{{- $labels := include "feedline.labels" (list $) | fromYaml -}}
{{- range slice . 2 }}{{ $labels = merge $labels . }}{{ end -}}
name: {{ print (include "feedline.name" $) (index . 1) }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- toYaml $labels | nindent 2 }}
{{- end -}}

{{- define "feedline.address" -}}
tcp://{{ include "feedline.name" . }}-broker.{{ .Release.Namespace }}.svc:{{ .Values.broker.service.port }}
{{- end -}}

{{- define "feedline.secret" -}}
{{ .Values.key.existingSecret | default (print (include "feedline.name" .) "-key") }}
{{- end -}}

{{/* The chart's own Secret always has the field "key", so that no change of values loses it. */}}
{{- define "feedline.secretField" -}}
{{ empty .Values.key.existingSecret | ternary "key" .Values.key.field }}
{{- end -}}

{{- define "feedline.executors" -}}
{{- $resources := .Values.worker.resources | default dict -}}
{{- $cpu := ($resources.limits).cpu | default ($resources.requests).cpu -}}
{{- if .Values.worker.executors -}}
{{- int .Values.worker.executors -}}
{{- else if not $cpu -}}
{{- fail "set worker.resources.limits.cpu, from which each worker's executors are taken, or else worker.executors" -}}
{{- else -}}
{{- $cpu = toString $cpu -}}
{{- divf (trimSuffix "m" $cpu) (hasSuffix "m" $cpu | ternary 1000 1) | ceil | int | max 1 -}}
{{- end -}}
{{- end -}}
