package nats

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/url"

	"github.com/mayfly-go/nats/internal/credentials"
	"github.com/mayfly-go/nats/internal/wire"
)

// UserInfoCB returns a user name and a password.
type UserInfoCB func() (user, password string)

// AuthTokenHandler returns a token.
type AuthTokenHandler func() string

// UserJWTHandler returns a user JWT.
type UserJWTHandler func() (string, error)

// SignatureHandler returns the raw signature of a server's nonce. An ML-DSA key
// must sign under the context nkeys.ContextClientAuthNonceV1.
type SignatureHandler func(nonce []byte) ([]byte, error)

// UserInfo authenticates with a password, where the URL has no credentials.
func UserInfo(user, password string) Option {
	return newOption(func(o *Options) { o.User, o.Password = user, password })
}

// UserInfoHandler is [UserInfo] with new values for each attempt.
func UserInfoHandler(userInfo UserInfoCB) Option {
	return newOption(func(o *Options) { o.UserInfo = userInfo })
}

// Token authenticates with a token, where the URL has no credentials.
func Token(token string) Option { return newOption(func(o *Options) { o.Token = token }) }

// TokenHandler is [Token] with a new value for each attempt.
func TokenHandler(token AuthTokenHandler) Option {
	return newOption(func(o *Options) { o.TokenHandler = token })
}

// Nkey authenticates as the holder of a public NKey.
func Nkey(publicKey string, sign SignatureHandler) Option {
	return newOption(func(o *Options) { o.Nkey, o.SignatureCB, o.currentNkey = publicKey, sign, nil })
}

// NkeyOptionFromSeed authenticates with the user seed in a file, bare or between
// markers. The seed is read for each attempt and not kept in memory.
func NkeyOptionFromSeed(seedFile string) (Option, error) {
	seed := credentials.File(seedFile)
	publicKey, err := seed.PublicKey()
	if err != nil {
		return nil, err
	}
	return func(o *Options) error {
		o.Nkey, o.SignatureCB, o.currentNkey = publicKey, seed.Sign, seed.PublicKey
		return nil
	}, nil
}

// UserJWT authenticates with a JWT, fetched for each attempt.
func UserJWT(jwt UserJWTHandler, sign SignatureHandler) Option {
	return func(o *Options) error {
		if jwt == nil {
			return ErrNoUserCB
		}
		o.UserJWT, o.SignatureCB = jwt, sign
		return nil
	}
}

// UserCredentials authenticates with a creds file, or with a JWT file and a seed
// file. They are read for each attempt, so they can be replaced as they expire.
func UserCredentials(credsFile string, seedFile ...string) Option {
	return useCredentials(credentials.File(credsFile), credentials.File(getFirstOr(seedFile, credsFile)))
}

// UserCredentialBytes is [UserCredentials] with the files' content.
func UserCredentialBytes(creds []byte, seed ...[]byte) Option {
	return useCredentials(credentials.Bytes("the credentials argument", creds), credentials.Bytes("the seed argument", getFirstOr(seed, creds)))
}

// UserJWTAndSeed authenticates with a JWT and its seed.
func UserJWTAndSeed(jwt, seed string) Option {
	return UserCredentialBytes([]byte(jwt), []byte(seed))
}

func getFirstOr[T any](values []T, fallback T) T {
	if len(values) == 0 {
		return fallback
	}
	return values[0]
}

// useCredentials checks both sources now, so that a wrong path fails Connect even
// when no server can be reached.
func useCredentials(jwt, seed credentials.Source) Option {
	return func(o *Options) error {
		o.UserJWT, o.SignatureCB = jwt.JWT, seed.Sign
		_, jwtErr := jwt.JWT()
		_, seedErr := seed.PublicKey()
		return cmp.Or(jwtErr, seedErr)
	}
}

// buildConnect returns the CONNECT for one attempt. Credentials in the URL take precedence.
func (o *Options) buildConnect(urlUser *url.Userinfo, info *wire.Info) (*wire.Connect, error) {
	if o.NoEcho && info.Proto < 1 {
		return nil, ErrNoEchoNotSupported
	}
	c := &wire.Connect{
		Name: o.Name, Lang: LangString, Version: Version, Protocol: 1,
		Echo: !o.NoEcho, Headers: info.Headers, NoResponders: info.Headers,
	}
	switch password, hasPassword := urlUser.Password(); {
	case hasPassword:
		c.User, c.Password = urlUser.Username(), password
	case urlUser.Username() != "":
		c.Token = urlUser.Username()
	case o.UserInfo != nil:
		c.User, c.Password = o.UserInfo()
		c.Token = o.Token
	default:
		c.User, c.Password, c.Token = o.User, o.Password, o.Token
	}
	if o.TokenHandler != nil {
		if c.Token != "" {
			return nil, ErrTokenAlreadySet
		}
		c.Token = o.TokenHandler()
	}
	return c, o.addSignature(c, info.Nonce)
}

// addSignature adds the JWT or NKey to c, with a signature of nonce.
func (o *Options) addSignature(c *wire.Connect, nonce string) (err error) {
	switch {
	case o.UserJWT != nil:
		c.JWT, err = o.UserJWT()
	case o.Nkey == "":
		return nil
	case nonce == "":
		return ErrNkeysNotSupported
	case o.currentNkey != nil:
		c.Nkey, err = o.currentNkey()
	default:
		c.Nkey = o.Nkey
	}
	if err != nil {
		return err
	}
	signature, err := o.SignatureCB([]byte(nonce))
	if err != nil {
		return fmt.Errorf("nats: signing the server's nonce: %w", err)
	}
	c.Signature = base64.RawURLEncoding.EncodeToString(signature)
	return nil
}
