package binlog

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// Reader gives the groups of a log in order. It is for one goroutine, and of no further use after an error.
type Reader struct {
	// Born is when the file that is being read was made, to the second.
	Born time.Time

	socket  io.Closer
	packets packets
	framer  framer
	// file and offset are after the last event.
	file   string
	offset uint64
	// from is an offset that was too large to ask the server for, until it is reached.
	from        uint64
	checksummed bool
	header      header
	body        []byte
	zstd        *zstd.Decoder
	payload     *bufio.Reader
}

func newReader(in io.Reader, request Request) *Reader {
	r := &Reader{
		packets: packets{in: bufio.NewReaderSize(in, 128<<10)},
		framer:  framer{keep: request.Keep, sources: map[origin]string{}},
	}
	if request.Except == nil && request.Offset > math.MaxUint32 {
		r.from = request.Offset
	}
	return r
}

// Next waits for the next group, which the caller closes.
func (r *Reader) Next() (*Group, error) {
	for {
		if g, err := r.step(); g != nil || err != nil {
			return g, err
		}
	}
}

// Interrupt makes Next fail. Any goroutine may call it.
func (r *Reader) Interrupt() {
	if r.socket != nil {
		_ = r.socket.Close()
	}
}

// Close frees the connection and any unfinished group.
func (r *Reader) Close() {
	r.Interrupt()
	r.framer.abandon()
	if r.zstd != nil {
		r.zstd.Close()
	}
}

// step reads one event, and returns a group if that makes one.
func (r *Reader) step() (*Group, error) {
	file, offset := r.file, r.offset
	g, err := r.event()
	if err == nil {
		return g, nil
	}
	if r.packets.failed != nil {
		return nil, r.packets.failed
	}
	if storage, ok := errors.AsType[storageError](err); ok {
		return nil, storage.error
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errShort
	}
	return nil, fmt.Errorf("the binlog cannot be read at %s:%d: %w", file, offset, err)
}

func (r *Reader) event() (*Group, error) {
	if err := r.packets.next(); err != nil {
		return nil, err
	}
	h := &r.header
	if _, err := io.ReadFull(&r.packets, h[:]); err != nil {
		return nil, err
	}
	if h.size() < headerSize {
		return nil, errShort
	}
	if h.kind() == payloadEvent {
		return r.place(h, r.readPayload)
	}
	body, err := r.readBody(h)
	if err != nil {
		return nil, err
	}
	switch h.kind() {
	case rotateEvent:
		return r.rotate(h, body)
	case heartbeatEvent:
		// It tells how far the server has come through what it leaves out.
		if string(body) != r.file {
			return nil, nil
		}
		return r.leap(h), nil
	case formatEvent:
		if r.Born = time.Unix(int64(h.seconds()), 0); h.end() == 0 {
			return nil, nil // it is sent from the head of the file to a reader that starts further on
		}
		return r.place(h, func() error { return nil })
	case previousGTIDsEvent, gtidListEvent:
		if h.flags()&artificialFlag != 0 {
			return r.leap(h), nil
		}
		var previous *Set
		g, err := r.place(h, func() error { previous, err = readPrevious(h.kind(), body); return err })
		if g != nil {
			g.Previous = previous
		}
		return g, err
	default:
		return r.place(h, func() error { return r.framer.take(h, body) })
	}
}

// readBody returns the rest of an event without its checksum, which it checks.
func (r *Reader) readBody(h *header) (body []byte, err error) {
	if h.kind() == formatEvent {
		h[17] &^= inUseFlag
	}
	// The checksum is quicker over one piece.
	if r.body, err = appendRead(append(reuse(r.body), h[:]...), &r.packets, h.size()-headerSize); err != nil {
		return nil, err
	}
	end := len(r.body) - checksumSize
	if h.kind() == formatEvent {
		r.checksummed = r.body[end-1] == 1
	}
	// What the server makes up on the way has a checksum or not by rules of its own.
	madeUp := h.kind() == heartbeatEvent || h.flags()&artificialFlag != 0
	switch {
	case !r.checksummed && !madeUp:
		return r.body[headerSize:], nil
	case end >= headerSize && crc32.ChecksumIEEE(r.body[:end]) == binary.LittleEndian.Uint32(r.body[end:]):
		return r.body[headerSize:end], nil
	case h.kind() == heartbeatEvent || madeUp && (h.kind() == rotateEvent || !r.checksummed):
		return r.body[headerSize:], nil
	default:
		return nil, errChecksum
	}
}

var errChecksum = errors.New("an event's checksum is wrong, so the file is damaged")

// place moves past an event that is in the file, and has take deal with its contents.
func (r *Reader) place(h *header, take func() error) (*Group, error) {
	// The header has only the low bits, and the server may have left events out.
	r.offset += uint64(h.size())
	if h.end() != 0 {
		r.offset += uint64(h.end() - uint32(r.offset))
	}
	start := r.offset - uint64(h.size())
	if r.offset <= r.from {
		_, err := io.Copy(io.Discard, &r.packets)
		return nil, err
	}
	f := &r.framer
	wasOpen := f.open != nil
	if err := take(); err != nil {
		return nil, err
	}
	if f.open == nil {
		return &Group{File: r.file, Start: start, End: r.offset}, nil
	}
	if !wasOpen {
		f.open.File, f.open.Start = r.file, start
	}
	if f.open.End = r.offset; !f.ended {
		return nil, nil
	}
	return f.finish()
}

// leap moves to where a made-up event says that the server is.
func (r *Reader) leap(h *header) *Group {
	if r.framer.open != nil || r.from > 0 || uint64(h.end()) <= r.offset {
		return nil
	}
	r.offset = uint64(h.end())
	return &Group{File: r.file, Start: r.offset, End: r.offset}
}

func (r *Reader) rotate(h *header, body []byte) (*Group, error) {
	in := field.Reader{Rest: body}
	offset, file := in.Number(8), string(in.Rest)
	switch {
	case in.Bad || file == "":
		return nil, errShort
	case file == r.file && h.flags()&artificialFlag != 0 && offset == r.offset:
		return nil, nil // the real one has said so
	case r.file != "" && CompareFiles(file, r.file) <= 0:
		return nil, fmt.Errorf("it goes on in %s, so it has been reset", file)
	case r.file != "":
		r.from = 0
	}
	r.file, r.offset = file, offset
	// A transaction that a crash has cut short was never committed.
	return &Group{File: file, Start: offset, End: offset, Torn: r.framer.abandon()}, nil
}

// CompareFiles orders the files of one log by their numbers, which may outgrow their padding.
func CompareFiles(a, b string) int {
	a, b = a[strings.LastIndexByte(a, '.')+1:], b[strings.LastIndexByte(b, '.')+1:]
	return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// readPayload takes the events of one of MySQL's compressed transactions as they
// arrive. Their group is not given out before the checksum at the end is seen.
func (r *Reader) readPayload() error {
	size := int64(r.header.size() - headerSize)
	if r.checksummed {
		size -= checksumSize
	}
	sum := crc32.NewIEEE()
	sum.Write(r.header[:])
	if r.payload == nil {
		r.payload = bufio.NewReader(nil)
	}
	r.payload.Reset(io.TeeReader(io.LimitReader(&r.packets, size), sum))
	events, err := r.openPayload()
	if err != nil {
		return err
	}
	for {
		var h header
		if _, err := io.ReadFull(events, h[:]); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if r.body, err = appendRead(reuse(r.body), events, h.size()-headerSize); err != nil {
			return err
		}
		if err := r.framer.take(&h, r.body); err != nil {
			return err
		}
	}
	if !r.checksummed {
		return nil
	}
	var stored [checksumSize]byte
	if _, err := io.ReadFull(&r.packets, stored[:]); err != nil {
		return err
	}
	if binary.LittleEndian.Uint32(stored[:]) != sum.Sum32() {
		return errChecksum
	}
	return nil
}

func (r *Reader) openPayload() (_ io.Reader, err error) {
	const compressionField, zstandard, none = 2, 0, 255
	front, _ := r.payload.Peek(256)
	in, method := field.Reader{Rest: front}, uint64(none)
	for kind := in.Packed(); kind != 0; kind = in.Packed() {
		if value := (field.Reader{Rest: in.Counted()}); kind == compressionField {
			method = value.Packed()
		}
	}
	_, _ = r.payload.Discard(len(front) - len(in.Rest))
	switch {
	case in.Bad:
		return nil, errShort
	case method == none:
		return r.payload, nil
	case method != zstandard:
		return nil, fmt.Errorf("a transaction is compressed by the unknown method %d: set binlog_transaction_compression = OFF", method)
	case r.zstd == nil:
		const highestLevelsWindow = 128 << 20
		r.zstd, err = zstd.NewReader(r.payload, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(highestLevelsWindow))
		return r.zstd, err
	default:
		return r.zstd, r.zstd.Reset(r.payload)
	}
}
