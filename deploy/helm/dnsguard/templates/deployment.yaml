{{- $plan := include "dnsguard.plan" . | fromJson }}
{{- $files := dict "Corefile" (include "dnsguard.corefile" .) }}
{{- /* Nodes need a few seconds to drop a replica from the Service. The rest of the time is for its connections. */}}
{{- $sleep := or $plan.gatewayPorts $plan.proxyPorts | empty | ternary $plan.drainSeconds (min $plan.drainSeconds 10) | int -}}
apiVersion: apps/v1
kind: Deployment
{{ include "dnsguard.metadata" . }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # A replica with a bad policy does not start, so the old ones stay.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 50%}
  selector:
    matchLabels:
      {{- include "dnsguard.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "dnsguard.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- include "dnsguard.fileAnnotations" $files | trim | nindent 8 }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "dnsguard.name" . }}
      dnsPolicy: Default # the node's resolv.conf
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $plan.drainSeconds 20 }}
      securityContext:
        {{- include "dnsguard.podSecurity" . | nindent 8 }}
        {{- if $plan.gatewayPorts }}
        # The gateway listens on the port that was dialled. Pod Security counts this sysctl as safe.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
        {{- end }}
      containers:
        - name: dnsguard
          image: {{ include "dnsguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [-conf, /etc/dnsguard/Corefile{{ if or $plan.gatewayPorts $plan.proxyPorts }}, -drain, {{ sub $plan.drainSeconds $sleep }}s{{ end }}]
          env:
            - name: GOMEMLIMIT # Go collects garbage harder near the limit, before the kernel ends the process
              valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}
            {{- with .Values.upstream.proxySecret }}
            - name: UPSTREAM_PROXY
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            - name: NO_PROXY
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: no_proxy, optional: true}}
            {{- end }}
          ports:
            - {name: dns, containerPort: 1053, protocol: UDP}
            - {name: dns-tcp, containerPort: 1053, protocol: TCP}
            - {name: metrics, containerPort: 9153}
            - {name: health, containerPort: 9154}
            - {name: ready, containerPort: 9155}
            {{- range $plan.gatewayPorts }}
            - {name: tcp-{{ . }}, containerPort: {{ . }}}
            {{- end }}
            {{- range $plan.proxyPorts }}
            - {name: proxy, containerPort: {{ . }}}
            {{- end }}
          # Five minutes to read long lists and a large cluster's pods.
          startupProbe:
            httpGet: {path: /ready, port: ready}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /ready, port: ready}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 5
            failureThreshold: 5
          lifecycle:
            preStop:
              sleep: {seconds: {{ $sleep }}}
          securityContext:
            {{- include "dnsguard.containerSecurity" . | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/dnsguard, readOnly: true}
            {{- if .Values.listsConfigMap }}
            - {name: lists, mountPath: /etc/dnsguard-lists, readOnly: true}
            {{- end }}
            {{- if .Values.audit.keySecret }}
            - {name: audit-key, mountPath: /etc/dnsguard-audit, readOnly: true}
            {{- end }}
      volumes:
        {{- include "dnsguard.fileVolume" $files | nindent 8 }}
        {{- with .Values.listsConfigMap }}
        - name: lists
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with .Values.audit.keySecret }}
        - name: audit-key
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
      {{- include "dnsguard.placement" (list . (include "dnsguard.selector" .)) | nindent 6 }}
