package crew

import (
	"cmp"
	"context"
	"sync"
)

// deal hands items to lanes. Workers share the channels evenly: when one joins, lanes of the others end between two items, and its own then start.
type deal struct {
	group func(item int) int
	// most is how many workers can have a lane.
	items, channels, most int

	mu      sync.Mutex
	changed *sync.Cond
	members []*member
	homes   map[int]*member
	// next is the first item that nobody has, reserved counts the hands that are being asked, and open the lanes that have started and not ended.
	next, reserved, open int
}

// member is one worker.
type member struct {
	rank int
	// open has its lanes that have started and not ended.
	open map[int]bool
	// backlog has the items of its groups that others have passed over.
	backlog []int
	busy    bool
}

func newDeal(w Work) *deal {
	d := &deal{group: w.Group, items: w.Items, channels: min(w.Channels, w.Items), homes: map[int]*member{}}
	d.changed = sync.NewCond(&d.mu)
	apart, groups := 0, map[int]bool{}
	for item := 0; item < w.Items && apart < d.channels; item++ {
		if group := w.Group(item); group < 0 || !groups[group] {
			apart, groups[group] = apart+1, true
		}
	}
	d.most = min(apart, cmp.Or(w.Workers, apart))
	return d
}

// enlist sets an item aside for a worker, so that it has not got ready in vain.
func (d *deal) enlist() *member {
	m := &member{rank: len(d.members), open: map[int]bool{}}
	if item, ok := d.pick(m); ok {
		m.backlog = append(m.backlog, item)
	}
	d.members = append(d.members, m)
	return m
}

func (d *deal) full() bool { return len(d.members)+d.reserved >= d.most || d.next == d.items }

// reserve reports whether another worker would be of use. cancel or admit then follows.
func (d *deal) reserve() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.full() {
		return false
	}
	d.reserved++
	return true
}

func (d *deal) cancel() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reserved--
}

func (d *deal) admit() *member {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reserved--
	return d.enlist()
}

// share is at least 1, and never grows.
func (d *deal) share(m *member) int {
	return (d.channels + len(d.members) - 1 - m.rank) / len(d.members)
}

func (d *deal) lanes(m *member) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.share(m)
}

func (d *deal) busy() (n int) {
	for _, m := range d.members {
		if m.busy {
			n++
		}
	}
	return n
}

func (d *deal) taker(m *member) Take {
	return func(ctx context.Context, lane int) (int, bool) {
		defer context.AfterFunc(ctx, func() { d.mu.Lock(); d.changed.Broadcast(); d.mu.Unlock() })()
		d.mu.Lock()
		defer d.mu.Unlock()
		if !m.open[lane] {
			for d.open == d.channels && ctx.Err() == nil {
				d.changed.Wait()
			}
			m.open[lane], d.open = true, d.open+1
		}
		if len(m.open) <= d.share(m) && ctx.Err() == nil {
			if item, ok := d.pick(m); ok {
				m.busy = true
				return item, true
			}
		}
		delete(m.open, lane)
		d.open--
		d.changed.Broadcast()
		return 0, false
	}
}

func (d *deal) pick(m *member) (item int, ok bool) {
	if len(m.backlog) > 0 {
		item, m.backlog = m.backlog[0], m.backlog[1:]
		return item, true
	}
	for d.next < d.items {
		item, d.next = d.next, d.next+1
		group := d.group(item)
		if group < 0 {
			return item, true
		}
		home := cmp.Or(d.homes[group], m)
		if d.homes[group] = home; home == m {
			return item, true
		}
		home.backlog = append(home.backlog, item)
	}
	return 0, false
}
