package link

import (
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/job"
	"github.com/millrace-sync/millrace/engine/internal/wire"
	"github.com/millrace-sync/millrace/hostabi"
)

func FuzzFrames(f *testing.F) {
	rows := changes(f)
	table := &connector.LogTable{Name: job.Name{Database: "d", Table: "t"}, Schema: rows.Schema}
	far := &farTail{slots: map[job.Name]slot{}}
	far.add(transactionRecord, &status{Notes: []connector.Note{{}}}, &connector.Transaction{})
	far.addDDL(&connector.Part{DDL: &connector.DDL{Changes: []connector.TableChange{{After: table}}}})
	far.add(doubtRecord, &table.Name)
	far.addRows(&connector.Part{Table: table, Stamp: &connector.Stamp{}, Rows: func(b *hostabi.Batch) ([]hostabi.RowError, error) {
		*b = *rows
		return []hostabi.RowError{{Row: 1}}, nil
	}})
	far.add(commitRecord, new(&status{}))
	far.add(stopRecord, &status{}, new(*wire.Error))
	f.Add(append(far.frame.bytes, 0))

	a, b := net.Pipe()
	near, other := wire.Dialled(a, "far", time.Hour), wire.Accepted(b, "near", time.Hour)
	stream := ct.Must(near.Open(f.Context(), "orders"))
	_, _ = near.Close(), other.Close()
	f.Fuzz(func(t *testing.T, frame []byte) {
		tail := &tail{
			conversation: conversation{talk: &talk{stream: stream}}, log: &nearLog{remote: new(Sites).remote("far", slog.New(slog.DiscardHandler), nil)},
			options: connector.TailOptions{Tracks: no[string], Wants: no[job.Name], Holds: 1}, picks: picks{quiz[string, bool]{}, quiz[job.Name, bool]{}},
			frames: make(chan []byte, 1), cut: wire.ErrLost,
		}
		tail.frames <- frame
		close(tail.frames)
		for {
			if _, err := tail.Next(t.Context(), time.Hour); err != nil {
				return
			}
			for part, _ := tail.Part(t.Context()); part != nil; part, _ = tail.Part(t.Context()) {
				if b := new(hostabi.Batch); part.DDL == nil {
					b.Reset(rows.Schema)
					faults, _ := tail.appendRows(b)
					for _, fault := range faults {
						_ = b.Columns[0].Raw(fault.Row) // which panics if there is no such row
					}
				}
			}
		}
	})
}
