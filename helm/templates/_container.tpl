{{/* Whether a component commits a source's changes, and so needs cache_dir. */}}
{{- define "tailrace.hasCache" -}}
{{- if has . (list "single" "process" "maintenance") }}true{{ end -}}
{{- end -}}

{{/* Takes a map of root, component, resources, source and hasVolume. */}}
{{- define "tailrace.container" -}}
{{- $values := .root.Values -}}
{{- $image := $values.image -}}
{{- $needed := include "tailrace.variablesIn" (include "tailrace.sectionsUsed" (list .root .component .source)) | fromJsonArray -}}
{{- $needed = concat $needed (include "tailrace.variablesToLoad" (list .root .source) | fromJsonArray) -}}
{{- $secrets := dict "TAILRACE_MASTER_KEY" $values.masterKey -}}
{{- if $values.newMasterKey.name }}{{ $_ := set $secrets "TAILRACE_NEW_MASTER_KEY" $values.newMasterKey }}{{ end -}}
{{- range $name, $secret := $values.secrets -}}
  {{- if has $name $needed }}{{ $_ := set $secrets $name $secret }}{{ end -}}
{{- end -}}
- name: {{ .component }}
  {{- if $image.digest }}
  image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
  {{- else }}
  image: {{ printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
  {{- end }}
  imagePullPolicy: {{ $image.pullPolicy }}
  workingDir: /etc/tailrace
  {{- if eq .component "maintenance" }}
  command: [sleep, infinity]
  {{- else if eq .component "console" }}
  args: [console, --listen, "0.0.0.0:8080"]
  {{- else if eq .component "single" }}
  args: [run]
  {{- else }}
  args: [run, --role, {{ .component }}]
  {{- end }}
  env:
    - name: TAILRACE_LOG_FORMAT
      value: {{ $values.logFormat }}
    {{- if include "tailrace.hasCache" .component }}
    - name: XDG_CACHE_HOME
      value: /var/cache/tailrace
    {{- end }}
    {{- range $name, $secret := $secrets }}
    - name: {{ quote $name }}
      valueFrom:
        secretKeyRef:
          name: {{ quote $secret.name }}
          key: {{ quote $secret.key }}
    {{- end }}
    {{- with $values.env }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- if ne .component "maintenance" }}
  {{- $port := eq .component "console" | ternary "console" "metrics" }}
  ports:
    - name: {{ $port }}
      containerPort: {{ eq .component "console" | ternary 8080 9464 }}
    {{- if and (eq .component "console") (hasKey $values.config "flight") }}
    - name: flight
      containerPort: 32010
    {{- end }}
  startupProbe:
    httpGet: {path: /healthz, port: {{ $port }}}
    periodSeconds: 2
    timeoutSeconds: 2
    failureThreshold: 150
  livenessProbe:
    httpGet: {path: /healthz, port: {{ $port }}}
    periodSeconds: 15
    timeoutSeconds: 10
    failureThreshold: 4
  readinessProbe:
    httpGet: {path: /readyz, port: {{ $port }}}
    periodSeconds: 10
    timeoutSeconds: 5
  {{- end }}
  terminationMessagePolicy: FallbackToLogsOnError
  resources:
    {{- toYaml .resources | nindent 4 }}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
  volumeMounts:
    - name: {{ .component }}-config
      mountPath: /etc/tailrace
      readOnly: true
    - name: {{ .component }}-scratch
      mountPath: /tmp
    {{- if include "tailrace.hasCache" .component }}
    - name: cache
      mountPath: /var/cache/tailrace
    {{- end }}
    {{- if .hasVolume }}
    - name: data
      mountPath: /var/lib/tailrace
    {{- end }}
{{- end -}}
