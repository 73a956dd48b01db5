package link

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
)

// A value travels as its members in order, with no names, since both ends are one build. Unlike gob and JSON
// this keeps everything: nil apart from empty, a pointer to a zero, text that is not UTF-8, and the
// unexported members of what only a connector knows. What it cannot keep, such as a function, it refuses.

var errMalformed = errors.New("a message is malformed")

// dynamicTypes are those that an interface may hold: a plugin's config, and a definition's Own.
func dynamicTypes() (types []reflect.Type) {
	for _, v := range append([]any{"", false, json.Number(""), []any{}, map[string]any{}}, kinds.Owns()...) {
		types = append(types, reflect.TypeOf(v))
	}
	return types
}

// encoder builds a message. It does nothing of use after its first error, so callers check err once.
type encoder struct {
	bytes []byte
	err   error
}

func (e *encoder) reset()        { e.bytes = e.bytes[:0] }
func (e *encoder) uint(n uint64) { e.bytes = binary.AppendUvarint(e.bytes, n) }

func (e *encoder) bool(set bool) {
	if e.bytes = append(e.bytes, 0); set {
		e.bytes[len(e.bytes)-1] = 1
	}
}

func (e *encoder) text(b []byte) {
	e.uint(uint64(len(b)))
	e.bytes = append(e.bytes, b...)
}

// put adds what pointer points to.
func (e *encoder) put(pointer any) { e.value(reflect.ValueOf(pointer).Elem()) }

func (e *encoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		e.bool(v.Bool())
	case v.CanInt():
		e.bytes = binary.AppendVarint(e.bytes, v.Int())
	case v.CanUint():
		e.uint(v.Uint())
	case v.CanFloat():
		e.uint(math.Float64bits(v.Float()))
	case kind == reflect.String:
		e.uint(uint64(v.Len()))
		e.bytes = append(e.bytes, v.String()...)
	case v.Type() == reflect.TypeFor[time.Time]():
		text, err := v.Interface().(time.Time).MarshalBinary()
		e.err = errors.Join(e.err, err)
		e.text(text)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			e.value(member(v, i))
		}
	case kind == reflect.Array:
		e.items(v)
	default:
		if e.bool(!v.IsNil()); !v.IsNil() {
			e.referent(v)
		}
	}
}

func (e *encoder) referent(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		e.value(v.Elem())
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			e.text(v.Bytes())
			return
		}
		e.uint(uint64(v.Len()))
		e.items(v)
	case reflect.Map:
		e.uint(uint64(v.Len()))
		for key, value := range v.Seq2() {
			e.value(addressable(key))
			e.value(addressable(value))
		}
	case reflect.Interface:
		if n := slices.Index(dynamicTypes(), v.Elem().Type()); n >= 0 {
			e.uint(uint64(n))
			e.value(addressable(v.Elem()))
			return
		}
		e.err = fmt.Errorf("a %s cannot travel", v.Elem().Type())
	default:
		e.err = fmt.Errorf("a %s cannot travel", v.Type())
	}
}

func (e *encoder) items(v reflect.Value) {
	for i := range v.Len() {
		e.value(v.Index(i))
	}
}

// member returns a field of an addressable struct, as if it were exported.
func member(v reflect.Value, i int) reflect.Value {
	f := v.Field(i)
	if f.CanSet() {
		return f
	}
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	duplicate := reflect.New(v.Type()).Elem()
	duplicate.Set(v)
	return duplicate
}

// decoder reads a message. It yields zeros after its first error, so callers check err once.
type decoder struct {
	rest  []byte
	err   error
	depth int
}

func (d *decoder) fail() { d.rest, d.err = nil, errMalformed }

// take returns the next n bytes, which alias the message.
func (d *decoder) take(n uint64) (b []byte) {
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	b, d.rest = d.rest[:n:n], d.rest[n:]
	return b
}

func (d *decoder) uint() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) bool() bool   { return d.uint() != 0 }
func (d *decoder) text() []byte { return d.take(d.uint()) }

// count reads the number of some items, each of which takes a byte at least.
func (d *decoder) count() int {
	n := d.uint()
	if n > uint64(len(d.rest)) {
		d.fail()
		return 0
	}
	return int(n)
}

// get replaces what pointer points to, with a value that shares nothing with the old one or the message.
func (d *decoder) get(pointer any) { d.value(reflect.ValueOf(pointer).Elem()) }

func (d *decoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(d.bool())
	case v.CanInt():
		n := d.uint()
		v.SetInt(int64(n>>1) ^ -int64(n&1))
	case v.CanUint():
		v.SetUint(d.uint())
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(d.uint()))
	case kind == reflect.String:
		if text := d.text(); string(text) != v.String() { // most of a position is as in the last
			v.SetString(string(text))
		}
	case v.Type() == reflect.TypeFor[time.Time]():
		if v.Addr().Interface().(*time.Time).UnmarshalBinary(d.text()) != nil {
			d.fail()
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			d.value(member(v, i))
		}
	case kind == reflect.Array:
		d.items(v)
	default:
		const deepest = 1000
		if v.SetZero(); d.depth == deepest {
			d.fail()
		} else if d.bool() {
			d.depth++
			d.referent(v)
			d.depth--
		}
	}
}

func (d *decoder) referent(v reflect.Value) {
	switch t := v.Type(); t.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		d.value(v.Elem())
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			v.SetBytes(append([]byte{}, d.text()...))
			return
		}
		n := d.count()
		v.Set(reflect.MakeSlice(t, n, n))
		d.items(v)
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		for n := d.count(); n > 0 && d.err == nil; n-- {
			key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			d.value(key)
			d.value(value)
			v.SetMapIndex(key, value)
		}
	case reflect.Interface:
		types, n := dynamicTypes(), d.uint()
		if n >= uint64(len(types)) || !types[n].AssignableTo(t) {
			d.fail()
			return
		}
		value := reflect.New(types[n]).Elem()
		d.value(value)
		v.Set(value)
	default:
		d.fail()
	}
}

func (d *decoder) items(v reflect.Value) {
	for i := 0; i < v.Len() && d.err == nil; i++ {
		d.value(v.Index(i))
	}
}

// decode reads a message that is one value.
func decode(message []byte, pointer any) error {
	d := decoder{rest: message}
	if d.get(pointer); len(d.rest) > 0 {
		d.fail()
	}
	return d.err
}
