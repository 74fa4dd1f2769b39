package fence

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Validating changes nothing, so this test needs no namespace.
func TestValidate(t *testing.T) {
	block := func(keys, lines string) string {
		return keys + " {\nbind 127.0.0.1\nguard {\n" + lines + "\n}\nforward . 127.0.0.1:1\n}\n"
	}
	profiles := func(a, b string) string {
		return block(".:1053", "fence\nprofile a {\nfrom 10.0.0.0/8\n"+a+"\n}\nprofile b {\n"+b+"\n}")
	}
	const differ = "Corefile:9: profiles a and b have different rules"
	var manyPorts string
	for port := range 33 {
		manyPorts += fmt.Sprint(" 169.254.77.7:", 80+port)
	}
	dir := t.TempDir()
	one, two := rig.WriteFile(t, dir, "one", "a.test\n"), rig.WriteFile(t, dir, "two", "a.test\n")
	for _, c := range []struct{ corefile, refusal string }{
		{block(".:1053", "fence"), ""},
		{block(".:1053 .:1054", "fence"), ""},
		{block(".:1053", "fence\nallow_literal 10.0.0.0/8") + block("corp.test:1053", "fence\nports 22"), ""},
		{profiles("allow a.test b.test", "allow b.test\nallow A.test"), ""},
		{profiles("allow_file "+one, "allow_file "+one), ""},

		{block(".:1053", "fence\nallow_metadata"+manyPorts), "32 addresses and ports at most"},
		{block(".:1053", "allow_metadata 169.254.77.7:80"), "this guard has none"},
		{block(".:1053", "fence\nallow_metadata 10.0.0.1:80"), "is no metadata address"},
		{block(".:1053", "fence off"), "Corefile:4: write this line as: fence"},
		{block(".:1053", "fence\nfence"), "Corefile:5: fence is already set"},
		{block(".:1053", "profile a {\nfence\n}"), "Corefile:5: "},
		{profiles("allow a.test", "allow b.test"), differ},
		{profiles("allow a.test", "allow a.test:22"), differ},
		{profiles("allow_private a.test 10.0.0.0/8", "allow_private a.test 10.1.0.0/16"), differ},
		{profiles("allow_file "+one, "allow_file "+two), differ},
		{profiles("deny a.test", ""), differ},
		{profiles("deny_cidr 93.0.0.0/8", ""), differ},
		{profiles("allow_literal 10.0.0.0/8", ""), differ},
		{profiles("unlisted log", ""), differ},
		{profiles("ports 22", ""), differ},
		{profiles("action strip", ""), differ},
		{block(".:1053", "fence") + block("corp.test:1053", ""), "Corefile:10: the fence at "},
		{block(".:1053", "fence") + block(".:1054", "fence"), "also serves the zone ."},
		{block(".:1053", "fence") + block("corp.test:1053", "fence\nallow_literal 10.0.0.0/8"), "Corefile:12: behind a fence, bare addresses"},
		{block("tls://.:1853", "fence"), "answers plain DNS on no fixed port"},
	} {
		r := rig.Run(t, "", rig.Binary(t, "dnsguard"), "validate", "-conf", rig.WriteFile(t, dir, "Corefile", c.corefile))
		if (r.Code == 0) != (c.refusal == "") || !strings.Contains(r.Stderr, c.refusal) {
			t.Errorf("%s\ngot %+v, want the refusal %q", c.corefile, r, c.refusal)
		}
	}
}
