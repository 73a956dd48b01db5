package link

import (
	"log/slog"
	"strings"
	"testing"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
)

func TestAFarEndThatIsMadeAnewRepeatsNoLine(t *testing.T) {
	env, log := ct.NewEnv(1)
	r, first, second := new(Sites).remote("far", env.Log, nil), new(instance), new(instance)
	var pending lines
	far := slog.New(lineHandler{lines: &pending}).With("a", 1).WithGroup("g")
	for i, from := range []*instance{first, first, second, second} {
		far.Warn("careful", "b", 2)
		r.note(from, asides{Lines: pending.take()})
		ct.Equal(t, "lines", strings.Count(log.String(), "level=WARN msg=careful a=1 g.b=2"), []int{1, 2, 2, 3}[i])
	}
}
