package fence

import (
	"errors"
	"io"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

var table = &nftables.Table{Name: TableName, Family: nftables.TableFamilyINet}

// nftKernel is the kernel of the namespace that the process is in.
type nftKernel struct {
	*watcher
	conn    redialConn
	blocked *blockedLog
	sign    io.Closer // nil for none
}

func openKernel(observer Observer) (kernel, error) {
	if err := raiseNetAdmin(); err != nil {
		return nil, err
	}
	w, err := watch()
	if err != nil {
		return nil, explain(err)
	}
	k := &nftKernel{watcher: w, conn: redialConn{dialed: w.ignore}}
	if _, err = k.exists(); err != nil {
		err = explain(err)
	} else {
		k.blocked, err = listenForBlocked(observer)
	}
	if err != nil {
		k.conn.close()
		w.close()
		return nil, err
	}
	return k, nil
}

func (k *nftKernel) exists() (found bool, err error) {
	err = k.conn.use(func(c *conn) error {
		tables, err := c.ListTablesOfFamily(table.Family)
		found = slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == table.Name })
		return err
	})
	return found, err
}

func (k *nftKernel) replace(l layout, elements []element) error {
	// The grants that fit go in with the table, so they never lapse. The rest follow at once.
	err := k.conn.use(func(c *conn) error {
		c.AddTable(table) // so that there is one to delete
		c.DelTable(table)
		c.AddTable(table)
		c.AddObj(unseenCounter())
		n := min(len(elements), max(0, c.room-l.bytes())/maxElementBytes)
		for _, f := range families {
			if err := c.addSet(f.grantSet(), f.grantElements(elements[:n])); err != nil {
				return err
			}
		}
		elements = elements[n:]
		rules := newRuleset(l)
		for _, chain := range rules {
			c.AddChain(chain.Chain)
		}
		if err := queueRules(c, l, rules); err != nil {
			return err
		}
		return c.Flush()
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		return explain(err)
	} else if err != nil {
		return err
	}
	return k.write(elements)
}

func (k *nftKernel) setRules(l layout) error {
	return k.conn.use(func(c *conn) error {
		c.FlushTable(table)
		for _, f := range families {
			c.DelSet(f.literalSet())
			c.DelSet(f.proxiedSet())
		}
		if err := queueRules(c, l, newRuleset(l)); err != nil {
			return err
		}
		return c.Flush()
	})
}

func queueRules(c *conn, l layout, rules []chain) error {
	for _, f := range families {
		err := errors.Join(c.addSet(f.literalSet(), f.spanElements(l.Literals)), c.addSet(f.proxiedSet(), f.spanElements(l.Proxied)))
		if err != nil {
			return err
		}
	}
	for _, chain := range rules {
		for _, rule := range chain.rules {
			c.AddRule(&nftables.Rule{Table: table, Chain: chain.Chain, Exprs: rule})
		}
	}
	return nil
}

func (k *nftKernel) write(elements []element) error {
	// Drops go last, so that a port which moves to another block is never closed between two transactions.
	slices.SortFunc(elements, func(a, b element) int { return int(a.step) - int(b.step) })
	for len(elements) > 0 {
		err := k.conn.use(func(c *conn) error {
			some := elements[:min(len(elements), max(1, c.room/maxElementBytes))]
			elements = elements[len(some):]
			return c.commit(some)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *nftKernel) remove() (found bool, err error) {
	if found, err = k.exists(); !found {
		return false, err
	}
	return true, k.conn.use(func(c *conn) error {
		c.DelTable(table)
		return c.Flush()
	})
}

func (k *nftKernel) close() {
	if k.sign != nil {
		_ = k.sign.Close()
	}
	k.blocked.close()
	k.watcher.close()
	k.conn.close()
}
