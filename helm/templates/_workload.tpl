{{/*
A ConfigMap and a Deployment. Takes a map of:
  root, component
  settings     its section of the values
  source       for a capture
  hasConsole   whether the console runs in the pod
  hasVolume    whether the pod mounts the claim
*/}}
{{- define "tailrace.workload" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $pod := deepCopy $values.pod -}}
{{- range $key, $value := .settings }}{{ $_ := set $pod $key $value }}{{ end -}}
{{- $own := dict "app.kubernetes.io/component" .component -}}
{{- $suffix := .component -}}
{{- if .source -}}
  {{- $_ := set $own "tailrace/source" (include "tailrace.slug" .source) -}}
  {{- $suffix = printf "capture-%s" (include "tailrace.slug" .source) -}}
{{- end -}}
{{- $selector := merge (include "tailrace.selector" $root | fromYaml) $own -}}
{{- $config := include "tailrace.configOf" . -}}
{{- $components := list .component -}}
{{- if .hasConsole }}{{ $components = append $components "console" | uniq }}{{ end -}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tailrace.metadata" (list $root $suffix $own) | nindent 2 }}
data:
  {{- dict "tailrace.toml" (printf "%s\n" $config) | toYaml | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tailrace.metadata" (list $root $suffix $own) | nindent 2 }}
spec:
  replicas: {{ $pod.replicas | default 1 | int }}
  # Side by side, captures would fence each other, and processors might differ in their sources or release.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      {{- $marks := dict "tailrace/metrics" (toString (not (has .component (list "console" "maintenance")))) "tailrace/console" (toString (has "console" $components)) }}
      labels:
        {{- merge (include "tailrace.labels" $root | fromYaml) $own $marks $pod.labels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $config) "kubectl.kubernetes.io/default-container" .component) $pod.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tailrace.serviceAccount" $root | quote }}
      automountServiceAccountToken: false
      # A Service's variables would start with TAILRACE_ too.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ eq .component "maintenance" | ternary 1 (int $pod.terminationGracePeriodSeconds) }}
      securityContext:
        runAsNonRoot: true
        {{- with $pod.runAsUser }}
        runAsUser: {{ int64 . }}
        {{- end }}
        {{- with $pod.fsGroup }}
        fsGroup: {{ int64 . }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- range $key, $value := pick $pod "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- if gt (int $pod.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- toYaml $selector | nindent 14 }}
      {{- end }}
      containers:
        {{- range $components }}
        {{- $settings := eq . "console" | ternary $values.console $.settings }}
        {{- include "tailrace.container" (dict "root" $root "component" . "resources" $settings.resources "source" $.source "hasVolume" $.hasVolume) | nindent 8 }}
        {{- end }}
      volumes:
        {{- range $components }}
        {{- $used := include "tailrace.sectionsUsed" (list $root . $.source) }}
        - name: {{ . }}-config
          projected:
            # libpq refuses a client key that others may read.
            defaultMode: 0440
            sources:
              - configMap:
                  name: {{ include "tailrace.name" $root }}-{{ $suffix }}
              {{- range $name, $secret := $values.files }}
              {{- if include "tailrace.namesFile" (list $used $name) }}
              - secret:
                  name: {{ quote $secret.name }}
                  items:
                    - key: {{ quote $secret.key }}
                      path: {{ quote $name }}
              {{- end }}
              {{- end }}
        - name: {{ . }}-scratch
          emptyDir:
            sizeLimit: {{ quote $values.scratch.sizeLimit }}
        {{- end }}
        {{- if include "tailrace.hasCache" .component }}
        - name: cache
          {{- if $values.cache.persistent }}
          persistentVolumeClaim:
            claimName: {{ include "tailrace.name" $root }}-cache
          {{- else }}
          emptyDir:
            sizeLimit: {{ quote $values.cache.size }}
          {{- end }}
        {{- end }}
        {{- if .hasVolume }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ $values.persistence.existingClaim | default (include "tailrace.name" $root) | quote }}
        {{- end }}
{{ end -}}
