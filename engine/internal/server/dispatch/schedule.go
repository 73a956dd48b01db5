package dispatch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/server/model"
	"github.com/millrace-sync/millrace/engine/internal/server/store"
)

// Zone returns that of a job's schedule and dates.
func Zone(p model.Policy) (*time.Location, error) {
	if p.TimeZone == "" {
		return time.UTC, nil
	}
	return job.ParseZone(p.TimeZone)
}

// Next returns when a job is first due after a moment, or nil if it has no schedule.
func Next(p model.Policy, after time.Time) (*time.Time, error) {
	zone, err := Zone(p)
	if err != nil {
		return nil, fmt.Errorf("time_zone: %w", err)
	} else if strings.TrimSpace(p.Cron) == "" {
		return nil, nil //nolint:nilnil // no schedule is no fault
	} else if strings.Contains(p.Cron, "TZ=") {
		return nil, errors.New("cron: give the zone as time_zone")
	}
	// A sixth field, as DataX-Web's schedules have, is seconds and comes first.
	schedule, err := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor).Parse(strings.TrimSpace(p.Cron))
	if err != nil {
		return nil, fmt.Errorf("cron: %w; write minute, hour, day, month and weekday, as in \"30 2 * * *\"", err)
	}
	next := nextIn(schedule, after.In(zone))
	if next.IsZero() {
		return nil, errors.New("cron: no such day comes in five years")
	}
	return new(next.UTC()), nil
}

// nextIn has a schedule that names its hours go by the clock's face. So a change of
// summer time neither drops a day's run nor doubles it.
func nextIn(schedule cron.Schedule, after time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if spec, ok := schedule.(*cron.SpecSchedule); !ok || spec.Hour&everyHour == everyHour {
		return schedule.Next(after)
	}
	_, offset := after.Zone()
	for face := schedule.Next(after.UTC().Add(time.Duration(offset) * time.Second)); !face.IsZero(); face = schedule.Next(face) {
		// A time is read with the offset of the day before, unless the zone has changed well before it.
		_, before := face.Add(-24 * time.Hour).In(after.Location()).Zone()
		at := face.Add(-time.Duration(before) * time.Second).In(after.Location())
		if _, now := at.Zone(); now != before {
			other := face.Add(-time.Duration(now) * time.Second).In(after.Location())
			if _, then := other.Zone(); then == now {
				at = other
			}
		}
		if at.After(after) {
			return at
		}
	}
	return time.Time{}
}

// fire queues the jobs that are due. A time that has passed while no server led is made up for once.
func (l *leader) fire(ctx context.Context) error {
	if !l.rescheduled.Swap(false) && time.Now().Before(l.due) {
		return nil
	}
	jobs, err := l.store.Jobs.Everyones(ctx, store.Scheduled)
	// Another server has no way to say that it has set one.
	if l.due = time.Now().Add(time.Minute); l.store.Patience() > 0 {
		l.due = time.Now().Add(time.Second)
	}
	for _, j := range jobs {
		// One that fires now leaves due in the past, so the next look finds its new time.
		if j.NextRun.Before(l.due) {
			l.due = *j.NextRun
		}
		if j.NextRun.After(time.Now()) {
			continue
		}
		var skipped bool
		failure := l.store.InOrder(ctx, func(ctx context.Context) (err error) {
			skipped, err = l.fireOne(ctx, j.Tenant, j.ID)
			return err
		})
		if failure != nil {
			err = errors.Join(err, failure)
		} else if delete(l.skipping, j.ID); skipped {
			l.skipping[j.ID] = true
		}
	}
	if err != nil {
		l.Reschedule()
	}
	return err
}

// Reschedule is for when a job's next time has been set.
func (d *Dispatcher) Reschedule() { d.rescheduled.Store(true) }

const bySchedule = "schedule"

// fireOne is one transaction, so a time gives one run whichever server dies when.
func (l *leader) fireOne(ctx context.Context, tenant, id string) (skipped bool, err error) {
	j, err := l.store.Jobs.Get(ctx, tenant, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && (j.NextRun == nil || j.NextRun.After(time.Now())) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	failure := ""
	err = l.submit(ctx, j, &model.Run{Kind: model.KindRun, Trigger: bySchedule, For: *j.NextRun}, nil)
	if errors.Is(err, store.ErrFull) {
		failure, err = "the schedule could not start a run: "+err.Error(), nil
	} else if _, skipped = errors.AsType[Conflict](err); skipped {
		// The audit log is outside the quota, so times that are passed over in a row share one entry.
		if err = nil; !l.skipping[id] {
			err = l.store.Audit.Insert(ctx, tenant, &model.AuditEntry{Actor: bySchedule, Action: "skip-overlapping-run", Subject: j.Name, Status: http.StatusConflict}, nil)
		}
	}
	if err != nil {
		return false, err
	}
	_, err = l.store.Jobs.Update(ctx, tenant, id, nil, func(j *model.Job) (err error) {
		if failure != "" {
			j.Failure = failure
		}
		j.NextRun, err = Next(j.Policy, time.Now())
		return err
	})
	return skipped, err
}
