package binlog

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/klauspost/compress/zlib"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
)

// fullPacket is the length of a packet that the next one continues.
const fullPacket = 1<<24 - 1

// packets reads the server's messages, each of which is an event, as streams.
type packets struct {
	in *bufio.Reader
	// left is what remains of the packet, and more says that the message goes on after it.
	left int
	more bool
	// failed is the link's error, which a decompressor in between might disguise.
	failed error
}

// next starts on the next message.
func (p *packets) next() error {
	if p.left > 0 || p.more {
		if extra, err := io.Copy(io.Discard, p); err != nil {
			return err
		} else if extra > 0 {
			return errors.New("an event is longer than its header says")
		}
	}
	if err := p.header(); err != nil {
		return err
	}
	if p.left == 0 {
		return errors.New("the server sent an empty packet")
	}
	status, err := p.in.ReadByte()
	p.left--
	switch {
	case err != nil:
		return p.fail(err)
	case status == 0:
		return nil
	case status == 0xFE:
		return p.fail(errors.New("the server is stopping"))
	}
	text, err := io.ReadAll(io.LimitReader(p, 4096))
	if err != nil {
		return err
	}
	if status != 0xFF || len(text) < 8 {
		return fmt.Errorf("the server sent a packet of type %d in place of an event", status)
	}
	p.failed = &driver.MySQLError{Number: binary.LittleEndian.Uint16(text), SQLState: [5]byte(text[3:8]), Message: string(text[8:])}
	return p.failed
}

func (p *packets) header() error {
	h, err := p.in.Peek(4)
	if err != nil {
		return p.fail(err)
	}
	p.left = int(field.LittleEndian(h[:3]))
	p.more = p.left == fullPacket
	_, err = p.in.Discard(4)
	return err
}

// Read gives io.EOF at the end of the message.
func (p *packets) Read(b []byte) (int, error) {
	for p.left == 0 {
		if !p.more {
			return 0, io.EOF
		}
		if err := p.header(); err != nil {
			return 0, err
		}
	}
	n, err := p.in.Read(b[:min(len(b), p.left)])
	if p.left -= n; err != nil {
		return n, p.fail(err)
	}
	return n, nil
}

func (p *packets) fail(err error) error {
	// The cause stays text, so that the end of the link is never taken for that of a tail.
	p.failed = fmt.Errorf("%w: %s", ErrLost, err.Error())
	return p.failed
}

// patient limits each wait for the server, and not the time between two reads.
type patient struct {
	conn    net.Conn
	silence time.Duration
}

func (p patient) Read(b []byte) (int, error) {
	_ = p.conn.SetDeadline(time.Now().Add(p.silence))
	n, err := p.conn.Read(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("not even a heartbeat has come for %s", p.silence)
	}
	return n, err
}

// inflated undoes the protocol's compression.
type inflated struct {
	in     io.Reader
	packed []byte
	ready  []byte
	buffer []byte
	zlib   inflater
}

func (f *inflated) Read(b []byte) (n int, err error) {
	for len(f.ready) == 0 {
		var h [7]byte
		if _, err := io.ReadFull(f.in, h[:]); err != nil {
			return 0, err
		}
		if f.packed, err = appendRead(f.packed[:0], f.in, int(field.LittleEndian(h[:3]))); err != nil {
			return 0, err
		}
		f.ready = f.packed
		if size := int(field.LittleEndian(h[4:])); size > 0 {
			if f.buffer, err = f.zlib.append(f.buffer[:0], f.packed, size); err != nil {
				return 0, err
			}
			f.ready = f.buffer
		}
	}
	n = copy(b, f.ready)
	f.ready = f.ready[n:]
	return n, nil
}

// inflater keeps zlib's tables from one use to the next.
type inflater struct{ reader io.ReadCloser }

func (z *inflater) append(dst, packed []byte, size int) (_ []byte, err error) {
	if reusable, ok := z.reader.(zlib.Resetter); ok {
		err = reusable.Reset(bytes.NewReader(packed), nil)
	} else {
		z.reader, err = zlib.NewReader(bytes.NewReader(packed))
	}
	if err != nil {
		z.reader = nil
		return nil, err
	}
	return appendRead(dst, z.reader, size)
}

// appendRead appends n bytes. It makes room as they arrive, since a damaged length may be huge.
func appendRead(dst []byte, in io.Reader, n int) ([]byte, error) {
	for n > 0 {
		if len(dst) == cap(dst) {
			dst = append(make([]byte, 0, len(dst)+max(min(n, max(3*len(dst), 1<<20)), 4096)), dst...)
		}
		got, err := io.ReadFull(in, dst[len(dst):min(cap(dst), len(dst)+n)])
		if dst, n = dst[:len(dst)+got], n-got; err != nil {
			return dst, err
		}
	}
	return dst, nil
}
