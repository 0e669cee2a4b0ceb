{{- if .Values.cache.persistent }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tailrace.metadata" (list . "cache" dict) | nindent 2 }}
spec:
  accessModes: [{{ .Values.cache.accessMode }}]
  {{- with .Values.cache.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.cache.size }}
{{- end }}
