{{- $plan := include "dnsguard.plan" . | fromJson -}}
apiVersion: v1
kind: Service
{{ include "dnsguard.metadata" . }}
spec:
  clusterIP: {{ first $plan.addresses | quote }}
  {{- if rest $plan.addresses }}
  clusterIPs: {{ toJson $plan.addresses }}
  ipFamilies: {{ first $plan.addresses | contains ":" | ternary "[IPv6, IPv4]" "[IPv4, IPv6]" }}
  ipFamilyPolicy: RequireDualStack
  {{- end }}
  # Replicas share nothing. A pod that keeps to one sees one cached answer for a host.
  sessionAffinity: ClientIP
  selector:
    {{- include "dnsguard.selector" . | nindent 4 }}
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
    - {name: metrics, port: 9153, targetPort: metrics, protocol: TCP}
    {{- /* By name, so that during a rollout a new port leads only to the replicas that have it. */}}
    {{- range $plan.gatewayPorts }}
    - {name: tcp-{{ . }}, port: {{ . }}, targetPort: tcp-{{ . }}, protocol: TCP}
    {{- end }}
    {{- range $plan.proxyPorts }}
    - {name: proxy, port: {{ . }}, targetPort: proxy, protocol: TCP}
    {{- end }}
