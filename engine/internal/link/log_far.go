package link

import (
	"context"
	"reflect"
	"sync"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// farLog is the real log.
type farLog struct {
	connector.Log
	mu sync.Mutex
	// sought has the tables of lookups, since the log knows by its pointer one that it has prepared for.
	sought map[job.Name]*connector.LogTable
}

func serveLogs(srv *server) {
	handle(srv, askCheck, func(v *visit, l *farLog, _ none) (*connector.Site, error) {
		if err := l.Check(v.ctx); err != nil {
			return nil, err
		}
		return l.site(v.ctx), nil
	})
	handle(srv, askIdentify, func(v *visit, l *farLog, _ none) (connector.Site, error) { return l.Identify(v.ctx) })
	handle(srv, askInstall, func(v *visit, l *farLog, _ none) (none, error) { return none{}, l.Install(v.ctx) })
	handle(srv, askLocate, func(v *visit, l *farLog, start job.Start) (connector.Position, error) { return l.Locate(v.ctx, start) })
	handle(srv, askDefine, func(v *visit, l *farLog, q survey) (a surveyed, err error) {
		if a.Entries, err = l.Define(v.ctx, q.At, q.History, q.Wanted.callback(&a.Guessed, no)); err == nil {
			a.Site = l.site(v.ctx)
		}
		return a, err
	})
	handle(srv, askFind, func(v *visit, l *farLog, q search) (found, error) { return l.find(v.ctx, q) })
	handle(srv, askRequest, func(v *visit, l *farLog, q request) (int, error) {
		if requester, ok := l.Log.(connector.Requester); ok {
			return requester.Request(v.ctx, q.Table, q.Keys)
		}
		return 0, errMalformed
	})
	handle(srv, askTail, startTail)
}

// site answers ahead of the question. It returns nil in place of an error, which is for Identify to give.
func (l *farLog) site(ctx context.Context) *connector.Site {
	if site, err := l.Identify(ctx); err == nil {
		return &site
	}
	return nil
}

func (l *farLog) find(ctx context.Context, q search) (a found, err error) {
	var keys, out hostabi.Batch
	keys.Reset(q.Schema)
	in := decoder{rest: q.Keys}
	if in.rows(&keys); in.err != nil {
		return a, in.err
	}
	if q.Table.Schema != nil { // or else the log says why not
		out.Reset(q.Table.Schema)
	}
	if a.Places, err = l.Find(ctx, l.same(q.Table), &keys, &out); err != nil {
		return found{}, err
	}
	var e encoder
	e.rows(&out, 0)
	a.Rows = e.bytes
	return a, nil
}

func (l *farLog) same(t *connector.LogTable) *connector.LogTable {
	const most = 4096
	l.mu.Lock()
	defer l.mu.Unlock()
	if !reflect.DeepEqual(l.sought[t.Name], t) {
		if l.sought == nil || len(l.sought) == most {
			l.sought = map[job.Name]*connector.LogTable{}
		}
		l.sought[t.Name] = t
	}
	return l.sought[t.Name]
}
