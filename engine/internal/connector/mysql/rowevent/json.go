package rowevent

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"strconv"

	"github.com/millrace-sync/millrace/engine/internal/connector/mysql/field"
	"github.com/millrace-sync/millrace/hostabi"
)

// The types of MySQL's binary JSON.
const (
	jsonSmallObject = iota
	jsonLargeObject
	jsonSmallArray
	jsonLargeArray
	jsonLiteral
	jsonInt16
	jsonUint16
	jsonInt32
	jsonUint32
	jsonInt64
	jsonUint64
	jsonDouble
	jsonString
	jsonOpaque = 15
)

// deepest is well beyond the 100 levels that the server allows.
const deepest = 200

var errMalformedJSON = errors.New("its JSON is malformed in the binlog")

// node is a JSON value.
type node struct {
	kind byte
	// data starts with the value, and may go on past it.
	data []byte
	// edited, if set, has the members of an object or array in place of data.
	edited *members
}

func root(document []byte) node {
	if len(document) == 0 {
		return node{kind: jsonLiteral, data: []byte{0}} // what a NOT NULL column gets for a NULL
	}
	return node{kind: document[0], data: document[1:]}
}

func (n *node) isObject() bool { return n.kind <= jsonLargeObject }
func (n *node) isArray() bool  { return n.kind == jsonSmallArray || n.kind == jsonLargeArray }

// container is an object or array as stored: its count and size, a table of keys
// if it has any, a table of values, and then what those point to.
type container struct {
	data []byte
	// word is the bytes of a count or an offset, and keyEntry those of an entry for a key.
	count, word, keyEntry uint64
}

func (n *node) container() (c container, ok bool) {
	c.word = 2 << (n.kind & 1)
	if n.isObject() {
		c.keyEntry = c.word + 2
	}
	in := field.Reader{Rest: n.data}
	c.count = in.Number(c.word)
	size := in.Number(c.word)
	if in.Bad || size > uint64(len(n.data)) || 2*c.word+c.count*(c.keyEntry+1+c.word) > size {
		return c, false
	}
	c.data = n.data[:size]
	return c, true
}

func (c *container) member(i uint64) (key []byte, value node, ok bool) {
	size := uint64(len(c.data))
	if c.keyEntry > 0 {
		entry := c.data[2*c.word+i*c.keyEntry:]
		at, length := field.LittleEndian(entry[:c.word]), field.LittleEndian(entry[c.word:c.keyEntry])
		if at+length > size {
			return nil, value, false
		}
		key = c.data[at : at+length]
	}
	entry := c.data[2*c.word+c.count*c.keyEntry+i*(1+c.word):]
	value = node{kind: entry[0], data: entry[1 : 1+c.word]}
	if inline := value.kind >= jsonLiteral && (value.kind <= jsonUint16 || value.kind <= jsonUint32 && c.word == 4); inline {
		return key, value, true
	}
	at := field.LittleEndian(value.data)
	value.data = c.data[min(at, size):]
	return key, value, at < size
}

// appendDocument adds n as SELECT prints it. size is that of the bytes that it was read from.
func appendDocument(out *hostabi.Column, n node, size int) error {
	// No byte prints as more than six. Offsets that overlap could make a small document huge.
	start := len(out.Data)
	p := printer{out: out.Data, limit: start + 8*size + 64}
	if !p.value(n, 0) {
		return errMalformedJSON
	}
	out.Data = p.out
	return endUTF8(out, start)
}

// printer's methods report whether the JSON was well formed.
type printer struct {
	out   []byte
	limit int
}

func (p *printer) value(n node, depth int) bool {
	if depth > deepest || len(p.out) > p.limit {
		return false
	}
	in := field.Reader{Rest: n.data}
	switch n.kind {
	case jsonSmallObject, jsonLargeObject, jsonSmallArray, jsonLargeArray:
		return p.members(n, depth)
	case jsonLiteral:
		which := in.Number(1)
		if which > 2 {
			return false
		}
		p.out = append(p.out, [...]string{"null", "true", "false"}[which]...)
	case jsonInt16, jsonInt32, jsonInt64:
		p.out = strconv.AppendInt(p.out, signed(in.Take(2<<((n.kind-jsonInt16)/2))), 10)
	case jsonUint16, jsonUint32, jsonUint64:
		p.out = strconv.AppendUint(p.out, in.Number(2<<((n.kind-jsonUint16)/2)), 10)
	case jsonDouble:
		return p.double(math.Float64frombits(in.Number(8))) && !in.Bad
	case jsonString:
		p.quote(varying(&in))
	case jsonOpaque:
		return p.opaque(code(in.Number(1)), varying(&in)) && !in.Bad
	default:
		return false
	}
	return !in.Bad
}

// varying reads bytes that follow their length, which has seven bits to a byte.
func varying(c *field.Reader) []byte {
	length, n := binary.Uvarint(c.Rest)
	if n <= 0 {
		c.Fail()
		return nil
	}
	c.Rest = c.Rest[n:]
	return c.Take(length)
}

func (p *printer) members(n node, depth int) bool {
	brackets := "[]"
	if n.isObject() {
		brackets = "{}"
	}
	p.out = append(p.out, brackets[0])
	member := func(first bool, key []byte, value node) bool {
		if !first {
			p.out = append(p.out, ", "...)
		}
		if n.isObject() {
			p.quote(key)
			p.out = append(p.out, ": "...)
		}
		return p.value(value, depth+1)
	}
	if n.edited != nil {
		for i, m := range *n.edited {
			if !member(i == 0, m.key, m.value) {
				return false
			}
		}
	} else {
		c, ok := n.container()
		if !ok {
			return false
		}
		for i := range c.count {
			if key, value, ok := c.member(i); !ok || !member(i == 0, key, value) {
				return false
			}
		}
	}
	p.out = append(p.out, brackets[1])
	return true
}

var jsonEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

func (p *printer) quote(v []byte) {
	out, start := append(p.out, '"'), 0
	for i, b := range v {
		if b >= ' ' && jsonEscapes[b] == 0 {
			continue
		}
		out, start = append(append(out, v[start:i]...), '\\'), i+1
		if e := jsonEscapes[b]; e != 0 {
			out = append(out, e)
		} else {
			out = append(out, 'u', '0', '0', '0'+b>>4, "0123456789abcdef"[b&15])
		}
	}
	p.out = append(append(out, v[start:]...), '"')
}

func (p *printer) double(v float64) bool {
	start := len(p.out)
	if v != math.Trunc(v) && math.Abs(v) >= 1 {
		p.out = strconv.AppendFloat(p.out, v, 'f', -1, 64) // however large it is
	} else {
		p.out = hostabi.AppendFloat(p.out, v, 64)
	}
	if !bytes.ContainsAny(p.out[start:], ".e") {
		p.out = append(p.out, ".0"...)
	}
	return !math.IsNaN(v) && !math.IsInf(v, 0)
}

// opaque prints a value of one of SQL's own types.
func (p *printer) opaque(c code, v []byte) bool {
	switch c {
	case codeDecimal:
		if len(v) < 2 {
			return false
		}
		precision, scale := int(v[0]), int(v[1])
		if width, ok := decimalWidth(precision, scale); !ok || width != uint64(len(v)-2) {
			return false
		}
		var err error
		p.out, err = appendDecimal(p.out, v[2:], precision, scale)
		return err == nil
	case codeDate:
		return p.clock(hostabi.Date, v)
	case codeOldTime:
		return p.clock(hostabi.Time, v)
	case codeOldDateTime, codeOldTimestamp:
		return p.clock(hostabi.DateTime, v)
	default:
		p.out = append(strconv.AppendUint(append(p.out, `"base64:type`...), uint64(c), 10), ':')
		const line = 57 // bytes, which make 76 characters
		for ; len(v) > line; v = v[line:] {
			p.out = append(base64.StdEncoding.AppendEncode(p.out, v[:line]), `\n`...)
		}
		p.out = append(base64.StdEncoding.AppendEncode(p.out, v), '"')
		return true
	}
}

func (p *printer) clock(t hostabi.Type, v []byte) bool {
	if len(v) != 8 {
		return false
	}
	n, negative := magnitude(signed(v))
	k := unpack(n>>24, t == hostabi.Time)
	k.micros, k.negative = n&(1<<24-1), negative
	p.out = append(k.append(append(p.out, '"'), t, 6), '"')
	return k.sound(t)
}
