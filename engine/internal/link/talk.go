package link

import (
	"bytes"
	"encoding/binary"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/millrace-sync/millrace/engine/internal/wire"
)

const (
	// lengthBytes come before each message.
	lengthBytes = 8
	// largestMessage is more than a batch with the largest row that a database holds.
	largestMessage = 8 << 30
	// keptBytes is the most that a buffer holds on to after one huge row.
	keptBytes = 16 << 20
)

// Each message is compressed by itself, so all of a process's talks can share these. Only wrong options fail.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(largestMessage))
		return d
	})
)

// talk is a stream of compressed messages. Any goroutine may send or close, and one receives.
type talk struct {
	stream *wire.Stream
	// meter, if set, counts what arrives.
	meter *Sites
	// ended, if set, stops what is sent. A far end that gives its session up must not pass that off as its connector's error.
	ended func() error

	length   [lengthBytes]byte
	arriving bytes.Buffer

	sending sync.Mutex
	leaving []byte
}

func (t *talk) send(e *encoder) error {
	if e.err != nil {
		return e.err
	} else if t.ended != nil && t.ended() != nil {
		return t.ended()
	}
	t.sending.Lock()
	defer t.sending.Unlock()
	message := compressor().EncodeAll(e.bytes, append(t.leaving[:0], make([]byte, lengthBytes)...))
	binary.LittleEndian.PutUint64(message, uint64(len(message)-lengthBytes))
	t.leaving, e.bytes = emptied(message), emptied(e.bytes)
	_, err := t.stream.Write(message)
	return err
}

// say sends one value.
func (t *talk) say(pointer any) error {
	var e encoder
	e.put(pointer)
	return t.send(&e)
}

// receive returns the next message, in the place of an old one if it fits.
func (t *talk) receive(old []byte) ([]byte, error) {
	if _, err := io.ReadFull(t.stream, t.length[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(t.length[:])
	if length > largestMessage {
		return nil, errMalformed
	}
	if t.arriving.Reset(); t.arriving.Cap() > keptBytes {
		t.arriving = bytes.Buffer{}
	}
	if _, err := io.CopyN(&t.arriving, t.stream, int64(length)); err != nil {
		return nil, err
	}
	message, err := decompressor().DecodeAll(t.arriving.Bytes(), emptied(old))
	if t.meter != nil {
		t.meter.raw.Add(int64(len(message)))
		t.meter.wire.Add(lengthBytes + int64(length))
	}
	return message, err
}

// close has the other end stop what it does for the talk.
func (t *talk) close() { _ = t.stream.Close() } // it never fails

func emptied(buffer []byte) []byte {
	if cap(buffer) > keptBytes {
		return nil
	}
	return buffer[:0]
}
