{{- $monitoring := .Values.monitoring -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tailrace.metadata" (list . "metrics" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready say why.
  publishNotReadyAddresses: true
  selector:
    {{- include "tailrace.selector" . | nindent 4 }}
    tailrace/metrics: "true"
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tailrace.metadata" (list . "" $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tailrace.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ quote $monitoring.serviceMonitor.interval }}
{{- end }}
{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tailrace.metadata" (list . "" $monitoring.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tailrace.metadata" (list . "dashboard" $monitoring.dashboard.labels) | nindent 2 }}
data:
  tailrace.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
