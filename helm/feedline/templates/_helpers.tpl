{{/* Takes a limit and a name. One that is too long ends in a hash, so that it stays distinct. */}}
{{- define "feedline.shortened" -}}
{{- $limit := first . -}}
{{- $name := last . -}}
{{- if le (len $name) $limit -}}
{{- $name -}}
{{- else -}}
{{- $name | trunc (sub $limit 9 | int) | trimSuffix "-" }}-{{ sha256sum $name | trunc 8 -}}
{{- end -}}
{{- end -}}

{{/*
It leaves room for the longest suffix, within the 63 characters of a Service's name. Helm allows a
release 53, so cutting takes only from "-feedline". That is ambiguous only for a release whose own
name ends in what would be left. A Service's name must also begin with a letter.
*/}}
{{- define "feedline.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- $name := contains "feedline" $release | ternary $release (print $release "-feedline") -}}
{{- if regexMatch "^[0-9]" $release -}}
{{- include "feedline.shortened" (list 53 (print "feedline-" $release)) -}}
{{- else if and (eq (len $release) 53) (regexMatch "-(f|fe|fee|feed|feedl|feedli|feedlin)$" $release) -}}
{{- include "feedline.shortened" (list 53 (print $release "-feedline")) -}}
{{- else -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}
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
helm.sh/chart: {{ print $.Chart.Name "-" $.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_." }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and any further labels. */}}
{{- define "feedline.metadata" -}}
{{- $ := first . -}}
{{- $labels := include "feedline.labels" (list $) | fromYaml -}}
{{- range slice . 2 }}{{ $labels = merge $labels . }}{{ end -}}
name: {{ include "feedline.shortened" (list 63 (print (include "feedline.name" $) (index . 1))) }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- toYaml $labels | nindent 2 }}
{{- end -}}

{{- define "feedline.address" -}}
tcp://{{ include "feedline.name" . }}-broker.{{ .Release.Namespace }}.svc:{{ .Values.broker.service.port }}
{{- end -}}

{{- define "feedline.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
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
