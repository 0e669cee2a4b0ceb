{{- if .Values.console.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "tailrace.metadata" (list . "console" (dict "app.kubernetes.io/component" "console")) | nindent 2 }}
spec:
  # In the pipeline's pod, the console must stay reachable while the pipeline is not ready.
  publishNotReadyAddresses: {{ not (include "tailrace.isOnS3" .) }}
  selector:
    {{- include "tailrace.selector" . | nindent 4 }}
    tailrace/console: "true"
  ports:
    - name: console
      port: 8080
      targetPort: console
{{- if hasKey .Values.config "flight" }}
---
# A Service of its own, so that opening it to analysts does not open the console's port, which has no TLS.
apiVersion: v1
kind: Service
metadata:
  {{- include "tailrace.metadata" (list . "flight" (dict "app.kubernetes.io/component" "console")) | nindent 2 }}
  annotations:
    {{- toYaml .Values.console.flightService.annotations | nindent 4 }}
spec:
  type: {{ .Values.console.flightService.type }}
  {{- if ne .Values.console.flightService.type "ClusterIP" }}
  # Keeps each client's address, by which failed logins are counted.
  externalTrafficPolicy: Local
  {{- end }}
  publishNotReadyAddresses: {{ not (include "tailrace.isOnS3" .) }}
  selector:
    {{- include "tailrace.selector" . | nindent 4 }}
    tailrace/console: "true"
  ports:
    - name: flight
      port: 32010
      targetPort: flight
{{- end }}
{{- with .Values.console.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "tailrace.metadata" (list $ "console" dict) | nindent 2 }}
  annotations:
    {{- toYaml .annotations | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "tailrace.name" $ }}-console
                port:
                  name: console
{{- end }}
{{- end }}
{{- end }}
