{{- /* None for a lone pod: any budget that protected it would block a drain for ever. */ -}}
{{- if and .Values.disruptionBudget.enabled (not .Values.maintenance) }}
{{- range $component, $work := dict "process" .Values.config.sources "publish" .Values.config.sinks }}
{{- if and $work (gt (int (get $.Values $component).replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tailrace.metadata" (list $ $component dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  # Pods are unready while Kafka or a source is down, which must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tailrace.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
{{- end }}
{{- end }}
{{- end }}
