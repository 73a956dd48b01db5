package crew

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
)

// Lanes take turns at random while workers join. No lane is asked that would have to wait.
func TestEachItemIsDealtOnceWithinTheChannels(t *testing.T) {
	type lane struct {
		*member
		number int
	}
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		groups := make([]int, 1+r.IntN(60))
		for i := range groups {
			groups[i] = max(-1, r.IntN(8)-4)
		}
		d := newDeal(Work{Items: len(groups), Channels: 1 + r.IntN(9), Workers: r.IntN(5), Group: func(item int) int { return groups[item] }})
		var lanes []lane
		start := func(m *member) {
			for n := range d.lanes(m) {
				lanes = append(lanes, lane{m, n})
			}
		}
		start(d.enlist())
		takers, homes := make([]*member, len(groups)), map[int]*member{}
		for len(lanes) > 0 {
			if r.IntN(4) == 0 && d.reserve() {
				start(d.admit())
			}
			at := r.IntN(len(lanes))
			if l := lanes[at]; !l.open[l.number] && d.open == d.channels {
				continue
			} else if item, ok := d.taker(l.member)(context.Background(), l.number); !ok {
				lanes = slices.Delete(lanes, at, at+1)
			} else if home, known := homes[groups[item]]; takers[item] != nil || groups[item] >= 0 && known && home != l.member || d.open > d.channels {
				t.Fatalf("seed %d: item %d is dealt twice, away from its group, or with %d of %d channels open", seed, item, d.open, d.channels)
			} else {
				takers[item], homes[groups[item]] = l.member, l.member
			}
		}
		if slices.Contains(takers, nil) {
			t.Fatalf("seed %d: item %d is left", seed, slices.Index(takers, nil))
		}
	}
}
