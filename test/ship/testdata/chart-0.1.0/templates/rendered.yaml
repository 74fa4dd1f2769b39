---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: dnsguard
      app.kubernetes.io/instance: "dnsguard"
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: "coding"}
          podSelector:
            matchLabels: {}
      ports:
        - {protocol: UDP, port: 1053}
        - {protocol: TCP, port: 1053}
    - ports:
        - {protocol: TCP, port: 9153}
  egress:
    - {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: coding.dnsguard.dnsguard
  namespace: "coding"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels: {}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: "dnsguard"}
          podSelector:
            matchLabels: {"app.kubernetes.io/instance":"dnsguard","app.kubernetes.io/name":"dnsguard"}
      ports:
        - {protocol: UDP, port: 1053}
        - {protocol: TCP, port: 1053}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: ["0.0.0.0/8","10.0.0.0/8","100.64.0.0/10","127.0.0.0/8","168.63.129.16/32","169.254.0.0/16","172.16.0.0/12","192.0.0.0/24","192.0.2.0/24","192.88.99.0/24","192.168.0.0/16","198.18.0.0/15","198.51.100.0/24","203.0.113.0/24","224.0.0.0/4","240.0.0.0/4"]
        - ipBlock: # the same addresses through NAT64
            cidr: 64:ff9b::/96
            except: ["64:ff9b::/104","64:ff9b::a00:0/104","64:ff9b::6440:0/106","64:ff9b::7f00:0/104","64:ff9b::a83f:8110/128","64:ff9b::a9fe:0/112","64:ff9b::ac10:0/108","64:ff9b::c000:0/120","64:ff9b::c000:200/120","64:ff9b::c058:6300/120","64:ff9b::c0a8:0/112","64:ff9b::c612:0/111","64:ff9b::c633:6400/120","64:ff9b::cb00:7100/120","64:ff9b::e000:0/100","64:ff9b::f000:0/100"]
        - ipBlock:
            cidr: 2000::/3
            except: ["2001::/23","2001:db8::/32","3fff::/20","2002::/16"]
      ports:
        - {protocol: TCP, port: 80}
        - {protocol: TCP, port: 443}
        - {protocol: TCP, port: 22}

---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: dnsguard
      app.kubernetes.io/instance: "dnsguard"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
data:
  Corefile: |
    .:1053 {
        errors
        health :8080
        ready :8181
        prometheus :9153
        metadata
        guard {
            ports 80,443
            action refuse
            audit stdout
    
            profile coding {
                from metadata kubernetes/client-namespace coding
                unlisted deny
                allow git.example.com:22,443
            }
        }
        kubernetes cluster.local {
            pods verified
        }
        forward . /etc/resolv.conf
    }

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dnsguard.dnsguard
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dnsguard.dnsguard
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: dnsguard.dnsguard
subjects:
  - kind: ServiceAccount
    name: dnsguard
    namespace: "dnsguard"

---
apiVersion: v1
kind: Service
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  clusterIP: "10.96.0.53"
  sessionAffinity: ClientIP
  selector:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
  ports:
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP}
    - {name: metrics, port: 9153, targetPort: metrics, protocol: TCP}

---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 50%}
  selector:
    matchLabels:
      app.kubernetes.io/name: dnsguard
      app.kubernetes.io/instance: "dnsguard"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dnsguard
        app.kubernetes.io/instance: "dnsguard"
        app.kubernetes.io/version: "0.1.0"
        app.kubernetes.io/managed-by: Helm
      annotations:
        checksum/corefile: "c4b514ef0caa75c6287de1fc333b220af4232b974264472e161813dd1725776c"
    spec:
      serviceAccountName: dnsguard
      dnsPolicy: Default # the node's resolv.conf
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10053
        runAsGroup: 10053
        fsGroup: 10053
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dnsguard
          image: "dnsguard:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [-conf, /etc/dnsguard/Corefile]
          ports:
            - {name: dns, containerPort: 1053, protocol: UDP}
            - {name: dns-tcp, containerPort: 1053, protocol: TCP}
            - {name: metrics, containerPort: 9153}
            - {name: health, containerPort: 8080}
            - {name: ready, containerPort: 8181}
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
              sleep: {seconds: 10}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - {name: corefile, mountPath: /etc/dnsguard, readOnly: true}
      volumes:
        - name: corefile
          configMap: {name: dnsguard}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dnsguard
              app.kubernetes.io/instance: "dnsguard"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dnsguard
              app.kubernetes.io/instance: "dnsguard"

---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dnsguard
  namespace: "dnsguard"
  labels:
    app.kubernetes.io/name: dnsguard
    app.kubernetes.io/instance: "dnsguard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: dnsguard}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
