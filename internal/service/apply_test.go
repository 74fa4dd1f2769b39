package service

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

type warningLog struct {
	*testing.T
	warnings []string
}

func (l *warningLog) Infof(string, ...any) {}

func (l *warningLog) Warningf(format string, args ...any) {
	l.warnings = append(l.warnings, fmt.Sprintf(format, args...))
}

func TestAPortThatTheGatewayLacksIsLogged(t *testing.T) {
	conf, err := config.Parse([]*config.Line{
		{Word: "gateway", Args: []string{"10.96.0.53"}},
		{Word: "allow", Args: []string{"git.test:22"}, At: verdict.Origin{File: "Corefile", Line: 3}},
	}, verdict.Origin{}, "")
	if err != nil {
		t.Fatal(err)
	}
	log := &warningLog{T: t}
	s := New(log)
	defer s.Close()
	s.warn(&Plan{Blocks: []Block{{Config: conf}}, Policies: []*policy.Policy{policy.Compile(&conf.Policy, nil)}}, new(state))
	if !slices.ContainsFunc(log.warnings, func(w string) bool { return strings.HasPrefix(w, "Corefile:3: allow git.test:22 has port 22") }) {
		t.Errorf("got %q", log.warnings)
	}
}
