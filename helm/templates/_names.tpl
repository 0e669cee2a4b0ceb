{{/* Always holds "tailrace", as the alerts select their jobs by that word. */}}
{{- define "tailrace.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if gt (len $name) 24 -}}
  {{- $name = printf "%s-%s" ($name | trunc 17 | trimAll "-") (sha256sum .Release.Name | trunc 6) -}}
{{- end -}}
{{- if regexMatch "^[a-z]" $name -}}
  {{- contains "tailrace" $name | ternary $name (printf "%s-tailrace" $name) -}}
{{- else -}}
  tailrace-{{ $name }}
{{- end -}}
{{- end -}}

{{/* A source's name as Kubernetes allows it. The hash keeps a_b apart from a-b. */}}
{{- define "tailrace.slug" -}}
{{- if regexMatch "^[a-z0-9]([a-z0-9-]{0,18}[a-z0-9])?$" . -}}
  {{- . -}}
{{- else -}}
  {{- printf "%s-%s" (regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trunc 13 | trimAll "-") (sha256sum . | trunc 6) | trimAll "-" -}}
{{- end -}}
{{- end -}}

{{- define "tailrace.selector" -}}
app.kubernetes.io/name: tailrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tailrace.labels" -}}
{{ include "tailrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes the root, what to add to the name, and more labels. */}}
{{- define "tailrace.metadata" -}}
{{- $root := index . 0 -}}
name: {{ list (include "tailrace.name" $root) (index . 1) | compact | join "-" }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "tailrace.labels" $root | fromYaml) (index . 2) | toYaml | nindent 2 }}
{{- end -}}

{{- define "tailrace.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "tailrace.name" .) "default") -}}
{{- end -}}

{{- define "tailrace.isOnS3" -}}
{{- if regexMatch "^(s3|gs|az)://" (dig "warehouse" "path" "" .Values.config) }}true{{ end -}}
{{- end -}}
