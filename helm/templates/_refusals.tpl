{{/* Fails on values that would lose data, leak a password or never start, naming all that is wrong. */}}
{{- define "tailrace.refusals" -}}
{{- $values := .Values -}}
{{- $config := $values.config -}}
{{- $warehouse := $config.warehouse | default dict -}}
{{- $kafka := $config.kafka | default dict -}}
{{- $sources := $config.sources | default dict -}}
{{- $sinks := $config.sinks | default dict -}}
{{- $isOnS3 := include "tailrace.isOnS3" . -}}
{{- $hasVolume := $values.persistence.enabled -}}
{{- $found := list -}}

{{- if not $values.masterKey.name -}}
  {{- $found = append $found "masterKey.name must name an existing Secret. Make one from `openssl rand -base64 32`, and back it up." -}}
{{- end -}}
{{- if $warehouse.key_file -}}
  {{- $found = append $found "config.warehouse.key_file is not used in a pod. Put the key in the Secret that masterKey names." -}}
{{- end -}}
{{- if not (or $sources $sinks) -}}
  {{- $found = append $found "config has no source and no sink. Add config.sources.NAME.url." -}}
{{- end -}}

{{- if not $warehouse.path -}}
  {{- $found = append $found "config.warehouse.path is required: s3://bucket/prefix, or with mode: single a folder under /var/lib/tailrace/." -}}
{{- else if $isOnS3 -}}
  {{- if not $warehouse.catalog -}}
    {{- $found = append $found "A warehouse on S3 needs config.warehouse.catalog, a postgresql:// URL." -}}
  {{- end -}}
{{- else if eq $values.mode "roles" -}}
  {{- $found = append $found "Several pods cannot share a local warehouse. Use s3://bucket/prefix, or mode: single." -}}
{{- else if not (and $hasVolume (hasPrefix "/var/lib/tailrace/" (clean $warehouse.path))) -}}
  {{- $found = append $found "A local warehouse would be lost with its pod. Set persistence.enabled, and a path under /var/lib/tailrace/." -}}
{{- end -}}

{{- if eq $values.mode "roles" -}}
  {{- if and $sources (not (and $kafka.bootstrap_servers (dig "transport" true $kafka))) -}}
    {{- $found = append $found "The roles need Kafka between them. Set config.kafka.bootstrap_servers and leave its transport on, or use mode: single." -}}
  {{- end -}}
{{- else if or (gt (int $values.process.replicas) 1) (gt (int $values.publish.replicas) 1) -}}
  {{- $found = append $found "mode: single is one pod. For more replicas, use mode: roles." -}}
{{- end -}}

{{- range $name, $sink := $sinks -}}
  {{- if ne $sink.type "file" -}}
  {{- else if not (and $hasVolume (hasPrefix "/var/lib/tailrace/" (clean ($sink.path | default "")))) -}}
    {{- $found = append $found (printf "The files of sink %s would be lost with their pod. Set persistence.enabled, and a path under /var/lib/tailrace/." $name) -}}
  {{- end -}}
{{- end -}}
{{- if and $hasVolume (gt (int $values.publish.replicas) 1) (ne $values.persistence.accessMode "ReadWriteMany") -}}
  {{- $found = append $found "Several publishers must see the same files. Set persistence.accessMode: ReadWriteMany, or run one." -}}
{{- end -}}

{{- $passwords := dict "warehouse.s3.secret_key" (dig "s3" "secret_key" "" $warehouse) "warehouse.s3.security_token" (dig "s3" "security_token" "" $warehouse) "warehouse.azure.access_key" (dig "azure" "access_key" "" $warehouse) "warehouse.azure.sas_token" (dig "azure" "sas_token" "" $warehouse) "kafka.sasl.password" (dig "sasl" "password" "" $kafka) "kafka.sasl.client_secret" (dig "sasl" "client_secret" "" $kafka) -}}
{{- $urls := dict "warehouse.catalog" $warehouse.catalog -}}
{{- range $kind, $sections := dict "sources" $sources "sinks" $sinks -}}
  {{- range $name, $section := $sections -}}
    {{- $_ := set $urls (printf "%s.%s.url" $kind $name) $section.url -}}
    {{- range $setting := list "password" "client_secret" -}}
      {{- $_ := set $passwords (printf "%s.%s.sasl.%s" $kind $name $setting) (dig "sasl" $setting "" $section) -}}
    {{- end -}}
    {{- range $setting, $value := $section -}}
      {{- if regexMatch (include "tailrace.secretName" $) $setting -}}
        {{- $_ := set $passwords (printf "%s.%s.%s" $kind $name $setting) $value -}}
      {{- end -}}
    {{- end -}}
    {{- range $header, $value := $section.headers -}}
      {{- if regexMatch "(?i)authorization|token|secret|api-?key" $header -}}
        {{- $_ := set $passwords (printf "%s.%s.headers.%s" $kind $name $header) $value -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $place, $url := $urls -}}
  {{- $bare := regexReplaceAll "\\$\\{\\w+(:url)?\\}" ($url | default "") "" -}}
  {{- if regexMatch "^[^/]*//[^/:@]*:[^/@]+@|[?&]password=[^&]" $bare }}{{ $_ := set $passwords $place "in clear" }}{{ end -}}
{{- end -}}
{{- range $place, $password := $passwords -}}
  {{- if and $password (not (contains "${" (toString $password))) -}}
    {{- $found = append $found (printf "config.%s holds a password, which would be kept in a ConfigMap. Write ${NAME}, or ${NAME:url} in a URL, and add NAME to secrets." $place) -}}
  {{- end -}}
{{- end -}}

{{- $text := toRawJson $config -}}
{{- $variables := include "tailrace.variablesIn" $text | fromJsonArray -}}
{{- $given := keys $values.secrets -}}
{{- range $values.env -}}
  {{- $given = append $given .name -}}
  {{- if has .name (list "TAILRACE_MASTER_KEY" "TAILRACE_NEW_MASTER_KEY" "TAILRACE_LOG_FORMAT" "TMPDIR") -}}
    {{- $found = append $found (printf "env must not set %s. Use masterKey, newMasterKey, logFormat or scratch." .name) -}}
  {{- end -}}
{{- end -}}
{{- range $variables -}}
  {{- if not (has . $given) -}}
    {{- $found = append $found (printf "config uses ${%s}, which is in neither secrets nor env." .) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $_ := $values.secrets -}}
  {{- if not (has $name $variables) -}}
    {{- $found = append $found (printf "secrets.%s would reach no pod, as config has no ${%s}. For a variable that every pod needs, use env." $name $name) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $_ := $values.files -}}
  {{- if not (include "tailrace.namesFile" (list $text $name)) -}}
    {{- $found = append $found (printf "files.%s would reach no pod, as config does not name it." $name) -}}
  {{- end -}}
{{- end -}}

{{- if and $values.cache.persistent (gt (int $values.process.replicas) 1) (ne $values.cache.accessMode "ReadWriteMany") -}}
  {{- $found = append $found "Several processors can share a persistent cache only with cache.accessMode: ReadWriteMany. Or set cache.persistent to false, which gives each pod its own." -}}
{{- end -}}

{{- if and $values.console.ingress.enabled (not (and $values.console.enabled $values.console.ingress.host)) -}}
  {{- $found = append $found "console.ingress needs console.enabled and console.ingress.host." -}}
{{- end -}}
{{- if hasKey $config "flight" -}}
  {{- if not $values.console.enabled -}}
    {{- $found = append $found "config.flight needs console.enabled, because the console serves it." -}}
  {{- end -}}
  {{- if not (or $config.flight.tls $config.flight.allow_plaintext) -}}
    {{- $found = append $found "config.flight would take passwords in clear. Set its tls.certificate_file and tls.key_file to two entries of files, or its allow_plaintext to true." -}}
  {{- end -}}
{{- end -}}

{{- if $found -}}
  {{- fail (printf "\n- %s" (join "\n- " $found)) -}}
{{- end -}}
{{- end -}}
