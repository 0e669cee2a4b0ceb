{{/*
A map as TOML; takes the table's dotted name and the map. Helm's toToml would write every number as a float.
JSON's strings, numbers and arrays are TOML's too, but for a bare DEL, so no value can leave its quotes.
*/}}
{{- define "tailrace.toml" -}}
{{- $table := index . 0 -}}
{{- range $key, $value := index . 1 -}}
  {{- if not (or (kindIs "map" $value) (kindIs "invalid" $value)) -}}
    {{- printf "%s = %s\n" (include "tailrace.tomlKey" $key) (include "tailrace.tomlValue" $value) -}}
  {{- end -}}
{{- end -}}
{{- range $key, $value := index . 1 -}}
  {{- if kindIs "map" $value -}}
    {{- $name := list $table (include "tailrace.tomlKey" $key) | compact | join "." -}}
    {{- printf "\n[%s]\n%s" $name (include "tailrace.toml" (list $name $value)) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "tailrace.tomlValue" -}}
{{- toRawJson . | replace "\x7f" "\\u007f" -}}
{{- end -}}

{{- define "tailrace.tomlKey" -}}
{{- regexMatch "^[A-Za-z0-9_-]+$" . | ternary . (include "tailrace.tomlValue" .) -}}
{{- end -}}

{{/*
The config of a workload. A capture captures every source that it sees, so it sees one.
Every pod has the sinks and the upkeep: a `sync`, VACUUM or purge run in it must keep what they ask for.
*/}}
{{- define "tailrace.configOf" -}}
{{- $values := .root.Values -}}
{{- $config := deepCopy $values.config -}}
{{- if .source -}}
  {{- $config = set (pick $config "warehouse" "kafka" "sinks" "upkeep") "sources" (pick $config.sources .source) -}}
{{- else if and .hasConsole $values.console.ingress.enabled -}}
  {{- $address := dict "url" (printf "https://%s" $values.console.ingress.host) -}}
  {{- $_ := set $config "console" (merge ($config.console | default dict) $address) -}}
{{- end -}}
{{- if and .hasConsole (hasKey $config "flight") -}}
  {{- $_ := set $config.flight "listen" "0.0.0.0:32010" -}}
{{- else -}}
  {{- $_ := unset $config "flight" -}}
{{- end -}}
{{- $_ := set $config "monitoring" (dict "listen" "0.0.0.0:9464") -}}
{{- include "tailrace.toml" (list "" $config) | trim -}}
{{- end -}}

{{/*
The sections whose logins and files a component uses, as JSON; takes the root, the component and a capture's source.
Processors and the console know of every source and sink, and captures of every sink, but connect to none of those.
*/}}
{{- define "tailrace.sectionsUsed" -}}
{{- $config := (index . 0).Values.config -}}
{{- $component := index . 1 -}}
{{- $used := omit $config "kafka" "sources" "sinks" "flight" -}}
{{- if has $component (list "single" "maintenance") -}}
  {{- $used = $config -}}
{{- else if eq $component "capture" -}}
  {{- $used = set (pick $config "warehouse" "kafka" "upkeep") "source" (get $config.sources (index . 2)) -}}
{{- else if eq $component "console" -}}
  {{- $_ := set $used "flight" $config.flight -}}
{{- else if eq $component "process" -}}
  {{- $_ := set $used "kafka" $config.kafka -}}
{{- else if eq $component "publish" -}}
  {{- $_ := set $used "sinks" $config.sinks -}}
  {{- range $config.sinks -}}
    {{- if and (eq .type "kafka") (not .bootstrap_servers) }}{{ $_ := set $used "kafka" $config.kafka }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toRawJson $used -}}
{{- end -}}

{{/* The variables that a text uses, as a JSON list. */}}
{{- define "tailrace.variablesIn" -}}
{{- $names := list -}}
{{- range regexFindAll "\\$\\{\\w+(:url)?\\}" . -1 -}}
  {{- $names = append $names (regexFind "\\w+" .) -}}
{{- end -}}
{{- uniq $names | toJson -}}
{{- end -}}

{{/*
Matches the names of those settings of a source or a sink that hold nothing but a secret.
tests/sinks/feed/test_contract.py compares it with the settings of every registered source and sink.
*/}}
{{- define "tailrace.secretName" -}}
(^|_)(secret|password|token|key|credentials)$
{{- end -}}

{{/*
The variables that every process needs in order to load its config, as a JSON list. Takes the root and a capture's source.
A variable in a secret setting is left out, because the config loads without it.
Takes the root and a capture's source.
*/}}
{{- define "tailrace.variablesToLoad" -}}
{{- $config := (index . 0).Values.config -}}
{{- $sources := $config.sources | default dict -}}
{{- with index . 1 }}{{ $sources = pick $sources . }}{{ end -}}
{{- $parts := list -}}
{{- range concat (values $sources) (values ($config.sinks | default dict)) (list ($config.kafka | default dict)) -}}
  {{- range $setting, $value := omit . "url" "headers" "sasl" -}}
    {{- if not (regexMatch (include "tailrace.secretName" $) $setting) }}{{ $parts = append $parts $value }}{{ end -}}
  {{- end -}}
  {{- $parts = append $parts (omit (.sasl | default dict) "username" "password" "client_id" "client_secret") -}}
{{- end -}}
{{- include "tailrace.variablesIn" (toRawJson $parts) -}}
{{- end -}}

{{/* Whether JSON names a file, as a value or as an option of a URL; takes the two. */}}
{{- define "tailrace.namesFile" -}}
{{- if regexMatch (printf "[\"=/]%s[\"&]" (regexQuoteMeta (index . 1))) (index . 0) }}true{{ end -}}
{{- end -}}
