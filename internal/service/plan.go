package service

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/lists"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// Plan is blocks that have passed every check, with their lists read. It has opened nothing.
type Plan struct {
	Blocks   []Block
	Policies []*policy.Policy // by the same index

	lists *lists.Lists
	proxy map[proxyAddr]int
	fence *fence.Rules // nil for none
}

// Prepare checks blocks and reads their lists, while the service goes on as it is.
func (s *Service) Prepare(all ...Block) (*Plan, error) {
	var current *lists.Lists
	if st := s.state.Load(); st != nil {
		current = st.lists
	}
	return s.prepare(all, current)
}

// prepare reads only the lists that differ from those in known.
func (s *Service) prepare(all blocks, known *lists.Lists) (p *Plan, err error) {
	p = &Plan{Blocks: all, lists: lists.New()}
	if known != nil && all.sandboxed() {
		p.lists = known
	}
	for _, b := range all {
		if err := s.readLists(&b.Config.Policy, p.lists, known); err != nil {
			return nil, err
		}
		if err := checkAudit(b.Config, all); err != nil {
			return nil, err
		}
		p.Policies = append(p.Policies, policy.Compile(&b.Config.Policy, p.lists.Current()).Widen(b.Widening))
	}
	if p.proxy, err = planProxy(all); err != nil {
		return nil, err
	}
	if p.fence, err = planFence(p); err != nil {
		return nil, err
	}
	return p, nil
}

func checkAudit(c *config.Config, all blocks) error {
	if _, err := os.Stat(filepath.Dir(c.Audit.Path)); err != nil && c.Audit.Path != "" {
		return config.ErrorAt(c.Lines["audit"], "audit: %w: make that directory first", err)
	}
	for _, b := range all {
		if other := b.Config; other.Audit.Path == c.Audit.Path && !bytes.Equal(other.Audit.Key, c.Audit.Key) {
			return config.ErrorAt(other.At, "the guard at %s writes to the same audit output under another audit_key: give both one key, or each its own file", c.At)
		}
	}
	return nil
}

// Engine returns an engine that decides a name as the plan's guard for it would. It records and grants nothing.
func (p *Plan) Engine(name string) (*engine.Engine, error) {
	i := blocks(p.Blocks).indexFor(name + ".")
	if i < 0 {
		return nil, fmt.Errorf("no block with a guard serves %s", name)
	}
	return engine.New(p.settings(i), cache.NewStore(cacheOptions(&p.Blocks[i], func(time.Duration) {}))), nil
}

func (p *Plan) settings(i int) *engine.Settings {
	return &engine.Settings{Config: p.Blocks[i].Config, Policy: p.Policies[i], Identifier: p.Blocks[i].Identifier}
}

func cacheOptions(b *Block, observe func(time.Duration)) cache.Options {
	c := b.Config
	return cache.Options{
		MinTTL: c.MinTTL, MaxTTL: c.MaxTTL, Timeout: c.Timeout, MaxHosts: c.MaxHosts,
		Exchange: b.Upstream, Source: b.UpstreamID, Observe: observe,
	}
}
