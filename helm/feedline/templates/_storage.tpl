{{- define "feedline.serviceAccountName" -}}
{{- $own := empty (.Values.worker.serviceAccount).create | ternary "" (print (include "feedline.name" .) "-worker") -}}
{{- .Values.worker.serviceAccountName | default $own -}}
{{- end -}}

{{/*
The worker's values, with its account, Secrets and cache put in the terms of feedline.pod.
Under `helm upgrade --reuse-values`, any of the three may be absent.
*/}}
{{- define "feedline.workerValues" -}}
{{- $worker := deepCopy .Values.worker -}}
{{- $account := $worker.serviceAccount | default dict -}}
{{- $volumes := $worker.volumes | default list -}}
{{- $envFrom := $worker.envFrom | default list -}}
{{- $mounts := list -}}

{{- $name := include "feedline.serviceAccountName" . -}}
{{- $isExisting := and (not (empty $name)) (not $account.create) -}}
{{- $_ := set $worker "serviceAccountName" $name -}}
{{- $_ = set $worker "mountToken" (kindIs "bool" $account.mountToken | ternary $account.mountToken $isExisting) -}}

{{- range $number, $secret := $worker.secrets -}}
{{- if $secret.mountPath -}}
{{- $volume := print "feedline-secret-" $number -}}
{{- $volumes = append $volumes (dict "name" $volume "secret" (dict "secretName" $secret.name)) -}}
{{- $mounts = append $mounts (dict "name" $volume "mountPath" $secret.mountPath "readOnly" true) -}}
{{- else -}}
{{- $envFrom = append $envFrom (dict "secretRef" (dict "name" $secret.name)) -}}
{{- end -}}
{{- end -}}

{{- if ne (($worker.cache).type | default "none") "none" -}}
{{- $cache := include (print "feedline.cache." $worker.cache.type) . | fromYaml -}}
{{- $volumes = append $volumes (set $cache.volume "name" "feedline-cache") -}}
{{- $mounts = append $mounts (dict "name" "feedline-cache" "mountPath" $worker.cache.mountPath) -}}
{{- $worker = merge $worker (omit $cache "volume") -}}
{{- end -}}

{{- range $mounts -}}
{{- if hasPrefix "/etc/feedline/" (print (clean .mountPath) "/") -}}
{{- fail "/etc/feedline holds the pool's key; give worker.secrets and worker.cache another mountPath" -}}
{{- end -}}
{{- end -}}
{{- $_ = set $worker "volumes" $volumes -}}
{{- $_ = set $worker "envFrom" $envFrom -}}
{{- $_ = set $worker "volumeMounts" (concat ($worker.volumeMounts | default list) $mounts) -}}
{{- toYaml $worker -}}
{{- end -}}

{{/* Each type of cache gives its volume, and whatever makes that writable. */}}
{{- define "feedline.cache.emptyDir" -}}
volume:
  emptyDir:
    sizeLimit: {{ quote .Values.worker.cache.sizeLimit }}
{{- end -}}

{{- define "feedline.cache.claim" -}}
volume:
  persistentVolumeClaim:
    claimName: {{ required "worker.cache.type claim needs worker.cache.claimName" .Values.worker.cache.claimName | quote }}
{{- $context := .Values.podSecurityContext | default dict }}
{{- if and $context.runAsGroup (not (hasKey $context "fsGroup")) }}
{{- range .Values.worker.volumes }}
{{- if and .persistentVolumeClaim (not .persistentVolumeClaim.readOnly) }}
{{- fail (printf "a cache on a claim needs fsGroup, which would also change the group of the files in the volume %q; give its claim readOnly: true, or set podSecurityContext.fsGroup yourself" .name) }}
{{- end }}
{{- end }}
podSecurityContext:
  fsGroup: {{ int $context.runAsGroup }}
  fsGroupChangePolicy: OnRootMismatch
{{- end }}
{{- end -}}

{{/* fsGroup does not apply to a host's folder. Only one of the chart's own changes hands. */}}
{{- define "feedline.cache.hostPath" -}}
{{- $folder := required "worker.cache.type hostPath needs worker.cache.hostPath" .Values.worker.cache.hostPath -}}
{{- $user := (.Values.securityContext).runAsUser | default (.Values.podSecurityContext).runAsUser -}}
{{- $user = required "worker.cache.type hostPath needs podSecurityContext.runAsUser" $user -}}
volume:
  hostPath:
    path: {{ printf "%s/feedline-%s-%s" $folder .Release.Namespace .Release.Name | clean | quote }}
    type: DirectoryOrCreate
initContainers:
  - name: own-cache
    image: {{ include "feedline.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    command: [chown, {{ int $user | quote }}, /cache]
    resources: {{- toYaml (.Values.worker.resources | default dict) | nindent 6 }}
    securityContext:
      runAsNonRoot: false
      runAsUser: 0
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL], add: [CHOWN]}
    volumeMounts:
      - {name: feedline-cache, mountPath: /cache}
{{- end -}}
