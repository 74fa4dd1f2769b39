package test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dnsguard/dnsguard/test/rig"
)

// TestScenarios runs testdata/*.txtar. Each file tells one story in testscript's
// language, with the commands of type story. Its "upstream" section holds the
// records. A "Corefile*" section holds the plugins of the one server block, from
// line 2 on; if it has $PORT in it, it is the whole file.
func TestScenarios(t *testing.T) {
	rig.Need(t, "dig")
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, command := range map[string]func(*story, bool, []string){
		"guard": (*story).start, "reload": (*story).reload, "quit": (*story).quit, "await": (*story).await,
		"dig": (*story).dig, "until": (*story).until, "dnsguard": (*story).dnsguard, "sleep": (*story).sleep,
		"upstream": (*story).setRecords, "misbehave": (*story).misbehave, "asked": (*story).asked,
	} {
		commands[name] = func(ts *testscript.TestScript, neg bool, args []string) {
			s := ts.Value(storyKey{}).(*story)
			s.ts = ts
			command(s, neg, args)
		}
	}
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: commands, Setup: setUpStory})
}

type storyKey struct{}

type story struct {
	tb       testing.TB
	ts       *testscript.TestScript
	upstream *rig.Upstream
	guard    *rig.Guard
	seen     int // upstream queries that asked has printed
}

func setUpStory(env *testscript.Env) error {
	tb := env.T().(testing.TB)
	records, _ := os.ReadFile(filepath.Join(env.WorkDir, "upstream")) // A story need not have one.
	s := &story{tb: tb, upstream: rig.NewUpstream(tb, string(records))}
	s.guard = &rig.Guard{Addr: rig.FreeAddr(tb), Dir: env.WorkDir, Upstream: s.upstream.Addr}
	env.Values[storyKey{}] = s
	_, port, _ := net.SplitHostPort(s.guard.Addr)
	files, err := filepath.Glob(filepath.Join(env.WorkDir, "*"))
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.HasPrefix(filepath.Base(file), "Corefile") {
			whole := strings.NewReplacer("$PORT", port, "$UPSTREAM", s.upstream.Addr).Replace(string(text))
			if !strings.Contains(string(text), "$PORT") {
				whole = s.guard.Block(whole)
			}
			rig.WriteFile(tb, env.WorkDir, filepath.Base(file), whole)
		}
		longAgo := time.Now().Add(-time.Hour) // so that the guard need not wait for a list to be still
		_ = os.Chtimes(file, longAgo, longAgo)
	}
	return err
}

// start is "guard [COREFILE]".
func (s *story) start(_ bool, args []string) {
	s.guard.Start(s.tb, s.ts.ReadFile(append(args, "Corefile")[0]))
}

// reload is "[!] reload COREFILE".
func (s *story) reload(neg bool, args []string) {
	if taken := s.guard.Reload(s.tb, s.ts.ReadFile(args[0])); taken == neg {
		s.ts.Fatalf("the reload was taken: %v", taken)
	}
}

// quit stops the guard and prints all its output.
func (s *story) quit(bool, []string) {
	if code := s.guard.Stop(s.tb); code != 0 {
		s.ts.Fatalf("exit %d", code)
	}
	fmt.Fprint(s.ts.Stdout(), s.guard.Output())
}

// await is "await TEXT", in the guard's output.
func (s *story) await(_ bool, args []string) { s.guard.Await(s.tb, args[0]) }

func (s *story) runDig(args []string) string {
	host, port, _ := net.SplitHostPort(s.guard.Addr)
	return rig.Must(s.tb, "dig", append([]string{"-r", "@" + host, "-p", port, "+tries=1", "+time=30", "+nocmd", "+nostats", "+nocookie"}, args...)...)
}

// dig is "dig ARGS", at the guard. Tabs in its output become one space.
func (s *story) dig(_ bool, args []string) {
	fmt.Fprint(s.ts.Stdout(), regexp.MustCompile(`[ \t]+`).ReplaceAllString(s.runDig(args), " "))
}

// until is "until TEXT ARGS": dig until its output has the text.
func (s *story) until(_ bool, args []string) {
	rig.Eventually(s.tb, args[0], func() bool { return strings.Contains(s.runDig(args[1:]), args[0]) })
}

// dnsguard is "[!] dnsguard ARGS", run to its end.
func (s *story) dnsguard(neg bool, args []string) {
	if err := s.ts.Exec(rig.Binary(s.tb, "dnsguard"), args...); (err != nil) != neg {
		s.ts.Fatalf("dnsguard ended with: %v", err)
	}
}

func (s *story) sleep(_ bool, args []string) {
	d, err := time.ParseDuration(args[0])
	s.ts.Check(err)
	time.Sleep(d)
}

// setRecords is "upstream FILE".
func (s *story) setRecords(_ bool, args []string) {
	s.upstream.SetRecords(s.tb, s.ts.ReadFile(args[0]))
}

// asked prints what upstream was asked since the last time, sorted.
func (s *story) asked(bool, []string) {
	queries := s.upstream.Queries()
	var lines []string
	for _, q := range queries[s.seen:] {
		lines = append(lines, q.Question[0].Name+" "+dns.Type(q.Question[0].Qtype).String()+"\n")
	}
	s.seen = len(queries)
	slices.Sort(lines)
	fmt.Fprint(s.ts.Stdout(), strings.Join(lines, ""))
}

// misbehave is "misbehave TYPE|all HOW [FILE]": upstream spoils its replies to that type.
func (s *story) misbehave(_ bool, args []string) {
	var records []dns.RR
	if len(args) > 2 {
		records = rig.Records(s.tb, s.ts.ReadFile(args[2]))
	}
	s.upstream.SetScript(func(query, reply *dns.Msg, overTCP bool) *dns.Msg {
		if args[0] != "all" && args[0] != dns.Type(query.Question[0].Qtype).String() {
			return reply
		}
		switch args[1] {
		case "off":
		case "silent":
			return nil
		case "truncate":
			if !overTCP {
				reply.Truncated, reply.Answer = true, reply.Answer[:min(1, len(reply.Answer))]
			}
		case "answer":
			reply.Answer = append(reply.Answer, records...)
		case "authority":
			reply.Ns = records
		case "additional":
			reply.Extra, reply.AuthenticatedData = records, true
		default:
			reply.Rcode, reply.Answer = dns.StringToRcode[args[1]], nil
		}
		return reply
	})
}
