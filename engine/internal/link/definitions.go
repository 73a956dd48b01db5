package link

import (
	"context"
	"sync"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
)

const (
	askDefinitions = call[span, map[int]*connector.Definition]("link.definitions")
	// mostDefinitions are fetched at once.
	mostDefinitions = 64
)

// span asks for the definition of a table, and of those of the next few that can be had.
type span struct{ Table, More int }

// definitions fetches ahead of a caller that goes through the tables in order, so that thousands do not cost a round trip each.
type definitions struct {
	remote *remote
	mu     sync.Mutex
	// ahead are each given once, and only while they are fresh. They came with last.
	ahead map[int]*connector.Definition
	until time.Time
	last  span
}

func (d *definitions) get(ctx context.Context, table int) (_ *connector.Definition, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ahead[table] == nil || time.Now().After(d.until) {
		next := span{Table: table}
		if table > d.last.Table && table <= d.last.Table+d.last.More+1 {
			next.More = min(2*d.last.More+1, mostDefinitions-1)
		}
		if d.ahead, err = askDefinitions.ask(ctx, d.remote, next); err != nil {
			return nil, err
		} else if d.ahead[table] == nil {
			return nil, broken(ctx, d.remote.site, errMalformed)
		}
		d.last, d.until = next, time.Now().Add(recently)
	}
	defer delete(d.ahead, table)
	return d.ahead[table], nil
}

func defineSpan(v *visit, s *farSource, q span) (map[int]*connector.Definition, error) {
	all := map[int]*connector.Definition{}
	for i := q.Table; i <= q.Table+min(q.More, mostDefinitions); i++ {
		t, _ := s.table(i, false)
		if t.Definition == nil {
			continue
		}
		// A later table's error is for when that is asked for.
		if definition, err := t.Definition(v.ctx); err == nil {
			all[i] = definition
		} else if i == q.Table {
			return nil, err
		} else {
			break
		}
	}
	return all, nil
}
