{{- $corefile := include "dnsguard.corefile" (dict "Values" .Values "Release" .Release "Chart" .Chart "Files" .Files "noSecrets" true) }}
{{- $files := dict "Corefile" $corefile "network.yaml" (include "dnsguard.network" .) -}}
apiVersion: apps/v1
kind: Deployment
{{ include "dnsguard.controllerMetadata" . }}
spec:
  replicas: {{ .Values.controller.replicas }}
  # Like a guard, it does not start with a bad rule, and the old one stays.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels:
      {{- include "dnsguard.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "dnsguard.controllerSelector" . | fromYaml) (include "dnsguard.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- include "dnsguard.fileAnnotations" $files | trim | nindent 8 }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "dnsguard.controllerName" . }}
      dnsPolicy: Default
      enableServiceLinks: false
      securityContext:
        {{- include "dnsguard.podSecurity" . | nindent 8 }}
      containers:
        - name: controller
          image: {{ include "dnsguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - -conf
            - /etc/dnsguard/Corefile
            - -network
            - /etc/dnsguard/network.yaml
            - -name={{ include "dnsguard.name" . }}
            - -namespace={{ .Release.Namespace }}
            - -metrics=:9153
            - -health=:9154
          ports:
            - {name: metrics, containerPort: 9153}
            - {name: health, containerPort: 9154}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          securityContext:
            {{- include "dnsguard.containerSecurity" . | nindent 12 }}
          resources:
            {{- merge (deepCopy .Values.controller.resources) (pick (.Values.resources | default dict) "limits") | toYaml | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/dnsguard, readOnly: true}
            {{- if .Values.listsConfigMap }}
            - {name: lists, mountPath: /etc/dnsguard-lists, readOnly: true}
            {{- end }}
      volumes:
        {{- include "dnsguard.fileVolume" $files | nindent 8 }}
        {{- with .Values.listsConfigMap }}
        - name: lists
          configMap: {name: {{ quote . }}}
        {{- end }}
      {{- include "dnsguard.placement" (list . (include "dnsguard.controllerSelector" .)) | nindent 6 }}
