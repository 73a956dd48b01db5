//go:build unix

package db2_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
)

const root = "../../../.."

// offline runs a command that can download no module, and returns its output.
func offline(env []string, name string, args ...string) (string, error) {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = root, append(append(os.Environ(), "GOPROXY=off", "GONOPROXY=none", "DB2CODEPAGE=819"), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestMakeDB2(t *testing.T) {
	if strings.Contains(os.Getenv("MILLRACE_TEST_WITHOUT"), "gcc") && os.Getenv("CI") == "" {
		t.Skip("a C compiler could not be installed")
	}
	dir := t.TempDir()
	home, binary := filepath.Join(dir, "IBM client"), filepath.Join(dir, "bin", "engine-db2")
	save := func(path, text string) string {
		ct.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
		ct.OK(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	run := func(succeeds bool, env []string, name string, args ...string) string {
		t.Helper()
		out, err := offline(env, name, args...)
		if (err == nil) != succeeds {
			t.Fatalf("%s %s: %v\n%s", name, args, err, out)
		}
		return out
	}
	makeWith := func(succeeds bool, target string, env ...string) string {
		t.Helper()
		return run(succeeds, env, "make", target, "IBM_DB_HOME="+home, "DB2_OUTPUT="+binary, "DB2_DRIVER=engine/internal/connector/db2/testdata/standin")
	}
	ct.Mentions(t, run(false, nil, "make", "db2", "IBM_DB_HOME="), "set IBM_DB_HOME")
	ct.Mentions(t, makeWith(false, "db2"), "no include/sqlcli.h")

	save(home+"/include/sqlcli.h", "const char *code_page(void);\n")
	source := save(home+"/lib/db2.c", "#include <stdlib.h>\nconst char *code_page(void) { return getenv(\"DB2CODEPAGE\"); }\n")
	run(true, nil, "cc", "-shared", "-fPIC", "-o", home+"/lib/libdb2.so", source)
	modules := func() string {
		return string(ct.Must(os.ReadFile(root+"/go.mod"))) + string(ct.Must(os.ReadFile(root+"/go.sum")))
	}
	before := modules()
	makeWith(true, "db2")
	ct.Equal(t, "the module files changed, or name the driver", modules() != before || strings.Contains(before, "ibmdb"), false)

	job := save(dir+"/trace.yaml", "pipelines: [{from: 'db2://me:hunter2@127.0.0.1/SAMPLE', to: 'sqlite:"+dir+"/t.db', tables: ['*']}]")
	ct.Mentions(t, run(false, nil, binary, "run", job), `the stand-in saw the arguments ["engine"] and the code page 1208`, "DATABASE=SAMPLE;", "PWD=***;")
	ct.Mentions(t, makeWith(false, "db2-test", "MILLRACE_TEST_DB2=db2://127.0.0.1/GIVEN"), "FAIL: TestSuite/catalog", "DATABASE=GIVEN;")

	// A guard that comes too late must fail the build.
	late := save(dir+"/late.go", "package guard\nfunc Release() {}\n")
	overlay := save(dir+"/overlay.json", `{"Replace": {"engine/_db2/guard/guard.go": "`+late+`"}}`)
	ct.OK(t, os.Remove(binary))
	ct.Mentions(t, makeWith(false, "db2", "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+overlay), "could log passwords")
	_, err := os.Stat(binary)
	ct.Equal(t, "no binary is left", os.IsNotExist(err), true)
}
