package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/dirty"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/pause"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
	"github.com/millrace-sync/millrace/engine/internal/replicate/marker"
)

// DDL waits for every earlier change, and every later one waits for it. The target
// makes it once for each transaction, however often it is asked. So a crash before
// the checkpoint that follows only has it asked again.

// ddlStage is in the dirty file for DDL that has been skipped.
const ddlStage = "ddl"

// reshaping is one statement's effect on a pipeline.
type reshaping struct {
	*reader
	id  string
	ddl *connector.DDL
	// stamp is the statement's, and legs has what the marker plugin has said of it for each route.
	stamp *connector.Stamp
	legs  map[*route]leg

	alterations []connector.Alteration
	// created are the routes whose targets are made as a copy would make them, and adopted those whose targets are there.
	created, adopted []*route
	// entries commit with the checkpoint. intents commit before the target is changed.
	entries, intents []connector.Entry
	// running are the routes whose ALTER runs for all the shards of their target.
	running []*route
	// altered are checked once the target has changed.
	altered []*route
	events  []connector.Event
	// refusals are why some of it cannot be done.
	refusals []error
	// unspelt is the lost connection that has kept a statement from being worded.
	unspelt error
	// touches says that it concerns a table of the job, passes that it goes on to one, and replans that one now needs a snapshot.
	touches, passes, replans bool
}

// errOthersTurn says that another pipeline has DDL of a shared target to finish.
var errOthersTurn = errors.New("another pipeline is changing the table")

func (r *reader) takeDDL(ctx context.Context, t *connector.Transaction, first *connector.Part) error {
	ddl := first.DDL
	if err := r.flush(ctx); err != nil {
		return err
	}
	r.begin(t, false)
	start, s := time.Now(), &reshaping{}
	for err := errOthersTurn; err != nil; {
		*s = reshaping{reader: r, id: t.ID.String(), ddl: ddl, stamp: first.Stamp, legs: map[*route]leg{}}
		if err = s.reshape(ctx); errors.Is(err, errOthersTurn) {
			if err := pause.For(ctx, longestPause); err != nil {
				return err
			}
		} else if err != nil {
			return fmt.Errorf("the DDL of transaction %s, %.500q: %w", s.id, ddl.Text, err)
		}
	}
	r.meter.spend(&r.meter.now.Times.DDL, start)
	r.state.Amend(ddl.History)
	clear(r.wanted)
	r.heirs, r.named = nil, nil
	w := r.window
	w.entries, w.current().ddl = append(s.entries, ddl.History...), s.events
	if s.passes {
		w.current().counts.DDL++
	}
	var touched []uint64
	for to, leg := range s.legs {
		if to.role == fromHome && !leg.dropped && slices.ContainsFunc(ddl.Changes, movesRows) {
			touched = append(touched, to.tableKey)
		} else if to.role == fromHome && leg.dropped && slices.ContainsFunc(ddl.Changes, addsColumn) {
			touched = append(touched, widenedKey(to.tableKey))
		}
	}
	entries := w.entries
	part, err := r.tail.Part(ctx)
	if err == nil {
		err = r.takeParts(ctx, part)
	}
	if err != nil {
		return err
	}
	r.window.entries, r.window.touched = entries, touched // its rows may have filled several windows
	if err := r.flush(ctx); err != nil || !s.replans || r.changed != nil {
		return err
	}
	return errReplan
}

// movesRows reports whether DDL takes rows away, or gives them or their columns other names.
func movesRows(c connector.TableChange) bool {
	renames := slices.ContainsFunc(c.Columns, func(c connector.ColumnChange) bool { return c.Old != "" && c.New != "" })
	return c.Removes || renames || c.Kind != connector.AlterTable && c.Kind != connector.CreateTable
}

func addsColumn(c connector.TableChange) bool {
	return c.Kind == connector.AlterTable && slices.ContainsFunc(c.Columns, func(c connector.ColumnChange) bool { return c.Old == "" })
}

func (s *reshaping) reshape(ctx context.Context) error {
	shards := &s.job.shards
	shards.steady.Lock()
	defer shards.steady.Unlock()
	if err := s.checkReady(); err != nil {
		return err
	}
	for i := range s.ddl.Changes {
		if err := s.plan(ctx, &s.ddl.Changes[i]); err != nil {
			return err
		}
	}
	// A far source words the statements itself, and its silence is no refusal to be skipped.
	if err := cmp.Or(s.unspelt, ctx.Err()); err != nil || !s.touches {
		return err
	}
	shards.version++
	if s.options.LoadLog != job.Silent || len(s.alterations) > 0 {
		s.log.Info(fmt.Sprintf("DDL of %s: %.300s", s.id, s.ddl.Text))
	}
	if len(s.refusals) == 0 || s.options.Skip.DDLErrors {
		if err := s.run(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(s.refusals...); err != nil && !s.options.Skip.DDLErrors {
		return fmt.Errorf("%w. Make the change on the target yourself if it is wanted there, and run the job with --skip-ddl-errors, or skip.ddl_errors, until it has passed", err)
	} else if err != nil {
		t := s.window.current()
		t.counts.Dirty++
		t.dirty = append(t.dirty, dirty.Row{Table: s.subject(), Stage: ddlStage, Op: ddlStage, Reason: err.Error(), Names: []string{"statement"}, Values: []any{s.ddl.Text}})
		s.log.Warn(fmt.Sprintf("skipped the DDL %.300q: %v", s.ddl.Text, err))
	}
	for _, to := range s.altered {
		if err := s.checkCascades(ctx, to); err != nil {
			return err
		}
	}
	return nil
}

func (s *reshaping) subject() string {
	if c := s.ddl.Changes[0]; c.Before != nil {
		return c.Before.Name.String()
	}
	return s.ddl.Changes[0].After.Name.String()
}

// checkReady finds, before any record is changed, whether the statement must wait for something.
func (s *reshaping) checkReady() error {
	for _, c := range s.ddl.Changes {
		if c.Before == nil {
			continue
		}
		for _, pick := range s.picks(c.Before.Name) {
			record := s.state.Tables[pick.Pair]
			if record.Pair = pick.Pair; record.Stage == checkpoint.Copying {
				return spoil(&route{pick: pick}, "DDL has changed it")
			} else if s.job.shards.turn(s.pipeline, record, "") == awaitIt {
				return errOthersTurn
			}
		}
	}
	return nil
}

// run changes the target.
func (s *reshaping) run(ctx context.Context) (err error) {
	if s.printer != nil {
		return nil
	}
	if len(s.intents) > 0 || len(s.created)+len(s.adopted) > 0 {
		if err := s.ledger.Commit(ctx, append(s.intents, fenceProbe())...); err != nil {
			return err
		}
	}
	if len(s.alterations) > 0 {
		err = s.applier.Alter(ctx, s.id, s.alterations)
	}
	if refusal, ok := errors.AsType[*connector.Refusal](err); ok {
		s.refusals = append(s.refusals, refusal)
	} else if err != nil {
		return err
	}
	if err != nil && !s.options.Skip.DDLErrors {
		return nil
	}
	for _, to := range s.running {
		to.record.Passed = slices.Clone(to.record.Passed)
		to.record.Passed[len(to.record.Passed)-1].Done = true
		s.entries = append(s.entries, s.advance(to, to.record.Stage))
	}
	if err := cmp.Or(s.create(ctx, s.created), s.adopt(ctx, s.adopted)); transient(err) || ctx.Err() != nil {
		return err
	} else if err != nil {
		s.refusals = append(s.refusals, err)
	}
	return nil
}

// routes returns those of a table that a change starts from or leads to.
func (s *reshaping) routes(ctx context.Context, t *connector.LogTable) ([]*route, error) {
	if t == nil {
		return nil, nil
	}
	if delete(s.known, t.Name); s.changed != nil {
		s.changed[t.Name] = true
	}
	routed, err := s.route(ctx, t)
	if err != nil {
		return nil, err
	}
	questions := make([]marker.Question, len(routed.routes))
	for i, r := range routed.routes {
		questions[i] = marker.AskOfDDL(r.hop, r.loop, s.stamp, s.origin)
	}
	h, err := s.decide(ctx, routed, s.stamp, questions)
	for i := 0; err == nil && i < len(routed.routes); i++ {
		s.legs[routed.routes[i]] = h.legs[i]
	}
	return routed.routes, err
}

func (s *reshaping) plan(ctx context.Context, c *connector.TableChange) error {
	before, err := s.routes(ctx, c.Before)
	if err != nil {
		return err
	}
	after, err := s.routes(ctx, c.After)
	if err != nil {
		return err
	}
	// A table with no record has yet to be looked at, and its snapshot will find it as it is then.
	before = slices.DeleteFunc(before, func(r *route) bool { return r.record.Stage == "" })
	if len(before) == 0 && (c.Kind != connector.CreateTable || len(after) == 0) {
		s.replans = s.replans || len(after) > 0
		return nil
	}
	all := slices.Concat(before, after)
	s.touches, s.passes = true, s.passes || slices.ContainsFunc(all, func(r *route) bool { return !s.legs[r].dropped })
	if s.printer != nil && len(s.events) == 0 && !s.legs[all[0]].dropped {
		s.events = append(s.events, connector.Event{Table: all[0].printedName(), DDL: s.ddl.Text})
	}
	switch c.Kind {
	case connector.CreateTable:
		return s.planCreate(ctx, c, after)
	case connector.RenameTable:
		return s.planRename(ctx, c, before, after)
	case connector.AlterTable:
		return s.planAlter(ctx, c, before, after)
	default:
		return s.planRemoval(ctx, c, before)
	}
}

// reaches reports whether DDL is to be made on a route's target.
func (s *reshaping) reaches(ctx context.Context, r *route) (bool, error) {
	if s.printer != nil || s.options.NoDDL || s.legs[r].dropped {
		return false, nil
	} else if r.record.Stage != checkpoint.Ready {
		return true, nil
	}
	// What the statement does before this has yet to run.
	for _, a := range slices.Backward(s.alterations) {
		if a.Kind == connector.RenameTable && (a.To == r.pick.To || a.Table == r.pick.To) {
			return a.To == r.pick.To, nil
		}
	}
	return s.exists(ctx, r.pick.To)
}

// shared reports whether other tables feed a route's target, or later ones may.
func (s *reshaping) shared(r *route) bool {
	others, _ := s.job.shards.others(s.pipeline, r.pick.Pair)
	return len(others) > 0 || r.pick.Merges()
}

func (s *reshaping) sameKind() bool { return s.spec.Reader.Kind == s.spec.Writer.Kind }

func (s *reshaping) refuse(format string, args ...any) {
	s.refusals = append(s.refusals, fmt.Errorf(format, args...))
}

func (s *reshaping) refuseKind(what string) {
	s.refuse("only adding, dropping and renaming columns is translated for a %s target, and not %s", s.spec.Writer.Kind, what)
}
