package natscontext

import (
	"errors"
	"fmt"
	"os"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
)

// ErrUnsupportedSetting is matched when a context has a setting that this package
// cannot honor. The error's text names the setting.
var ErrUnsupportedSetting = errors.New("unsupported setting")

// Settings are the content of a context. An empty field is unset. In file paths,
// a leading "~/" is the home directory.
type Settings struct {
	// Description is not used.
	Description string `json:"description"`
	// URL lists servers, separated by commas. The default is [nats.DefaultURL].
	URL string `json:"url"`
	// SocksProxy is a SOCKS5 proxy, as host:port or a socks5:// URL, which may
	// have a user and a password. The proxy resolves server names.
	SocksProxy string `json:"socks_proxy"`
	// InboxPrefix is the argument of [nats.CustomInboxPrefix].
	InboxPrefix string `json:"inbox_prefix"`

	// User and Password take precedence over Creds, UserJWT and NKey.
	User     string `json:"user"`
	Password string `json:"password"`
	// Creds is the path of a credentials file, in which environment variables are
	// expanded. It takes precedence over UserJWT and NKey.
	Creds string `json:"creds"`
	// UserJWT is a literal JWT. Its seed is the literal UserSeed or the file NKey;
	// with neither, it must be a bearer token.
	UserJWT  string `json:"user_jwt"`
	UserSeed string `json:"user_seed"`
	// NKey is the path of a file with a user seed.
	NKey string `json:"nkey"`
	// Token is sent in addition to any other credentials.
	Token string `json:"token"`

	// Cert and Key are the paths of the client certificate and its key.
	Cert string `json:"cert"`
	Key  string `json:"key"`
	// CA is the path of the certificate authorities to trust.
	CA string `json:"ca"`
	// TLSFirst selects [nats.TLSHandshakeFirst].
	TLSFirst bool `json:"tls_first"`

	// JSDomain or JSAPIPrefix is applied by [Settings.JetStream].
	JSDomain    string `json:"jetstream_domain"`
	JSAPIPrefix string `json:"jetstream_api_prefix"`
	// JSEventPrefix is for applications that subscribe to advisories.
	JSEventPrefix string `json:"jetstream_event_prefix"`

	// NSCLookup asks the nsc program for URL and Creds. It is unsupported unless
	// both are set, in which case it has no effect.
	NSCLookup string `json:"nsc"`
	// WinCertStoreType selects a Windows certificate store. It is unsupported.
	WinCertStoreType string `json:"windows_cert_store"`
}

// Connect is [Load] followed by [Settings.Connect].
func Connect(name string, opts ...nats.Option) (*nats.Conn, Settings, error) {
	settings, err := Load(name)
	if err != nil {
		return nil, Settings{}, err
	}
	nc, err := settings.Connect(opts...)
	return nc, settings, err
}

// Connect connects to s.URL with [Settings.Options] followed by opts.
func (s Settings) Connect(opts ...nats.Option) (*nats.Conn, error) {
	own, err := s.Options()
	if err != nil {
		return nil, err
	}
	return nats.Connect(s.URL, append(own, opts...)...)
}

// JetStream returns a JetStream handle on nc for the context's domain or API prefix.
func (s Settings) JetStream(nc *nats.Conn, opts ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	switch {
	case s.JSDomain != "" && s.JSAPIPrefix != "":
		return nil, newSettingError("jetstream_api_prefix", errors.New("cannot be combined with jetstream_domain"))
	case s.JSDomain != "":
		return jetstream.NewWithDomain(nc, s.JSDomain, opts...)
	case s.JSAPIPrefix != "":
		return jetstream.NewWithAPIPrefix(nc, s.JSAPIPrefix, opts...)
	}
	return jetstream.New(nc, opts...)
}

// Options returns the connection options for every setting but URL. An option
// whose file cannot be read fails with an error that names its setting.
func (s Settings) Options() ([]nats.Option, error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	var opts []nats.Option
	add := func(setting string, isSet bool, opt nats.Option) {
		if isSet {
			opts = append(opts, func(o *nats.Options) error { return newSettingError(setting, opt(o)) })
		}
	}
	switch {
	case s.User != "":
		add("user", true, nats.UserInfo(s.User, s.Password))
	case s.Creds != "":
		add("creds", true, s.applyCreds)
	case s.UserJWT != "":
		add("user_jwt", true, s.applyUserJWT)
	default:
		add("nkey", s.NKey != "", s.applyNKey)
	}
	add("token", s.Token != "", nats.Token(s.Token))
	add("cert", s.Cert != "", nats.ClientCert(s.Cert, s.Key))
	add("ca", s.CA != "", nats.RootCAs(s.CA))
	add("tls_first", s.TLSFirst, nats.TLSHandshakeFirst())
	add("inbox_prefix", s.InboxPrefix != "", nats.CustomInboxPrefix(s.InboxPrefix))
	add("socks_proxy", s.SocksProxy != "", s.applySocksProxy)
	return opts, nil
}

func (s Settings) validate() error {
	switch {
	case s.NSCLookup != "" && (s.URL == "" || s.Creds == ""):
		return newSettingError("nsc", fmt.Errorf("%w: it requires running the nsc program; set url and creds instead", ErrUnsupportedSetting))
	case s.WinCertStoreType != "":
		return newSettingError("windows_cert_store", fmt.Errorf("%w: set cert and key to PEM files instead", ErrUnsupportedSetting))
	case s.Password != "" && s.User == "":
		return newSettingError("password", errors.New("requires user"))
	case s.UserSeed != "" && s.UserJWT == "":
		return newSettingError("user_seed", errors.New("requires user_jwt"))
	case s.Cert != "" && s.Key == "":
		return newSettingError("cert", errors.New("requires key"))
	case s.Key != "" && s.Cert == "":
		return newSettingError("key", errors.New("requires cert"))
	}
	return nil
}

// newSettingError returns err with the JSON key of its setting, or nil if err is nil.
func newSettingError(setting string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("natscontext: %s: %w", setting, err)
}

// applyCreds rejects an unset variable, whose empty expansion could name another file.
func (s Settings) applyCreds(o *nats.Options) (err error) {
	path := os.Expand(s.Creds, func(name string) string {
		value, ok := os.LookupEnv(name)
		if !ok {
			err = fmt.Errorf("environment variable %s is unset", name)
		}
		return value
	})
	if err != nil {
		return err
	}
	return nats.UserCredentials(path)(o)
}

func (s Settings) applyNKey(o *nats.Options) error {
	opt, err := nats.NkeyOptionFromSeed(s.NKey)
	if err != nil {
		return err
	}
	return opt(o)
}

func (s Settings) applyUserJWT(o *nats.Options) error {
	if s.UserSeed != "" {
		return nats.UserJWTAndSeed(s.UserJWT, s.UserSeed)(o)
	}
	sign := func([]byte) ([]byte, error) { return nil, nil } // A bearer token needs no signature.
	if s.NKey != "" {
		var nkeyOptions nats.Options
		if err := s.applyNKey(&nkeyOptions); err != nil {
			return fmt.Errorf("its seed in nkey: %w", err)
		}
		sign = nkeyOptions.SignatureCB
	}
	return nats.UserJWT(func() (string, error) { return s.UserJWT, nil }, sign)(o)
}
