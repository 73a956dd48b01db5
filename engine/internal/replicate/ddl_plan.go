package replicate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace-sync/millrace/engine/internal/bulk/journal"
	"github.com/millrace-sync/millrace/engine/internal/connector"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/mapping"
	"github.com/millrace-sync/millrace/engine/internal/replicate/checkpoint"
)

// This file says what each kind of DDL means for a route's target and its record.

func (s *reshaping) planCreate(ctx context.Context, c *connector.TableChange, after []*route) error {
	if s.awaitsOther(c) && !s.legs[after[0]].dropped {
		return nil // with no record, it gets a snapshot
	}
	for _, r := range after {
		if s.awaitsFilling(r) {
			continue
		}
		others, _ := s.job.shards.others(s.pipeline, r.pick.Pair)
		s.entries, s.altered = append(s.entries, s.advance(r, checkpoint.Followed)), append(s.altered, r)
		if s.printer != nil || s.options.NoDDL || len(others) > 0 || s.legs[r].dropped {
			continue
		}
		there, err := s.exists(ctx, r.pick.To)
		switch {
		case err != nil:
			return err
		case there && len(s.alterations) == 0: // someone has made it, or this very DDL has before a crash
			s.adopted = append(s.adopted, r)
		case !s.sameKind():
			s.refuseKind("CREATE TABLE")
		case r.Route != nil && !r.Plain():
			s.created = append(s.created, r)
		default:
			s.add(c, connector.Alteration{Kind: c.Kind, Table: r.pick.To}, nil, r)
		}
	}
	return nil
}

// awaitsOther reports whether a new table refers to, or is made like, one whose snapshot is unfinished.
func (s *reshaping) awaitsOther(c *connector.TableChange) bool {
	if s.changed == nil {
		return false
	}
	var named []job.Name
	if c.After.Definition != nil {
		for _, k := range c.After.Definition.ForeignKeys {
			named = append(named, k.Table)
		}
	}
	// Only the names matter here: a statement that cannot be written is refused when it is planned.
	_, _ = s.spell(c, connector.Naming{
		Column: func(name string) string { return name },
		Table:  func(name job.Name) (job.Name, bool) { named = append(named, name); return name, true },
	})
	return slices.ContainsFunc(named, func(name job.Name) bool {
		return name != c.After.Name && slices.ContainsFunc(s.picks(name), func(p mapping.Pick) bool { return s.state.Tables[p.Pair].Stage != checkpoint.Followed })
	})
}

// planRemoval is for TRUNCATE and DROP.
func (s *reshaping) planRemoval(ctx context.Context, c *connector.TableChange, before []*route) error {
	for _, r := range before {
		reaches, err := s.reaches(ctx, r)
		switch {
		case err != nil:
			return err
		case !reaches && s.printer == nil && !s.legs[r].dropped && r.record.Stage == checkpoint.Followed:
			s.log.Warn(fmt.Sprintf("the source has removed every row of %s, and %s keeps them, since ddl is off", r.pick.From, r.pick.To))
		case !reaches:
		case s.shared(r) && c.Kind == connector.DropTable:
			s.log.Warn(fmt.Sprintf("the source has dropped %s; its rows stay in %s, which other tables feed too", r.pick.From, r.pick.To))
		case s.shared(r):
			s.refuse("%s also has the rows of other tables, and those of %s cannot be told from them", r.pick.To, r.pick.From)
		case !s.sameKind():
			s.refuseKind(strings.ToUpper(string(c.Kind)) + " TABLE")
		default:
			s.add(c, connector.Alteration{Kind: c.Kind, Table: r.pick.To}, r, nil)
		}
		if c.Kind == connector.DropTable {
			s.entries = append(s.entries, s.retire(r.pick.Pair))
		}
	}
	return nil
}

func (s *reshaping) planRename(ctx context.Context, c *connector.TableChange, before, after []*route) error {
	// Entries that fan out keep their order, so a table that stays with them has a route for each.
	if len(after) > 0 && after[0].pick.Rule != before[0].pick.Rule && (len(after) != len(before) || !sameSettings(before, after)) {
		return fmt.Errorf("%s is renamed to %s, which another entry of the job picks, with other plugins or columns: give both names the same settings", c.Before.Name, c.After.Name)
	}
	for i, old := range before {
		// A table that leaves the job takes its new name with it, which frees the old one.
		to := job.Name{Database: old.pick.To.Database, Table: c.After.Name.Table}
		if to == old.pick.To {
			to.Table = c.After.Name.Database + "_" + to.Table
		}
		var heir *route
		if i < len(after) {
			heir, to = after[i], after[i].pick.To
		}
		reaches, err := s.reaches(ctx, old)
		switch {
		case err != nil:
			return err
		case !reaches || to == old.pick.To:
		case s.shared(old) && heir == nil:
			s.log.Warn(fmt.Sprintf("%s has left the job as %s; its rows stay in %s, which other tables feed too", old.pick.From, c.After.Name, old.pick.To))
		case s.shared(old) || heir != nil && s.shared(heir):
			s.refuse("the rows of %s cannot be moved from %s to %s, since other tables feed one of them too", old.pick.From, old.pick.To, to)
		case !s.sameKind():
			s.refuseKind("RENAME TABLE")
		default:
			s.add(c, connector.Alteration{Kind: c.Kind, Table: old.pick.To, To: to}, old, heir)
		}
		if s.entries = append(s.entries, s.retire(old.pick.Pair)); heir != nil {
			heir.record.Stage, heir.record.Passed = old.record.Stage, old.record.Passed
			s.entries = append(s.entries, s.advance(heir, old.record.Stage))
		}
	}
	return nil
}

func sameSettings(before, after []*route) bool {
	return slices.EqualFunc(before, after, func(a, b *route) bool { return len(a.settings.Changes(b.settings)) == 0 })
}

func (s *reshaping) planAlter(ctx context.Context, c *connector.TableChange, before, after []*route) error {
	for _, old := range before {
		r := after[slices.IndexFunc(after, func(r *route) bool { return r.pick.Pair == old.pick.Pair })]
		for _, column := range c.Columns {
			if column.Old != "" && column.New != "" {
				if err := s.mapping.CheckRename(old.pick, column.Old, column.New); err != nil {
					return err
				}
			}
		}
		reaches, err := s.reaches(ctx, old)
		if err != nil {
			return err
		}
		if reaches {
			s.alter(c, old, r)
		} else if s.legs[old].dropped && s.shared(r) { // it has come from the target, and so is among what that has had
			r.record.Passed = s.job.shards.joining(s.pipeline, r.pick.Pair)
		}
		if s.entries = append(s.entries, s.advance(r, r.record.Stage)); r.Route != nil && r.record.Stage == checkpoint.Followed {
			s.altered = append(s.altered, r)
		}
	}
	return nil
}

func (s *reshaping) alter(c *connector.TableChange, old, r *route) {
	a := connector.Alteration{Kind: c.Kind, Table: r.pick.To}
	for _, column := range c.Columns {
		mapped := connector.ColumnChange{Old: targetColumn(column.Old, old, r), New: targetColumn(column.New, r, old), Fill: column.Fill}
		if column.Added != nil {
			mapped.Added = new(*column.Added)
			mapped.Added.Name = mapped.New
		}
		if mapped.Old != mapped.New {
			a.Columns = append(a.Columns, mapped)
		}
	}
	switch {
	case c.Brings:
		s.refuse("it gives %s rows that are not in the log", r.pick.From)
	case c.Removes && s.shared(r):
		s.refuse("%s also has the rows of other tables, and those that it takes from %s cannot be told from them", r.pick.To, r.pick.From)
	case s.changesWhatPluginsDo(c, old, r):
		s.refuse("it changes a column of %s whose values plugins change, so the target's own DDL would not give the same rows", r.pick.From)
	case !s.sameKind() && c.Other != "":
		s.refuseKind(c.Other)
	case !s.sameKind() && len(a.Columns) == 0:
	default:
		first := len(s.alterations)
		if s.add(c, a, old, r); len(s.alterations) > first && s.shared(r) && !s.firstToPass(r, s.alterations[first]) {
			s.alterations = s.alterations[:first]
		}
	}
}

// changesWhatPluginsDo reports whether an ALTER adds or retypes a column whose target has another type or other values.
func (s *reshaping) changesWhatPluginsDo(c *connector.TableChange, old, r *route) bool {
	if old.Route == nil || r.Route == nil {
		return false
	}
	for i, l := range r.Lineage {
		if l.Intact || l.From < 0 {
			continue
		}
		field := r.source.Schema.Fields[l.From]
		added := slices.IndexFunc(c.Columns, func(column connector.ColumnChange) bool { return column.Old == "" && column.New == field.Name })
		was, retypes := old.source.Schema.Index(field.Name), field.Type != r.Output.Fields[i].Type
		if added >= 0 && (retypes || c.Columns[added].Fill != nil && *c.Columns[added].Fill != "") || was >= 0 && retypes && old.source.Schema.Fields[was] != field {
			return true
		}
	}
	return false
}

// targetColumn returns the target's name for a source column, by the first of the routes whose table has it, or "".
func targetColumn(name string, routes ...*route) string {
	for _, r := range routes {
		if r == nil || r.Route == nil || r.source.Schema.Index(name) < 0 {
			continue
		}
		if at := r.Target(r.source.Schema.Index(name)); at >= 0 {
			return r.Output.Fields[at].Name
		}
		return ""
	}
	return name
}

// add plans an alteration, in the source's own words where the target is of its kind.
func (s *reshaping) add(c *connector.TableChange, a connector.Alteration, old, r *route) {
	if s.sameKind() {
		var err error
		a.Session, a.Stamp = c.Session, s.legs[cmp.Or(old, r)].stamp
		a.Statements, err = s.spell(c, connector.Naming{
			Column: func(name string) string { return targetColumn(name, r, old) },
			Table: func(name job.Name) (job.Name, bool) {
				switch picks := s.picks(name); {
				case c.Before != nil && name == c.Before.Name:
					return a.Table, true
				case c.After != nil && name == c.After.Name:
					return cmp.Or(a.To, a.Table), true
				case len(picks) > 0:
					return picks[0].To, true
				default:
					return job.Name{}, false
				}
			},
		})
		if err != nil {
			s.refusals = append(s.refusals, err)
		}
		if len(a.Statements) == 0 {
			return
		}
	}
	s.alterations = append(s.alterations, a)
}

func (s *reshaping) spell(c *connector.TableChange, naming connector.Naming) ([]string, error) {
	statements, err := c.SQL(naming)
	if transient(err) {
		s.unspelt = err
	}
	return statements, err
}

// firstToPass records that a shard has met an ALTER, and reports whether no other has run it yet.
func (s *reshaping) firstToPass(r *route, a connector.Alteration) bool {
	passed := slices.Clone(r.record.Passed)
	if n := len(passed); n == 0 || passed[n-1].Transaction != s.id {
		passage := checkpoint.Passage{Transaction: s.id}
		for _, c := range a.Columns {
			column := checkpoint.Column{Old: c.Old, New: c.New}
			if c.Added != nil && c.Added.NotNull && c.Added.Default == nil && !c.Added.DefaultNow && c.Fill != nil {
				column.Type, column.Fill = c.Added.Type.String(), []byte(*c.Fill)
			}
			passage.Columns = append(passage.Columns, column)
		}
		// People do not spell one statement alike on every shard.
		spelling := strings.NewReplacer("`", "", " column ", " ").Replace(strings.ToLower(strings.Join(strings.Fields(strings.Join(a.Statements, ";")), " ")))
		passage.Digest = journal.Digest([]any{strings.ReplaceAll(spelling, " ", ""), passage.Columns})
		passage.Runs = s.job.shards.turn(s.pipeline, r.record, passage.Digest) == runIt
		passed = append(passed, passage)
	}
	if r.record.Passed = passed; !passed[len(passed)-1].Runs {
		return false
	}
	// Until the checkpoint moves, the table is as it was, but for this.
	s.intents, s.running = append(s.intents, r.record.Entry()), append(s.running, r)
	return true
}
