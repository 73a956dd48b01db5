package cluster

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"

	"github.com/millrace-sync/millrace/engine/internal/keyfile"
)

// key is what makes callers and workers one cluster. It is the [converter.PayloadCodec] of all that they give Temporal.
type key struct {
	secret []byte
	// id tells it from another, and gives nothing away.
	id     string
	path   string
	aead   cipher.AEAD
	packer *zstd.Encoder
	opener *zstd.Decoder
}

// openKey makes only the default file: one that a flag names is meant to be another machine's, and a new key would find no workers.
func openKey(path string) (*key, error) {
	read := keyfile.Read
	if path == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return nil, fmt.Errorf("find the cluster's key: %w; name its file with --cluster-key", err)
		}
		path, read = filepath.Join(dir, "millrace", "cluster.key"), keyfile.ReadOrMake
	}
	secret, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("the cluster's key: %w", err)
	}
	k := newKey(secret)
	k.path = path
	return k, nil
}

func newKey(secret []byte) *key {
	k := &key{secret: secret}
	k.id = hex.EncodeToString(k.derive("id")[:4])
	// These fail only for a size or an option that is not ours.
	block, _ := aes.NewCipher(k.derive("payloads"))
	k.aead, _ = cipher.NewGCMWithRandomNonce(block)
	k.packer, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	k.opener, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	return k
}

// derive gives each use a key, or each text a name, from which nobody can work back.
func (k *key) derive(use string) []byte {
	mac := hmac.New(sha256.New, k.secret)
	mac.Write([]byte(use))
	return mac.Sum(nil)
}

func (k *key) converter() converter.DataConverter {
	return converter.NewCodecDataConverter(converter.GetDefaultDataConverter(), k)
}

// sealedEncoding has the version of how payloads are stored.
const sealedEncoding = "binary/millrace-1"

// Encode implements [converter.PayloadCodec].
func (k *key) Encode(payloads []*common.Payload) (sealed []*common.Payload, err error) {
	for _, p := range payloads {
		plain, err := p.Marshal()
		if err != nil {
			return nil, err
		}
		sealed = append(sealed, &common.Payload{
			Metadata: map[string][]byte{converter.MetadataEncoding: []byte(sealedEncoding)},
			Data:     k.aead.Seal(nil, nil, k.packer.EncodeAll(plain, nil), nil),
		})
	}
	return sealed, nil
}

// Decode implements [converter.PayloadCodec]. It refuses what is not sealed, so that access to Temporal is not enough to start a job.
func (k *key) Decode(sealed []*common.Payload) (payloads []*common.Payload, err error) {
	for _, s := range sealed {
		if encoding := string(s.GetMetadata()[converter.MetadataEncoding]); encoding != sealedEncoding {
			return nil, fmt.Errorf("a payload in Temporal is encoded as %.40q, which this release does not read", encoding)
		}
		plain, err := k.aead.Open(nil, nil, s.GetData(), nil)
		if err != nil {
			return nil, errors.New("a payload in Temporal is sealed with another key")
		}
		p := new(common.Payload)
		if plain, err = k.opener.DecodeAll(plain, nil); err == nil {
			err = p.Unmarshal(plain)
		}
		if err != nil {
			return nil, err
		}
		payloads = append(payloads, p)
	}
	return payloads, nil
}
