package peer

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const crewName = "crew.millrace"

// siteName is what a site's certificate must be for.
func siteName(site string) string { return site + ".site.millrace" }

func mutual(own tls.Certificate, trusted *x509.CertPool) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{own}, RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert}
}

func template(name string, from, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
}

// crewConfig has the same certificate on every worker of a cluster, and trusts that alone.
func (id Identity) crewConfig() (*tls.Config, error) {
	seed := sha256.Sum256(append([]byte(crewName), id.Secret...))
	key, t := ed25519.NewKeyFromSeed(seed[:]), template(crewName, time.Unix(0, 0), time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
	t.SerialNumber = big.NewInt(1)
	der, err := x509.CreateCertificate(rand.Reader, t, t, key.Public(), key)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificatePEM(der))
	config := mutual(tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, trusted)
	config.ServerName = crewName
	return config, nil
}

// siteConfig takes the bundle's first certificate as its own, and trusts the others.
func (id Identity) siteConfig() (*tls.Config, error) {
	if id.Bundle == nil {
		return nil, fmt.Errorf("a worker at the site %q has no certificate, which a link between sites needs: make them with `engine certs`, and pass its file as --certificate", id.Site)
	}
	own, err := tls.X509KeyPair(id.Bundle, id.Bundle)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	for _, der := range own.Certificate[1:] {
		trusted.AppendCertsFromPEM(certificatePEM(der))
	}
	return mutual(own, trusted), nil
}

// CheckBundle refuses one that other sites would refuse, and returns when it expires.
func (id Identity) CheckBundle() (time.Time, error) {
	config, err := id.siteConfig()
	if err != nil {
		return time.Time{}, fmt.Errorf("%w; it must be a site's file from `engine certs`", err)
	}
	leaf := config.Certificates[0].Leaf
	if _, err := leaf.Verify(x509.VerifyOptions{DNSName: siteName(id.Site), Roots: config.RootCAs}); err != nil {
		return leaf.NotAfter, fmt.Errorf("it is no good for the site %q (%w): make one with `engine certs`", id.Site, err)
	}
	return leaf.NotAfter, nil
}

// AuthorityFile is the name of the file that signs the others, and that no worker needs.
const AuthorityFile = "authority.key"

// MakeCertificates writes SITE.pem for each site, with its certificate, the authority's and its key. It
// makes the folder and the authority unless they are there, so a later call can add or renew a site.
func MakeCertificates(dir string, sites []string, life time.Duration) (paths []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// A machine whose clock is behind must not refuse them.
	from, path := time.Now().Add(-24*time.Hour), filepath.Join(dir, AuthorityFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		t := &x509.Certificate{Subject: pkix.Name{CommonName: "Millrace sites"}, NotBefore: from, NotAfter: from.AddDate(100, 0, 0), IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign}
		if err := issue(path, t, nil); err != nil {
			return nil, err
		}
	}
	authority, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, site := range sites {
		paths = append(paths, filepath.Join(dir, site+".pem"))
		if err := issue(paths[len(paths)-1], template(siteName(site), from, time.Now().Add(life)), &authority); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// issue writes a new key with its certificate, which signs itself if there is no authority.
func issue(path string, t *x509.Certificate, authority *tls.Certificate) error {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	parent, signer, chain := t, crypto.PrivateKey(key), []byte(nil)
	if authority != nil {
		parent, signer, chain = authority.Leaf, authority.PrivateKey, certificatePEM(authority.Leaf.Raw)
	}
	der, err := x509.CreateCertificate(rand.Reader, t, parent, public, signer)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return os.WriteFile(path, slices.Concat(certificatePEM(der), chain, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})), 0o600)
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
