package ship

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authentication "k8s.io/api/authentication/v1"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

// The test's own network namespace is the cluster's one node. This file does the work
// of its kubelet, of kube-proxy and of a network plugin, from what the API server holds.
const (
	nodeAddr      = "10.244.0.1"
	firstReplica  = "10.244.100.1"
	secondReplica = "10.244.100.2"
	serviceAddr   = "10.96.0.53"
	nobody        = 65534
)

func startNode(t *testing.T) {
	t.Helper()
	rig.Must(t, "ip", "address", "add", nodeAddr, "dev", "lo")
	// A pod that only asks names needs no namespace: the test sends its queries from an address in this range.
	rig.Must(t, "ip", "address", "add", "10.245.0.1/16", "dev", "lo")
	rig.WriteFile(t, "/proc/sys/net/ipv4", "ip_forward", "1")
}

// sandbox is a pod's network namespace, and the files that its container sees.
type sandbox struct {
	pod
	spec core.PodSpec
	dir  string
}

// attach gives a stored pod its network, resolv.conf and address.
func (p pod) attach(t *testing.T) *sandbox {
	t.Helper()
	s := &sandbox{pod: p, spec: p.stored(t).Spec, dir: "/run/pods/" + p.addr}
	check(t, os.MkdirAll(s.dir+"/secrets/kubernetes.io/serviceaccount", 0o755))
	check(t, os.MkdirAll("/run/secrets", 0o755))
	rig.Must(t, "sh", "-ec", fmt.Sprintf(`
ip netns add %[1]s
ip link add %[1]s type veth peer name eth0 netns %[1]s
ip address add %[2]s dev %[1]s
ip link set %[1]s up
ip route add %[1]s dev %[1]s
ip -n %[1]s -batch - <<END
link set lo up
link set eth0 up
address add %[1]s/16 dev eth0
route add default via %[2]s
END
echo 1 >/proc/sys/net/ipv4/conf/%[1]s/proxy_arp
echo 0 >/proc/sys/net/ipv4/neigh/%[1]s/proxy_delay`, p.addr, nodeAddr))
	for _, sysctl := range s.spec.SecurityContext.Sysctls {
		rig.Must(t, "ip", "netns", "exec", p.addr, "sh", "-c", fmt.Sprintf("echo %s >/proc/sys/%s", sysctl.Value, strings.ReplaceAll(sysctl.Name, ".", "/")))
	}

	resolver := "nameserver " + nameserver + "\n"
	if config := s.spec.DNSConfig; s.spec.DNSPolicy == core.DNSNone {
		resolver = fmt.Sprintf("nameserver %s\nsearch %s\n", config.Nameservers[0], strings.Join(config.Searches, " "))
		for _, option := range config.Options {
			resolver += fmt.Sprintf("options %s:%s\n", option.Name, *option.Value)
		}
	}
	rig.WriteFile(t, s.dir, "resolv.conf", resolver)
	if s.spec.Volumes[0].DownwardAPI != nil {
		s.mount(t)
	}
	p.report(t, core.PodRunning)
	return s
}

// mount writes the files of one of the chart's pods, as the API server has them now.
func (s *sandbox) mount(t *testing.T) {
	t.Helper()
	dir := s.dir + s.spec.Containers[0].VolumeMounts[0].MountPath
	check(t, os.MkdirAll(dir, 0o755))
	for name, content := range files(s.stored(t).ObjectMeta, s.spec) {
		rig.WriteFile(t, dir, name, content)
	}
}

// command runs a program in the pod, as its user and with no capabilities.
func (s *sandbox) command(args ...string) *exec.Cmd {
	user := s.spec.SecurityContext
	return exec.Command("ip", append([]string{"netns", "exec", s.addr, "sh", "-ec",
		`mount --bind $0/resolv.conf /etc/resolv.conf; mount --bind $0/secrets /run/secrets; exec "$@"`, s.dir,
		"setpriv", fmt.Sprint("--reuid=", *user.RunAsUser), fmt.Sprint("--regid=", *user.RunAsGroup), "--clear-groups", "--no-new-privs", "--bounding-set=-all",
	}, args...)...)
}

// dnsguard runs the binary in one of the chart's pods, with its service account.
func (s *sandbox) dnsguard(t *testing.T, c *cluster, args ...string) *exec.Cmd {
	t.Helper()
	token, err := clientset(t).CoreV1().ServiceAccounts(s.namespace).CreateToken(t.Context(), s.spec.ServiceAccountName, &authentication.TokenRequest{}, meta.CreateOptions{})
	check(t, err)
	account := s.dir + "/secrets/kubernetes.io/serviceaccount"
	rig.WriteFile(t, account, "ca.crt", read(t, c.certificate))
	rig.WriteFile(t, account, "token", token.Status.Token)
	cmd := s.command(rig.Binary(t, "dnsguard"))
	for _, arg := range args {
		if filepath.IsAbs(arg) {
			arg = s.dir + arg
		}
		cmd.Args = append(cmd.Args, arg)
	}
	cmd.Dir = s.dir + s.spec.Containers[0].VolumeMounts[0].MountPath
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "KUBERNETES_SERVICE_HOST=" + nodeAddr, "KUBERNETES_SERVICE_PORT=6443"}
	return cmd
}

// run starts the container of one of the chart's pods, and waits for its probes.
func (s *sandbox) run(t *testing.T, c *cluster) *rig.Process {
	t.Helper()
	container := s.spec.Containers[0]
	process := rig.Spawn(t, s.dnsguard(t, c, container.Args...))
	for _, probe := range []*core.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		if probe != nil {
			awaitProbe(t, s.addr, container, probe)
		}
	}
	return process
}

func awaitProbe(t *testing.T, host string, container core.Container, probe *core.Probe) {
	t.Helper()
	port := probe.HTTPGet.Port.IntVal
	if port == 0 {
		port = portNamed(t, container, probe.HTTPGet.Port.StrVal)
	}
	url := fmt.Sprintf("http://%s:%d%s", host, port, probe.HTTPGet.Path)
	rig.Eventually(t, url, func() bool { _, ok := get(url); return ok })
}

func portNamed(t *testing.T, container core.Container, name string) int32 {
	t.Helper()
	for _, port := range container.Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	t.Fatalf("no port is named %q", name)
	return 0
}

// programNetwork puts the guard's Service and every NetworkPolicy in force, for IPv4.
// The Service's port 53 leads to one replica, and its other ports to another.
func programNetwork(t *testing.T, forQueries, forConnections *sandbox) {
	t.Helper()
	service, err := clientset(t).CoreV1().Services("dnsguard").Get(t.Context(), "dnsguard", meta.GetOptions{})
	check(t, err)
	var nat string
	for _, port := range service.Spec.Ports {
		replica := forConnections
		if port.Port == 53 {
			replica = forQueries
		}
		nat += fmt.Sprintf("ip daddr %s %s dport %d dnat to %s:%d\n", service.Spec.ClusterIP, strings.ToLower(string(port.Protocol)), port.Port,
			replica.addr, portNamed(t, replica.spec.Containers[0], port.TargetPort.StrVal))
	}

	network := readNetwork(t)
	var egress, ingress, egressEnd, ingressEnd string
	for _, policy := range network.policies {
		for _, addr := range network.addresses(t, policy.Namespace, networking.NetworkPolicyPeer{PodSelector: &policy.Spec.PodSelector}) {
			if slices.Contains(policy.Spec.PolicyTypes, networking.PolicyTypeEgress) {
				egressEnd += "ip saddr " + addr + " reject\n"
			}
			if slices.Contains(policy.Spec.PolicyTypes, networking.PolicyTypeIngress) {
				ingressEnd += "ip daddr " + addr + " reject\n"
			}
			for _, rule := range policy.Spec.Egress {
				egress += network.accepts(t, policy.Namespace, "ip saddr "+addr, "ip daddr", rule.To, rule.Ports)
			}
			for _, rule := range policy.Spec.Ingress {
				ingress += network.accepts(t, policy.Namespace, "ip daddr "+addr, "ip saddr", rule.From, rule.Ports)
			}
		}
	}
	const filter = "type filter hook prerouting priority %d\niif lo accept\nct state established,related accept\n"
	ruleset := fmt.Sprintf("flush ruleset\ntable ip node {\nchain services {\ntype nat hook prerouting priority dstnat\n%s}\nchain leaving {\n%s}\nchain arriving {\n%s}\n}\n",
		nat, fmt.Sprintf(filter, 0)+egress+egressEnd, fmt.Sprintf(filter, 1)+ingress+ingressEnd)
	if r := rig.Run(t, ruleset, "nft", "-f", "-"); r.Code != 0 {
		t.Fatal(r.Stderr)
	}
}

// clusterNetwork is what a network plugin reads.
type clusterNetwork struct {
	policies   []networking.NetworkPolicy
	pods       []core.Pod
	namespaces map[string]map[string]string // their labels
}

func readNetwork(t *testing.T) clusterNetwork {
	t.Helper()
	policies, err := clientset(t).NetworkingV1().NetworkPolicies("").List(t.Context(), meta.ListOptions{})
	check(t, err)
	pods, err := clientset(t).CoreV1().Pods("").List(t.Context(), meta.ListOptions{FieldSelector: "status.phase=Running"})
	check(t, err)
	namespaces, err := clientset(t).CoreV1().Namespaces().List(t.Context(), meta.ListOptions{})
	check(t, err)
	n := clusterNetwork{policies.Items, pods.Items, map[string]map[string]string{}}
	for _, namespace := range namespaces.Items {
		n.namespaces[namespace.Name] = namespace.Labels
	}
	return n
}

// addresses returns those of the pods that a peer selects, in a policy of this namespace.
func (n clusterNetwork) addresses(t *testing.T, namespace string, peer networking.NetworkPolicyPeer) (addrs []string) {
	t.Helper()
	for _, p := range n.pods {
		inNamespace := p.Namespace == namespace
		if peer.NamespaceSelector != nil {
			inNamespace = selects(t, peer.NamespaceSelector, n.namespaces[p.Namespace])
		}
		if inNamespace && selects(t, cmp.Or(peer.PodSelector, &meta.LabelSelector{}), p.Labels) {
			addrs = append(addrs, p.Status.PodIP)
		}
	}
	return addrs
}

// accepts returns one rule of a NetworkPolicy as nftables rules. No peers, or no ports, means all.
func (n clusterNetwork) accepts(t *testing.T, namespace, own, other string, peers []networking.NetworkPolicyPeer, ports []networking.NetworkPolicyPort) (rules string) {
	t.Helper()
	var ends, services []string
	if len(peers) == 0 {
		ends = []string{""}
	}
	for _, peer := range peers {
		if peer.IPBlock == nil {
			for _, addr := range n.addresses(t, namespace, peer) {
				ends = append(ends, other+" "+addr)
			}
		} else if !strings.Contains(peer.IPBlock.CIDR, ":") {
			ends = append(ends, other+" "+strings.Join(append([]string{peer.IPBlock.CIDR}, peer.IPBlock.Except...), " "+other+" != "))
		}
	}
	if len(ports) == 0 {
		services = []string{""}
	}
	for _, port := range ports {
		protocol := strings.ToLower(string(*port.Protocol))
		services = append(services, fmt.Sprintf("%s dport >= %d %[1]s dport <= %[3]d", protocol, port.Port.IntVal, *cmp.Or(port.EndPort, &port.Port.IntVal)))
	}
	for _, end := range ends {
		for _, service := range services {
			rules += fmt.Sprintln(own, end, service, "accept")
		}
	}
	return rules
}
