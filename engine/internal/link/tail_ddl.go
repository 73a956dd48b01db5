package link

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
)

// What is in this file is for while the far end of a tail waits.

func (t *tail) takeDDL(ctx context.Context) {
	ddl := new(connector.DDL)
	t.ddl, t.part.Stamp = ddl, t.takeStamp()
	t.in.get(ddl)
	for i := range ddl.Changes {
		c := &ddl.Changes[i]
		c.Before, c.After = t.takeTable(), t.takeTable()
		c.SQL = func(naming connector.Naming) ([]string, error) {
			if t.ddl != ddl {
				return nil, errors.New("the tail has gone on from that DDL")
			}
			return t.spell(ctx, i, naming)
		}
	}
}

func (t *tail) spell(ctx context.Context, change int, naming connector.Naming) ([]string, error) {
	q := spelling{Change: change, names: names{Tables: quiz[job.Name, targetName]{}}}
	if naming.Column != nil {
		q.Columns = quiz[string, string]{}
	}
	table := func(source job.Name) (target targetName) {
		target.Name, target.There = naming.Table(source)
		return target
	}
	for t.stopped == nil {
		t.order(tailOrder{Spell: &q})
		var a spelt
		message, err := t.await(ctx, time.Time{})
		if err == nil {
			err = decode(message, &a)
		}
		if t.stop(ctx, err) != nil {
			break
		}
		if right := q.Tables.mark(a.Guessed.Tables, table); (q.Columns == nil || q.Columns.mark(a.Guessed.Columns, naming.Column)) && right {
			return a.Statements, a.Error.Err()
		}
	}
	return nil, t.stopped
}

// reconsider has the far end go on after DDL, with the answers that this has changed.
func (t *tail) reconsider() {
	news := picks{quiz[string, bool]{}, quiz[job.Name, bool]{}}
	for _, c := range t.ddl.Changes {
		if gone(c) {
			delete(t.Wants, c.Before.Name)
			delete(news.Wants, c.Before.Name)
		}
		if c.After != nil {
			t.Wants[c.After.Name] = t.options.Wants(c.After.Name)
			news.Wants[c.After.Name] = t.Wants[c.After.Name]
		}
	}
	t.Tracks.revise(news.Tracks, t.options.Tracks)
	t.Wants.revise(news.Wants, t.options.Wants)
	t.ddl = nil
	t.order(tailOrder{Resume: &news})
}

// resolve answers a doubt.
func (t *tail) resolve(name job.Name) {
	var news picks
	if name.Table == "" {
		t.Tracks[name.Database] = t.options.Tracks(name.Database)
		news.Tracks = quiz[string, bool]{name.Database: t.Tracks[name.Database]}
	} else {
		t.Wants[name] = t.options.Wants(name)
		news.Wants = quiz[job.Name, bool]{name: t.Wants[name]}
	}
	t.order(tailOrder{Resume: &news})
}
