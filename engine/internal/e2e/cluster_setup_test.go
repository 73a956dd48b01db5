package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	ct "github.com/millrace-sync/millrace/engine/internal/connector/connectortest"
	"github.com/millrace-sync/millrace/engine/internal/testdb"
)

// tlsFront puts mutual TLS before an address, since Temporal's development server has none.
func tlsFront(t *testing.T, to, bundle string) string {
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(ct.Must(os.ReadFile(bundle)))
	listener := ct.Must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{ct.Must(tls.LoadX509KeyPair(bundle, bundle))}, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert, NextProtos: []string{"h2"},
	}))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", to)
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(near, far); hangUp(near, far) }()
			go func() { _, _ = io.Copy(far, near); hangUp(near, far) }()
		}
	}()
	return listener.Addr().String()
}

func TestANamespaceOverTLS(t *testing.T) {
	t.Parallel()
	c, dir := newCluster(t), makeCertificates(t, "temporal", "client")
	ct.Must(c.temporal.Ask(t.Context(), "operator", "namespace", "create", "--namespace", "other"))
	client, key := filepath.Join(dir, "client.pem"), savedJob(t, "cluster.key", strings.Repeat("5a", 32))
	common := []string{"--temporal", tlsFront(t, c.temporal.Addr(), filepath.Join(dir, "temporal.pem")), "--cluster-key", key, "--temporal-ca", client, "--temporal-server-name", "temporal.site.millrace"}
	engine(t, "", append([]string{"cluster"}, common...)...).exits(1).says("reach Temporal")
	common = append(common, "--temporal-cert", client, "--temporal-key", client)
	engine(t, "", append([]string{"cluster", "--namespace", "absent"}, common...)...).exits(1).says("--namespace")
	common = append(common, "--namespace", "other")
	startProcess(t, engineProcess(append([]string{"worker", "--data", "data"}, common...)...)).awaitText("stderr", "is ready")
	engine(t, "", append([]string{"run", helloJob(t)}, common...)...).exits(0).prints("hi", "hi")
}

func helloJob(t *testing.T) string {
	return savedJob(t, "hello.json", jsonOf(datax(step("streamreader", obj{"sliceRecordCount": 2, "column": []obj{{"type": "string", "value": "hi"}}}), printer())))
}

func TestTheManifestUsesRealFlags(t *testing.T) {
	var set struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Args []string } }
			}
		}
	}
	succeeds(t, yaml.Unmarshal(ct.Must(os.ReadFile("../../../deploy/kubernetes.yaml")), &set))
	// It gets as far as its files, and connects to nothing.
	engine(t, "", set.Spec.Template.Spec.Containers[0].Args...).exits(2).says("--certificate: open /secrets/east.pem")
}

func TestClusterFlags(t *testing.T) {
	job := helloJob(t)
	for _, c := range [][]string{
		{"is for --temporal", "run", job, "--namespace", "x"},
		{"--detach is for", "copy", "sqlite:a", "sqlite:b", "--detach"},
		{"not both", "run", job, "--temporal", "127.0.0.1:1", "--server", "http://127.0.0.1:1"},
		{"at least 1s", "verify", job, "--temporal", "127.0.0.1:1", "--heartbeat-timeout", "1ms"},
		{"takes Temporal's address", "worker"},
		{"need --site", "worker", "--temporal", "127.0.0.1:1", "--advertise-public", "127.0.0.1"},
		{"--records-per-second", "worker", "--temporal", "127.0.0.1:1", "--records-per-second", "fast"},
	} {
		engine(t, "", c[1:]...).exits(2).says(c[0])
	}
	engine(t, "", "cluster", "--temporal", "127.0.0.1:1", "--cluster-key", filepath.Join(t.TempDir(), "none")).exits(1).says("the cluster's key")
}

func TestAWorkerWaitsForTemporalAndRunsAreBalanced(t *testing.T) {
	t.Parallel()
	server, err := testdb.StartTemporal()
	succeeds(t, err)
	t.Cleanup(func() { _ = server.Close() })
	server.Kill()
	c := clusterOn(t, server)
	c.launch("a")
	succeeds(t, server.Launch())
	c.awaitWorkers("a")
	slow := func(n int) string {
		return c.owner(c.call("run", helloJob(t), "--records-per-second", fmt.Sprint("0.00", n)))
	}
	slow(1)
	slow(2)
	slow(3)
	c.worker("b")
	c.workers["a"].awaitIn(c.list, "3 of 64")
	if owners := slow(4) + slow(5) + slow(6); strings.Count(owners, "b") < 2 {
		t.Errorf("the runs went to %s:\n%s", owners, c.list())
	}
}
