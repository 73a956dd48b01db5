package builtin

import (
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestDigestIsTheModules(t *testing.T) {
	if want := fmt.Sprintf("%x", sha256.Sum256(Module())); Digest() != want {
		t.Errorf("the stamp gives %s, and the module has %s", Digest(), want)
	}
}
