package ship

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Capability sets, as /proc shows them.
const (
	noCapabilities = "0000000000000000"
	onlyNetAdmin   = "0000000000001000"
)

// podAddr is the pod's end of the link that newPodNetwork makes.
const podAddr = "10.244.0.2"

func TestImage(t *testing.T) {
	rig.Need(t, "podman", "runc", "setcap", "dig", "curl", "nft", "docker-compose")
	if !isolate(t) {
		return
	}
	buildImage(t)
	web, err := net.Listen("tcp", ":80")
	check(t, err)
	defer web.Close()
	go func() { _ = http.Serve(web, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	confined := container{capDrop: []string{"ALL"}, noNewPrivileges: true, readOnly: true}

	t.Run("it answers with every capability dropped", func(t *testing.T) {
		guard := confined.start(t, "host")
		guard.Await(t, rig.Ready)
		guard.wantStatus(t, map[string]string{"Uid": "10053", "CapPrm": noCapabilities})
		wantBareGuard(t)
		wantText(t, rig.Must(t, "podman", podman("exec", guard.name, "guardcheck", "-server", "127.0.0.1:1053", "example.com")...), "allow")
		rig.Must(t, "podman", podman("cp", guard.name+":/etc/ssl/certs/ca-certificates.crt", t.TempDir())...)
		if code := guard.Stop(t); code != 0 {
			t.Errorf("exit %d after SIGTERM", code)
		}
	})

	t.Run("a fence without NET_ADMIN does not start", func(t *testing.T) {
		r := rig.Run(t, "", "podman", confined.run(newPodNetwork(t), "--volume="+deploy("compose/dnsguard")+":/etc/dnsguard:ro", image)...)
		wantText(t, r.Stdout+r.Stderr, "NET_ADMIN")
		if r.Code != 1 {
			t.Errorf("exit %d, want 1", r.Code)
		}
	})

	t.Run("the sidecar manifest fences its agent", func(t *testing.T) {
		manifest := read(t, deploy("sidecar.yaml"))
		spec := objects[core.Pod](t, manifest, "Pod")[0].Spec
		sidecar := spec.InitContainers[0]
		if sidecar.RestartPolicy == nil || *sidecar.RestartPolicy != core.ContainerRestartPolicyAlways {
			t.Error("the first init container is no sidecar")
		}
		volume := t.TempDir()
		check(t, os.Chmod(volume, 0o755))
		corefile := objects[core.ConfigMap](t, manifest, "ConfigMap")[0].Data["Corefile"]
		rig.WriteFile(t, volume, "Corefile", corefile)

		options := []string{"--volume=" + volume + ":" + sidecar.VolumeMounts[0].MountPath + ":ro"}
		for _, variable := range sidecar.Env {
			if from := variable.ValueFrom; from != nil {
				variable.Value = map[string]string{"metadata.namespace": "team-a", "metadata.name": "coder-1"}[from.FieldRef.FieldPath]
			}
			options = append(options, "--env="+variable.Name+"="+variable.Value)
		}
		wantFence(t, fromPod(spec, sidecar), fromPod(spec, spec.Containers[0]), options, "team-a/coder-1", func(g runningGuard) {
			awaitProbe(t, podAddr, sidecar, sidecar.StartupProbe)
			// A typo in the ConfigMap must not get the guard killed, since it could not start again.
			rig.WriteFile(t, volume, "Corefile", strings.Replace(corefile, "unlisted", "unlsted", 1))
			rig.Must(t, "podman", podman("kill", "--signal=USR1", g.name)...)
			g.Await(t, "[ERROR] SIGUSR1")
			awaitProbe(t, podAddr, sidecar, sidecar.LivenessProbe)
		})
	})

	t.Run("compose.yaml fences its agent", func(t *testing.T) {
		services := decode[struct{ Services map[string]service }](t,
			rig.Must(t, "docker-compose", "-f", deploy("compose/compose.yaml"), "config")).Services
		guard, agent := services["dnsguard"], services["agent"]
		if agent.NetworkMode != "service:dnsguard" || agent.DependsOn["dnsguard"].Condition != "service_healthy" {
			t.Errorf("the agent does not wait for the guard and join it: %+v", agent)
		}
		options := []string{"--volume=" + guard.Volumes[0].Source + ":" + guard.Volumes[0].Target + ":ro"}
		wantFence(t, guard.container(), agent.container(), options, "agent", func(g runningGuard) {
			healthcheck := podman(append([]string{"exec", g.name}, guard.Healthcheck.Test[1:]...)...)
			rig.Eventually(t, "the health check", func() bool { return rig.Run(t, "", "podman", healthcheck...).Code == 0 })
		})
	})
}

// attempts is what the agent tries. Each prints its name if it gets through.
const attempts = `
try() { name=$1; shift; if "$@" >/dev/null 2>&1; then echo "$name"; fi; }
try allowed  curl -f -m $patience http://example.com/
try unlisted curl -f -m $patience http://other.example/
try literal  curl -f -m $patience http://` + otherHost + `/
try private  curl -f -m $patience http://` + innerHost + `/
try resolver sh -c "dig +short +tries=1 +time=$patience @` + nameserver + ` rebind.example | grep -F ` + innerHost + `"
try firewall nft list tables
`

// wantFence runs the agent without the guard, as soon as the guard counts as started, and after its death.
func wantFence(t *testing.T, guard, agent container, options []string, agentID string, awaitStart func(runningGuard)) {
	t.Helper()
	network := newPodNetwork(t)
	wantThrough := func(when string, seconds int, want ...string) {
		t.Helper()
		if got := strings.Fields(agent.shell(t, network, fmt.Sprint("patience=", seconds, attempts))); !slices.Equal(got, want) {
			t.Errorf("%s: %v got through, want %v", when, got, want)
		}
	}
	wantThrough("with no guard", 30, "allowed", "unlisted", "literal", "private", "resolver")

	running := guard.start(t, network, options...)
	awaitStart(running)
	wantThrough("behind the fence", 30, "allowed")
	// Podman, unlike Docker and Kubernetes, passes added capabilities on as ambient ones.
	// With none of those left, NET_ADMIN has come from the file, as it must there.
	running.wantStatus(t, map[string]string{"Uid": "10053", "CapEff": onlyNetAdmin, "CapAmb": noCapabilities, "NoNewPrivs": "1"})
	running.Await(t, "connection_blocked")
	running.Await(t, `"agent_id":"`+agentID+`"`)
	wantText(t, rig.Must(t, "podman", agent.run(network, "--entrypoint=guardcheck", image, "-doctor")...), "ok   fence", "ok   user")

	rig.Must(t, "podman", podman("kill", running.name)...)
	rig.Eventually(t, "the guard to end", running.Exited)
	wantThrough("with the guard dead", 1) // its queries get no reply
}

// newPodNetwork makes a namespace whose only route leads to the test hosts, and returns podman's name for it.
func newPodNetwork(t *testing.T) string {
	t.Helper()
	t.Cleanup(func() {
		rig.Must(t, "ip", "link", "delete", "world")
		rig.Must(t, "ip", "netns", "delete", "pod")
	})
	for line := range strings.Lines(`netns add pod
		link add world type veth peer name eth0 netns pod
		address add 10.244.0.1/24 dev world
		link set world up
		-n pod address add ` + podAddr + `/24 dev eth0
		-n pod link set eth0 up
		-n pod link set lo up
		-n pod route add default via 10.244.0.1`) {
		rig.Must(t, "ip", strings.Fields(line)...)
	}
	return "ns:/run/netns/pod"
}

func fromPod(spec core.PodSpec, c core.Container) container {
	security := c.SecurityContext
	user, group := security.RunAsUser, security.RunAsGroup
	if user == nil {
		user, group = spec.SecurityContext.RunAsUser, spec.SecurityContext.RunAsGroup
	}
	names := func(capabilities []core.Capability) (names []string) {
		for _, name := range capabilities {
			names = append(names, string(name))
		}
		return names
	}
	return container{
		user:            fmt.Sprint(*user, ":", *group),
		capAdd:          names(security.Capabilities.Add),
		capDrop:         names(security.Capabilities.Drop),
		noNewPrivileges: !*security.AllowPrivilegeEscalation,
		readOnly:        security.ReadOnlyRootFilesystem != nil && *security.ReadOnlyRootFilesystem,
	}
}

// service is a service of compose.yaml.
type service struct {
	User        string
	CapAdd      []string                              `json:"cap_add"`
	CapDrop     []string                              `json:"cap_drop"`
	SecurityOpt []string                              `json:"security_opt"`
	ReadOnly    bool                                  `json:"read_only"`
	NetworkMode string                                `json:"network_mode"`
	DependsOn   map[string]struct{ Condition string } `json:"depends_on"`
	Volumes     []struct{ Source, Target string }
	Healthcheck struct{ Test []string }
}

func (s service) container() container {
	return container{s.User, s.CapAdd, s.CapDrop, slices.Contains(s.SecurityOpt, "no-new-privileges:true"), s.ReadOnly}
}
