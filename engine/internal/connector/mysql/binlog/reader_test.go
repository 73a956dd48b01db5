package binlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

var le = binary.LittleEndian

// wire is what a server would send, for what a real one cannot quickly be made to.
type wire struct {
	bytes.Buffer
	offset uint64
	number uint64
	plain  bool
}

func rawEvent(kind, flags byte, end uint32, body []byte, checksum bool) []byte {
	size := headerSize + len(body)
	if checksum {
		size += checksumSize
	}
	e := le.AppendUint32(append(le.AppendUint32(nil, 1700000000), kind), 1)
	e = append(append(le.AppendUint32(le.AppendUint32(e, uint32(size)), end), flags, 0), body...)
	if checksum {
		e = le.AppendUint32(e, crc32.ChecksumIEEE(e))
	}
	return e
}

func (w *wire) send(event []byte) {
	w.Write(append(le.AppendUint32(nil, uint32(1+len(event))), 0))
	w.Write(event)
}

func (w *wire) event(kind byte, body []byte) *wire {
	checksum := !w.plain || kind == formatEvent
	w.offset += uint64(len(rawEvent(kind, 0, 0, body, checksum)))
	w.send(rawEvent(kind, 0, uint32(w.offset), body, checksum))
	return w
}

func (w *wire) file(name string) *wire {
	w.send(rawEvent(rotateEvent, artificialFlag, 0, append(le.AppendUint64(nil, Head), name...), false))
	w.offset = Head
	return w.event(formatEvent, []byte{4, 0, map[bool]byte{false: 1}[w.plain]})
}

func queryBody(text string) []byte { return append(make([]byte, queryHeader+1), text...) }

func rowsBody(text string) []byte { return append(make([]byte, tableHeader), text...) }

func (w *wire) gtid() *wire {
	w.number++
	return w.event(gtidEvent, le.AppendUint64(make([]byte, 17), w.number))
}

func (w *wire) query(text string) *wire { return w.event(QueryEvent, queryBody(text)) }
func (w *wire) begin() *wire            { return w.gtid().query("BEGIN") }
func (w *wire) rows(text string) *wire  { return w.event(writeRowsEvent, rowsBody(text)) }
func (w *wire) commit() *wire           { return w.event(xidEvent, make([]byte, 8)) }

func payloadBody(rows string) []byte {
	events := slices.Concat(rawEvent(QueryEvent, 0, 0, queryBody("BEGIN"), false),
		rawEvent(writeRowsEvent, 0, 0, rowsBody(rows), false), rawEvent(xidEvent, 0, 0, make([]byte, 8), false))
	encoder, _ := zstd.NewWriter(nil)
	return encoder.EncodeAll(events, []byte{2, 1, 0, 0})
}

func zippedBody(rows string) []byte {
	b := bytes.NewBuffer(append(rowsBody(""), 1, 1, 0x81, byte(len(rows))))
	z := zlib.NewWriter(b)
	_, _ = io.WriteString(z, rows)
	_ = z.Close()
	return b.Bytes()
}

// describe returns a line for each group that is not only a position, and the error that ends them.
func describe(stream []byte, request Request) (lines []string, last Group, err error) {
	r := newReader(bytes.NewReader(stream), request)
	defer r.Close()
	for {
		g, err := r.Next()
		if err != nil {
			return lines, last, err
		}
		var words []string
		var c Cursor
		for c.Open(g); c.Next(); {
			if c.Type == QueryEvent {
				q, _ := c.Query(false)
				words = append(words, string(q.Text))
				continue
			}
			_, _, _ = c.TableName()
			words = append(words, map[bool]string{true: "undone:"}[c.Undone]+string(bytes.TrimLeft(c.Body[tableHeader:], "\x01")))
		}
		if g.Torn {
			words = append(words, "torn")
		}
		if g.Problem != nil {
			words = append(words, g.Problem.Error())
		}
		if len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
		last = *g
		g.Close()
	}
}

func variedLog(plain bool) *wire {
	w := (&wire{plain: plain}).file("log.000001")
	w.event(previousGTIDsEvent, make([]byte, 8))
	w.begin().rows("a").query("SAVEPOINT `x`").rows("b").query(`ROLLBACK TO "X"`).rows("c").commit()
	w.begin().rows("d").query("ROLLBACK")
	w.gtid().query("DROP TABLE t")
	w.gtid().event(payloadEvent, payloadBody("e"))
	w.event(mariaGTIDEvent, make([]byte, 19)).event(zippedWriteRowsEvent, zippedBody("f")).commit()
	w.begin().rows("lost").file("log.000002")
	w.gtid().event(incidentEvent, []byte{1, 0, 4, 'g', 'o', 'n', 'e'})
	return w.begin().event(99, nil).commit()
}

func TestGroups(t *testing.T) {
	for _, plain := range []bool{false, true} {
		w := variedLog(plain)
		got, last, err := describe(w.Bytes(), Request{})
		want := []string{"a undone:b c", "undone:d", "DROP TABLE t", "e", "f", "torn",
			`the source has logged an incident ("gone"), so some of its changes are not in the binlog`,
			"the binlog has an event of type 99, which this release cannot read"}
		if diff := cmp.Diff(want, got); diff != "" || !errors.Is(err, ErrLost) || errors.Is(err, io.EOF) || last.End != w.offset {
			t.Errorf("ended at %d with %v (-want +got):\n%s", last.End, err, diff)
		}
	}
}

func TestNoCutGivesPartOfATransaction(t *testing.T) {
	stream := variedLog(false).Bytes()
	all, _, _ := describe(stream, Request{})
	for n := range stream {
		if got, _, err := describe(stream[:n], Request{}); !errors.Is(err, ErrLost) || !slices.Equal(got, all[:len(got)]) {
			t.Fatalf("cut at %d: %q, %v", n, got, err)
		}
	}
}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	w := new(wire).file("log.000001")
	start := w.Len()
	stream := w.begin().rows("a").commit().gtid().event(payloadEvent, payloadBody("b")).Bytes()
	all, _, _ := describe(stream, Request{})
	for n := start; n < len(stream); n++ {
		damaged := slices.Clone(stream)
		damaged[n] ^= 0x20
		if got, _, _ := describe(damaged, Request{}); len(got) > len(all) || !slices.Equal(got, all[:len(got)]) {
			t.Fatalf("with byte %d changed: %q", n, got)
		}
	}
}

func TestOffsetsBeyond4GiB(t *testing.T) {
	w := new(wire).file("log.000001")
	// The server may leave events out, which stands in here for their bulk.
	w.offset = 3 << 30
	w.begin().rows("a")
	w.offset += 2 << 30
	between := w.rows("b").commit().offset
	w.begin().rows("c").commit()
	for from, want := range map[uint64][]string{Head: {"a b", "c"}, between: {"c"}} {
		got, last, _ := describe(w.Bytes(), Request{Offset: from})
		if !slices.Equal(got, want) || last.Start != between || last.End != w.offset {
			t.Errorf("from %d: %q, the last from %d to %d", from, got, last.Start, last.End)
		}
	}
}

func TestStartWithinATransaction(t *testing.T) {
	if _, _, err := describe(new(wire).file("log.000001").rows("a").commit().Bytes(), Request{}); !errors.Is(err, errMidway) {
		t.Error(err)
	}
}

func TestQueueIsBounded(t *testing.T) {
	w := new(wire).file("log.000001")
	for range 40 {
		w.begin().rows(strings.Repeat("x", 500_000)).commit()
	}
	in := &counted{Reader: bytes.NewReader(w.Bytes()), read: make(chan int, 1000)}
	q := NewQueue(t.Context(), newReader(in, Request{}))
	defer q.Close()
	for taken, read := int64(0), 0; ; {
		g, err := q.Next(t.Context(), time.Minute)
		if err != nil {
			if !errors.Is(err, ErrLost) || taken < 40*500_000 {
				t.Errorf("after %d bytes: %v", taken, err)
			}
			return
		}
		for taken += g.Size(); len(in.read) > 0; {
			read += <-in.read
		}
		if ahead := int64(read) - taken; ahead > readAhead+1<<20 {
			t.Fatalf("it has read %d bytes ahead", ahead)
		}
		time.Sleep(time.Millisecond) // a slow target
	}
}

type counted struct {
	io.Reader
	read chan int
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.read <- n
	return n, err
}

func TestSilenceIsNoticed(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	r := newReader(patient{near, 10 * time.Millisecond}, Request{})
	if _, err := r.Next(); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "heartbeat") {
		t.Error(err)
	}
}

// standIn is a server that lets nobody in without what it asks for, and returns what it then gets.
func standIn(t *testing.T, config *driver.Config, asks string) (got []byte, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	done := make(chan []byte, 1)
	go func() {
		conn, _ := listener.Accept()
		defer conn.Close()
		greeting := "\x0a8.4.0\x00\x01\x00\x00\x0012345678\x00\x01\x82\xff\x02\x00\x08\x00\x15" + strings.Repeat("\x00", 10) + "123456789012\x00caching_sha2_password\x00"
		var answer []byte
		for i, packet := range []string{greeting, asks} {
			_, _ = conn.Write(append([]byte{byte(len(packet)), 0, 0, byte(2 * i)}, packet...))
			var h [4]byte
			_, _ = io.ReadFull(conn, h[:])
			answer = make([]byte, field.LittleEndian(h[:3]))
			_, _ = io.ReadFull(conn, answer)
		}
		done <- answer
	}()
	config.Net, config.Addr, config.User, config.Passwd = "tcp", listener.Addr().String(), "u", "pw"
	_, err = Dump(context.Background(), config, Request{})
	return <-done, err
}

func TestLoginKeepsTheURLsRules(t *testing.T) {
	const clearText, wholePassword = "\xfemysql_clear_password\x00", "\x01\x04"
	for _, c := range []struct {
		config     *driver.Config
		asks, sent string
		refusal    string
	}{
		{&driver.Config{}, clearText, "", "allowCleartextPasswords"},
		{&driver.Config{AllowCleartextPasswords: true}, clearText, "pw\x00", ErrLost.Error()},
		{&driver.Config{ServerPubKey: "pinned"}, wholePassword, "", "allowPublicKeyRetrieval"},
		{&driver.Config{}, wholePassword, "\x02", ErrLost.Error()},
	} {
		if sent, err := standIn(t, c.config, c.asks); string(sent) != c.sent || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("asked %q, it sent %q: %v", c.asks, sent, err)
		}
	}
}

func FuzzGroups(f *testing.F) {
	f.Add(variedLog(true).Bytes())
	f.Add((&wire{plain: true}).file("log.1").event(taggedGTIDEvent, make([]byte, 60)).query("XA START X'',X'',1").event(prepareEvent, make([]byte, 13)).event(gtidListEvent, make([]byte, 20)).Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		if _, last, err := describe(stream, Request{}); errors.Is(err, io.EOF) || last.Start > last.End {
			t.Errorf("a group from %d to %d, and then %v", last.Start, last.End, err)
		}
	})
}

func BenchmarkGroups(b *testing.B) {
	w := new(wire).file("log.000001")
	for range 50_000 {
		w.begin()
		for range 4 {
			w.event(TableMapEvent, make([]byte, 60)).rows(strings.Repeat("x", 200))
		}
		w.commit()
	}
	b.SetBytes(int64(w.Len()))
	for b.Loop() {
		q := NewQueue(b.Context(), newReader(bytes.NewReader(w.Bytes()), Request{}))
		for _, err := q.Next(b.Context(), time.Minute); err == nil; {
			_, err = q.Next(b.Context(), time.Minute)
		}
		q.Close()
	}
}
