# One agent behind a fence. NET_ADMIN needs a namespace at the `privileged` Pod Security level.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-dnsguard
data:
  Corefile: |
    .:1053 {
        bind 127.0.0.1
        errors
        reload
        ready :9154
        prometheus :9153
        guard {
            allow example.com
            unlisted deny
            # Loopback is closed too. For the agent's own dev servers:
            # allow_literal 127.0.0.0/8 3000-3999
            # allow_literal ::1 3000-3999
            fence
            agent_id {$POD_NAMESPACE}/{$POD_NAME}
        }
        forward . /etc/resolv.conf
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  automountServiceAccountToken: false
  # The user of every container but the guard. It must never be the guard's, which the fence exempts.
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    # Keep it first: whatever comes before it runs with no fence.
    - name: dnsguard
      image: dnsguard:0.2.0 # where you pushed the image
      restartPolicy: Always
      env:
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: GOMEMLIMIT, value: 400MiB} # keep it below the memory limit
      securityContext:
        runAsUser: 10053
        runAsGroup: 10053
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
      ports:
        - {name: metrics, containerPort: 9153}
      # No later container starts until this passes, which it does once the fence is active.
      startupProbe:
        httpGet: {path: /ready, port: 9154}
        periodSeconds: 1
        failureThreshold: 120
      livenessProbe:
        httpGet: {path: /ready, port: 9154}
        timeoutSeconds: 5
        failureThreshold: 5
      resources:
        requests: {cpu: 10m, memory: 48Mi}
        limits: {memory: 512Mi} # room for a full cache and a full table of grants
      volumeMounts:
        - {name: dnsguard, mountPath: /etc/dnsguard, readOnly: true}
  containers:
    - name: agent
      image: curlimages/curl # your agent
      command: [sleep, infinity]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
  volumes:
    - name: dnsguard
      configMap: {name: agent-dnsguard}
