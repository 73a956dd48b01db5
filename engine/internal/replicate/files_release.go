package replicate

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/millrace-sync/millrace/engine/internal/attach"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/hostabi"
)

// mostClaims bounds the files that one commit can remove, and so the memory of a huge transaction.
const mostClaims = 1 << 18

// claims are the files that the changes of one commit have listed or let go.
type claims struct {
	files map[filePlace]*fileClaim
	seed  maphash.Seed
	// full says that some have been left out.
	full bool
}

type filePlace struct{ folder, path string }

type fileClaim struct {
	// holders counts, by a hash of their keys, the rows that list the file after these changes.
	holders map[uint64]int
	// released is the carrier of a row that has let it go, or nil.
	released *attach.Carrier
}

// releaseFiles is for a window that is written. Once that is committed too, it removes the
// files that its rows have ceased to list, unless another row of the same commit lists them.
func (a *applier) releaseFiles(ctx context.Context, w *window) {
	if len(a.carriers) == 0 {
		return
	}
	for i := range w.changes {
		c := &w.changes[i]
		for n := range c.parcel.results {
			if res := &c.parcel.results[n]; res.listsFiles(c) && res.route.Files.Options.OnDelete != job.KeepFiles {
				a.noteClaims(w, c, res)
			}
		}
	}
	if w.open {
		return
	}
	if a.claims.full {
		a.log.Warn(fmt.Sprintf("a transaction lists more than %d files; the rest stay in the target folder, whatever files.on_delete says", mostClaims))
	}
	unwanted := map[*attach.Carrier][]string{}
	for place, c := range a.claims.files {
		if c.released != nil && len(c.holders) == 0 {
			unwanted[c.released] = append(unwanted[c.released], place.path)
		}
	}
	for carrier, paths := range unwanted {
		carrier.Release(ctx, paths)
	}
	a.claims = claims{}
}

func (a *applier) noteClaims(w *window, c *change, res *result) {
	to, p := res.route, c.parcel
	options := to.Files.Options
	known := func(b *hostabi.Batch, row int) bool { return !lacks(b, row, to.Files.Inputs) && !to.unseen(b, row) }
	logged := func(column int) bool { return !p.logged.Columns[column].IsAbsent(c.newRow()) }
	switch old := int(c.row); {
	case c.op == hostabi.Insert:
	case w.transactions[c.transaction].refused: // the target may still have the old row
	case !known(p.whole, old) && (c.op == hostabi.Delete || slices.ContainsFunc(to.Files.Inputs, logged)):
		a.warnOnce(fmt.Sprintf("the log does not show which files the old rows of %s listed, so they stay in %s: to have them removed, SET GLOBAL binlog_row_image = FULL", to.pick.From, options.To))
	case known(p.whole, c.newRow()):
		a.claims.each(options.To, res, p, old, func(file *fileClaim, holder uint64) {
			if file.holders[holder]--; file.holders[holder] <= 0 {
				delete(file.holders, holder)
			}
			file.released = a.carriers[options.FileTransfer]
		})
	}
	if c.op != hostabi.Delete {
		a.claims.each(options.To, res, p, c.newRow(), func(file *fileClaim, holder uint64) { file.holders[holder]++ })
	}
}

// each visits the files that an image lists.
func (all *claims) each(folder string, res *result, p *parcel, row int, visit func(file *fileClaim, holder uint64)) {
	if all.files == nil {
		all.files, all.seed = map[filePlace]*fileClaim{}, maphash.MakeSeed()
	}
	var h maphash.Hash
	h.SetSeed(all.seed)
	maphash.WriteComparable(&h, res.route.pick.Pair)
	for i := range p.whole.Columns {
		if len(p.table.Key) == 0 || slices.Contains(p.table.Key, i) {
			value := p.whole.Columns[i].Raw(row)
			maphash.WriteComparable(&h, len(value))
			_, _ = h.Write(value) // it never fails
		}
	}
	for _, path := range res.listed[row].paths {
		place := filePlace{folder, path}
		if all.files[place] == nil {
			if len(all.files) == mostClaims {
				all.full = true
				continue
			}
			all.files[place] = &fileClaim{holders: map[uint64]int{}}
		}
		visit(all.files[place], h.Sum64())
	}
}
