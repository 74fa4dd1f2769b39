package test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

var explainRow = regexp.MustCompile(`(?m)^(verdict|reason|to allow) +(.*)$`)

// TestExplainVerdictAndAnswerAgree draws policies and records from a fixed seed.
// It also tries each line that explain says would allow a name.
func TestExplainVerdictAndAnswerAgree(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	hosts := []string{"a.test", "b.test", "x.a.test", "y.x.a.test", "x.b.test"}
	reasons := map[verdict.Reason]bool{}
	for range 12 {
		var records, rules string
		for i, host := range hosts {
			if random.IntN(4) == 0 {
				records += fmt.Sprintf("%s. 60 CNAME cdn%d.example.\n", host, i)
				host = fmt.Sprintf("cdn%d.example", i)
			}
			for range random.IntN(4) {
				records += host + ". 60 " + pick(random, "A 93.184.216.34", "A 93.184.216.35", "AAAA 2606:2800::1", "A 8.8.8.8", "A 10.0.0.5", "AAAA fd00::1", "A 127.0.0.1") + "\n"
			}
			rules += pick(random, "allow "+hosts[i], "allow *."+hosts[i], "allow **."+hosts[i], "deny "+host, "allow_private "+hosts[i]+" 10.0.0.0/8", "deny_cidr 8.8.8.8") + "\n"
		}
		rules += "unlisted " + pick(random, "allow", "deny", "log") + "\naction " + pick(random, "refuse", "strip") + "\n"
		g := rig.StartGuard(t, rig.NewUpstream(t, records), "guard {\n"+rules+"}")
		explain := func(corefile, host string) (rows map[string]string, code int) {
			result, rows := rig.Run(t, "", rig.Binary(t, "dnsguard"), "explain", "-conf", corefile, host), map[string]string{}
			for _, row := range explainRow.FindAllStringSubmatch(result.Stdout, -1) {
				rows[row[1]] = row[2]
			}
			return rows, result.Code
		}
		for _, host := range hosts {
			query := rig.Query(host, dns.TypeTXT)
			query.Question[0].Qclass = dns.ClassCHAOS
			answer, err := verdict.ParseAnswer(rig.Exchange(t, "udp", g.Addr, query).Answer[0].(*dns.TXT).Txt)
			if err != nil {
				t.Fatal(err)
			}
			reasons[answer.Reason] = true
			var told []string
			for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
				reply := g.Ask(t, host, qtype)
				for _, rr := range reply.Answer {
					if rr.Header().Rrtype == qtype {
						told = append(told, dns.Field(rr, 1))
					}
				}
				if answer.Allowed != (reply.Rcode == dns.RcodeSuccess) || !answer.Allowed && answer.Reason != verdict.NoSuchHost && reasonOf(reply) != string(answer.Reason) {
					t.Fatalf("%s%s\nverdict %+v, but\n%s", records, rules, answer, reply)
				}
			}
			rows, code := explain(filepath.Join(g.Dir, "Corefile"), host)
			if fmt.Sprint(told) != fmt.Sprint(answer.Addrs) || answer.Allowed != (code == 0) || answer.Allowed == (rows["verdict"] == "deny") ||
				!answer.Allowed && rows["reason"] != string(answer.Reason) {
				t.Fatalf("%s%s\n%s: verdict %+v, told %v, explained %v", records, rules, host, answer, told, rows)
			}
			if line := rows["to allow"]; line != "" {
				after, _ := explain(rig.WriteFile(t, g.Dir, "advised", g.Block("guard {\n"+rules+line+"\n}")), host)
				if after["verdict"] == "" || after["reason"] == rows["reason"] || strings.HasPrefix(line, "allow_private") && after["verdict"] != "allow" {
					t.Fatalf("%s%s\n%s: %q led from %v to %v", records, rules, host, line, rows, after)
				}
			}
		}
		g.Kill()
	}
	if want := []verdict.Reason{"", verdict.DomainDenied, verdict.DomainNotAllowed, verdict.PrivateIPRange, verdict.NoSuchHost}; slices.ContainsFunc(want, func(r verdict.Reason) bool { return !reasons[r] }) {
		t.Errorf("the cases met only %v", reasons)
	}
}
