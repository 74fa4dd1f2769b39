apiVersion: v1
kind: Service
{{ include "dnsguard.metadata" . }}
spec:
  clusterIP: {{ .Values.service.clusterIP | quote }}
  # Replicas share nothing. A pod that keeps to one sees one held answer for a host.
  sessionAffinity: ClientIP
  selector:
    {{- include "dnsguard.selector" . | nindent 4 }}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
    - {name: metrics, port: 9153, targetPort: metrics, protocol: TCP}
