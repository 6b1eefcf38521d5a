// Package credentials reads JWTs, seeds and certificates from text files. Its
// errors name the source and never quote its content.
package credentials

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/nats-io/nkeys"
)

// Source is text that holds a secret. It is read again for each use.
type Source struct {
	name string
	read func() ([]byte, error) // returns a copy, which is wiped after use
}

// File is the file at path, in which a leading "~/" is the home directory.
func File(path string) Source {
	return Source{fmt.Sprintf("file %q", path), func() ([]byte, error) {
		inHome, ok := strings.CutPrefix(filepath.ToSlash(path), "~/")
		if !ok {
			return os.ReadFile(path)
		}
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		return os.ReadFile(filepath.Join(home, inHome))
	}}
}

// Bytes is text given directly; name says what it is.
func Bytes(name string, text []byte) Source {
	text = bytes.Clone(text)
	return Source{name, func() ([]byte, error) { return bytes.Clone(text), nil }}
}

// readNormalized returns the text without what editors and pasting add to it: a byte
// order mark, indentation, blank lines and other line endings.
func (s Source) readNormalized() ([]byte, error) {
	raw, err := s.read()
	if err != nil {
		return nil, fmt.Errorf("nats: reading %s: %w", s.name, err)
	}
	defer clear(raw)
	text := make([]byte, 0, len(raw)+1)
	isBreak := func(r rune) bool { return r == '\r' || r == '\n' }
	for line := range bytes.FieldsFuncSeq(bytes.TrimPrefix(raw, []byte("\ufeff")), isBreak) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			text = append(append(text, line...), '\n')
		}
	}
	return text, nil
}

func (s Source) newMissingError(what string) error {
	return fmt.Errorf("nats: %s holds no %s as UTF-8 text", s.name, what)
}

var jwtPattern = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w=-]+$`)

// JWT returns the user JWT, bare or from a creds file.
func (s Source) JWT() (string, error) {
	text, err := s.readNormalized()
	if err != nil {
		return "", err
	}
	defer clear(text)
	// Text without markers comes back whole, so the pattern check is what keeps a
	// seed from being sent to the server.
	jwt, err := nkeys.ParseDecoratedJWT(text)
	if jwt = strings.TrimSpace(jwt); err != nil || !jwtPattern.MatchString(jwt) {
		return "", s.newMissingError("user JWT")
	}
	return jwt, nil
}

// withKey calls use with the user seed, bare or from a creds file.
func (s Source) withKey[T any](use func(nkeys.KeyPair) (T, error)) (result T, err error) {
	text, err := s.readNormalized()
	if err != nil {
		return result, err
	}
	defer clear(text)
	key, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return result, fmt.Errorf("%w: %w", s.newMissingError("valid user seed (SU...)"), err)
	}
	defer key.Wipe()
	return use(key)
}

// PublicKey returns the public key of the user seed.
func (s Source) PublicKey() (string, error) { return s.withKey(nkeys.KeyPair.PublicKey) }

// Sign signs a server's nonce with the user seed.
func (s Source) Sign(nonce []byte) ([]byte, error) {
	return s.withKey(func(key nkeys.KeyPair) ([]byte, error) {
		if key.Algorithm().IsPostQuantum() {
			return key.SignWithContext(nonce, nkeys.ContextClientAuthNonceV1)
		}
		return key.Sign(nonce)
	})
}

// LoadCertificate returns the PEM certificate in cert with the PEM key in key.
func LoadCertificate(cert, key Source) (tls.Certificate, error) {
	certPEM, err := cert.readNormalized()
	if err != nil {
		return tls.Certificate{}, err
	}
	keyPEM, err := key.readNormalized()
	if err != nil {
		return tls.Certificate{}, err
	}
	defer clear(keyPEM)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return pair, fmt.Errorf("nats: client certificate %s with key %s: %w", cert.name, key.name, err)
	}
	return pair, nil
}

// LoadRootCAs returns the PEM certificates in the files.
func LoadRootCAs(paths []string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	for _, path := range paths {
		source := File(path)
		text, err := source.readNormalized()
		if err != nil {
			return nil, err
		}
		if !pool.AppendCertsFromPEM(text) {
			return nil, source.newMissingError("PEM certificate")
		}
	}
	return pool, nil
}
