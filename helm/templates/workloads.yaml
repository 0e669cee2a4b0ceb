{{- include "tailrace.refusals" . -}}
{{- $values := .Values -}}
{{- $hasVolume := $values.persistence.enabled -}}
{{- /* The console reads the tables itself, so with a local warehouse it must be in the pod that has the volume. */ -}}
{{- $consoleIsApart := and $values.console.enabled (include "tailrace.isOnS3" .) -}}

{{- if $values.maintenance -}}
  {{- include "tailrace.workload" (dict "root" . "component" "maintenance" "settings" $values.single "hasVolume" $hasVolume) -}}
{{- else -}}
  {{- if eq $values.mode "single" -}}
    {{- $hasConsole := and $values.console.enabled (not $consoleIsApart) -}}
    {{- include "tailrace.workload" (dict "root" . "component" "single" "settings" $values.single "hasVolume" $hasVolume "hasConsole" $hasConsole) -}}
  {{- else -}}
    {{- range $source, $_ := $values.config.sources -}}
      {{- include "tailrace.workload" (dict "root" $ "component" "capture" "settings" $values.capture "source" $source) -}}
    {{- end -}}
    {{- if $values.config.sources -}}
      {{- include "tailrace.workload" (dict "root" . "component" "process" "settings" $values.process) -}}
    {{- end -}}
    {{- if $values.config.sinks -}}
      {{- include "tailrace.workload" (dict "root" . "component" "publish" "settings" $values.publish "hasVolume" $hasVolume) -}}
    {{- end -}}
  {{- end -}}
  {{- if $consoleIsApart -}}
    {{- include "tailrace.workload" (dict "root" . "component" "console" "settings" $values.console "hasConsole" true) -}}
  {{- end -}}
{{- end -}}
