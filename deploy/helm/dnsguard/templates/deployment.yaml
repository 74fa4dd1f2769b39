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
      annotations:
        checksum/corefile: {{ include "dnsguard.corefile" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "dnsguard.name" . }}
      dnsPolicy: Default # the node's resolv.conf
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10053
        runAsGroup: 10053
        fsGroup: 10053
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dnsguard
          image: {{ include "dnsguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [-conf, /etc/dnsguard/Corefile]
          ports:
            - {name: dns, containerPort: 1053, protocol: UDP}
            - {name: dns-tcp, containerPort: 1053, protocol: TCP}
            - {name: metrics, containerPort: 9153}
            - {name: health, containerPort: 8080}
            - {name: ready, containerPort: 8181}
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
          # Not health's lameduck: that comes after SIGTERM, when pods are no longer watched.
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.drainSeconds }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: corefile, mountPath: /etc/dnsguard, readOnly: true}
            {{- if .Values.listsConfigMap }}
            - {name: lists, mountPath: /etc/dnsguard-lists, readOnly: true}
            {{- end }}
            {{- if .Values.audit.keySecret }}
            - {name: audit-key, mountPath: /etc/dnsguard-audit, readOnly: true}
            {{- end }}
      volumes:
        - name: corefile
          configMap: {name: {{ include "dnsguard.name" . }}}
        {{- with .Values.listsConfigMap }}
        - name: lists
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with .Values.audit.keySecret }}
        - name: audit-key
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "dnsguard.selector" $ | nindent 14 }}
        {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
