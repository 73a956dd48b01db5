package link

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/millrace-sync/millrace/engine/internal/connector"
	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/connector/kinds"
	"github.com/millrace-sync/millrace/hostabi"
)

// messages has a new one of each kind.
func messages() []any {
	all := []any{
		new(question[tailStart]), new(question[search]), new(question[survey]), new(question[request]), new(question[excerpt]),
		new(answer[[]table]), new(answer[*connector.Definition]), new(answer[objects]), new(answer[surveyed]), new(answer[[]sighting]), new(answer[found]),
		new(readOrder), new(delivery), new(tailOrder), new(spelt), new(status), new(rowsHead),
		new(connector.Transaction), new(connector.DDL), new(connector.Stamp),
	}
	return append(all, kinds.Owns()...)
}

// filler gives every member of a value one of the forms that other encodings lose. It notes those that cannot travel.
type filler struct {
	*rand.Rand
	stranded map[string]bool
}

func (f filler) fill(v reflect.Value, place string) {
	t := v.Type()
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(f.IntN(2) == 0)
	case v.CanInt():
		v.SetInt(int64(f.Uint64()) >> f.IntN(65))
	case v.CanUint():
		v.SetUint(f.Uint64() >> f.IntN(65))
	case v.CanFloat():
		v.SetFloat(f.NormFloat64())
	case kind == reflect.String:
		v.SetString([]string{"", "a", "\xff\x00\xc3"}[f.IntN(3)])
	case t == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf([]time.Time{{}, time.Unix(f.Int64N(1<<33), f.Int64N(1e9)).UTC()}[f.IntN(2)]))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			f.fill(member(v, i), t.Name()+"."+t.Field(i).Name)
		}
	case f.IntN(5) == 0:
	case t == reflect.TypeFor[map[string]any]():
		v.Set(reflect.ValueOf(map[string]any{"a": []any{"", true, json.Number("1"), nil, map[string]any{}}}))
	case place == "Definition.Own":
		own := kinds.Owns()[0]
		f.fill(reflect.ValueOf(own).Elem(), "")
		v.Set(reflect.ValueOf(own))
	case kind == reflect.Func, kind == reflect.Interface, kind == reflect.Chan, place == "Env.Log":
		f.stranded[place] = true
	case kind == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		f.fill(v.Elem(), place)
	case kind == reflect.Map:
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		f.fill(key, place)
		f.fill(value, place)
		if v.Set(reflect.MakeMap(t)); f.IntN(3) > 0 {
			v.SetMapIndex(key, value)
		}
	default:
		if n := f.IntN(3); kind == reflect.Slice {
			v.Set(reflect.MakeSlice(t, n, n))
		}
		for i := range v.Len() {
			f.fill(v.Index(i), place)
		}
	}
}

func filled(f filler) (values []any, encoded [][]byte) {
	for _, m := range messages() {
		f.fill(reflect.ValueOf(m).Elem(), "")
		var e encoder
		e.put(m)
		values, encoded = append(values, m), append(encoded, ct.Must(e.bytes, e.err))
	}
	return values, encoded
}

func TestEveryMemberArrivesAsItWas(t *testing.T) {
	f, got := filler{rand.New(rand.NewPCG(1, 2)), map[string]bool{}}, messages()
	for range 200 {
		values, encoded := filled(f)
		for i, want := range values {
			if ct.OK(t, decode(encoded[i], got[i])); !reflect.DeepEqual(got[i], want) {
				t.Fatalf("sent %+v\ngot %+v", want, got[i])
			}
		}
	}
	// The link stands in for each of these by hand, and would have to for a new one.
	ct.Equal(t, "members that cannot travel", slices.Sorted(maps.Keys(f.stranded)),
		[]string{"Env.Log", "Env.Sites", "Env.Stdout", "Marking.Copied", "Table.Definition", "Table.Spool", "TableChange.SQL"})
	for v, want := range map[reflect.Type][]string{
		reflect.TypeFor[connector.Part]():        {"DDL", "Table", "Unchecked", "Stamp", "Rows"},
		reflect.TypeFor[connector.TailOptions](): {"History", "Tracks", "Wants", "Until", "Noted", "Holds"},
		reflect.TypeFor[connector.Naming]():      {"Table", "Column"},
		reflect.TypeFor[hostabi.Column]():        {"Type", "Len", "Valid", "Present", "Offsets", "Data"},
	} {
		var names []string
		for field := range v.Fields() {
			names = append(names, field.Name)
		}
		ct.Equal(t, "the members of "+v.Name()+", which travel one by one", names, want)
	}
}

func TestWhatCannotTravelIsRefused(t *testing.T) {
	for _, v := range []any{&connector.Table{Spool: func() {}}, &connector.Definition{Own: new(int)}} {
		var e encoder
		e.put(v)
		ct.Mentions(t, e.err, "cannot travel")
	}
}

func FuzzDecode(f *testing.F) {
	_, encoded := filled(filler{rand.New(rand.NewPCG(3, 4)), map[string]bool{}})
	for i, message := range encoded {
		f.Add(uint8(i), message)
	}
	f.Fuzz(func(t *testing.T, kind uint8, message []byte) {
		all := messages()
		if v := all[int(kind)%len(all)]; decode(message, v) == nil {
			var e encoder
			if e.put(v); e.err == nil {
				ct.OK(t, decode(e.bytes, v))
			}
		}
	})
}

// changes has every type at its edges, among NULLs and absent values.
func changes(t testing.TB) *hostabi.Batch {
	schema, b := new(hostabi.Schema), new(hostabi.Batch)
	for typ := hostabi.Bool; typ <= hostabi.Timestamp; typ++ {
		schema.Fields = append(schema.Fields, hostabi.Field{Type: typ})
	}
	for b.Reset(schema); b.Rows < 24; b.Rows++ {
		b.Changes.Append([]hostabi.Op{hostabi.Insert, hostabi.UpdateBefore, hostabi.Update, hostabi.Delete}[b.Rows%4])
		for i := range b.Columns {
			switch c := &b.Columns[i]; {
			case i%3 > 0 && b.Rows%7 == i%7:
				c.AppendNull()
			case i%3 > 1 && b.Rows%5 == 0:
				c.AppendAbsent()
			default:
				edges := slices.DeleteFunc(ct.Edges(c.Type), func(text string) bool { return len(text) > 200 || text == ct.Null })
				ct.OK(t, c.AppendText([]byte(edges[b.Rows%len(edges)])))
			}
		}
	}
	return b
}

func TestRowsArriveWhereverTheyAreAppended(t *testing.T) {
	want := changes(t)
	for first := range want.Rows + 1 {
		var got hostabi.Batch
		for got.Reset(want.Schema); got.Rows < first; got.Rows++ {
			got.Changes.Append(want.Changes.Ops[got.Rows])
			for i := range got.Columns {
				got.Columns[i].AppendFrom(&want.Columns[i], got.Rows)
			}
		}
		var e encoder
		e.rows(want, first)
		in := decoder{rest: e.bytes}
		in.rows(&got)
		ct.OK(t, in.err)
		ct.Equal(t, "batch", &got, want)
	}
}

func FuzzRows(f *testing.F) {
	whole := changes(f)
	var e encoder
	e.rows(whole, 20)
	f.Add(e.bytes)
	f.Fuzz(func(t *testing.T, message []byte) {
		var b hostabi.Batch
		b.Reset(whole.Schema)
		in := decoder{rest: message}
		in.rows(&b)
		for i := range b.Columns {
			ct.Equal(t, "values", b.Columns[i].Len, b.Rows)
			for row := range b.Rows {
				_ = b.Columns[i].Raw(row) // which panics if it is out of bounds
			}
		}
	})
}
