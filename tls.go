package nats

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/mayfly-go/nats/internal/credentials"
)

// TLSCertHandler returns the client's certificate.
type TLSCertHandler func() (tls.Certificate, error)

// RootCAsHandler returns the certificate authorities that the client trusts.
type RootCAsHandler func() (*x509.CertPool, error)

// Secure requires TLS with every server, using config if one is given.
// Certificates are verified unless config says otherwise.
func Secure(config ...*tls.Config) Option {
	return func(o *Options) error {
		if len(config) > 1 {
			return ErrMultipleTLSConfigs
		}
		o.Secure = true
		if len(config) == 1 {
			o.TLSConfig = config[0]
		}
		return nil
	}
}

// TLSHandshakeFirst requires TLS before the server's INFO, as servers with
// handshake_first expect.
func TLSHandshakeFirst() Option {
	return newOption(func(o *Options) { o.Secure, o.TLSHandshakeFirst = true, true })
}

// RootCAs requires TLS, trusting the authorities in the PEM files. They are
// read for each attempt.
func RootCAs(files ...string) Option {
	return ClientTLSConfig(nil, func() (*x509.CertPool, error) { return credentials.LoadRootCAs(files) })
}

// ClientCert requires TLS, presenting the certificate in the PEM files. They are
// read for each attempt.
func ClientCert(certFile, keyFile string) Option {
	return ClientTLSConfig(func() (tls.Certificate, error) {
		return credentials.LoadCertificate(credentials.File(certFile), credentials.File(keyFile))
	}, nil)
}

// ClientTLSConfig requires TLS, calling the functions once to check them and
// then for each attempt. One of them may be nil.
func ClientTLSConfig(cert TLSCertHandler, rootCAs RootCAsHandler) Option {
	return func(o *Options) error {
		if cert == nil && rootCAs == nil {
			return ErrClientCertOrRootCAsRequired
		}
		o.Secure = true
		if cert != nil {
			o.TLSCertCB = cert
		}
		if rootCAs != nil {
			o.RootCAsCB = rootCAs
		}
		_, err := (&Options{TLSCertCB: cert, RootCAsCB: rootCAs}).buildTLSConfig("")
		return err
	}
}

func (o *Options) requiresTLS() bool {
	return o.Secure || o.TLSHandshakeFirst || o.TLSConfig != nil || o.TLSCertCB != nil || o.RootCAsCB != nil
}

// buildTLSConfig returns the configuration for one handshake with the named server.
func (o *Options) buildTLSConfig(serverName string) (*tls.Config, error) {
	config := o.TLSConfig.Clone()
	if config == nil {
		config = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if config.ServerName == "" {
		config.ServerName = serverName
	}
	if o.TLSCertCB != nil {
		cert, err := o.TLSCertCB()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{cert}
	}
	if o.RootCAsCB != nil {
		roots, err := o.RootCAsCB()
		if err != nil {
			return nil, err
		}
		config.RootCAs = roots
	}
	return config, nil
}
