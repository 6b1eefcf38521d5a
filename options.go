package nats

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/mayfly-go/nats/internal/wire"
)

// What a client tells a server about itself.
const (
	Version    = "0.2.0"
	LangString = "go"
)

// The defaults of [Options] and of a subscription's limits.
const (
	DefaultURL                  = "nats://127.0.0.1:4222"
	DefaultPort                 = 4222
	DefaultTimeout              = 2 * time.Second
	DefaultMaxReconnect         = -1 // unlimited
	DefaultReconnectWait        = 2 * time.Second
	DefaultReconnectJitter      = 100 * time.Millisecond
	DefaultReconnectJitterTLS   = time.Second
	DefaultReconnectBufSize     = 8 << 20
	DefaultPingInterval         = 15 * time.Second
	DefaultMaxPingOut           = 2
	DefaultDrainTimeout         = 30 * time.Second
	DefaultFlusherTimeout       = time.Minute
	DefaultWriteBufSize         = 32 << 10
	DefaultMaxControlLine       = 4096
	DefaultMaxChanLen           = 64 << 10
	DefaultSubPendingMsgsLimit  = 500_000
	DefaultSubPendingBytesLimit = 64 << 20
)

// Options configures a connection. Start from [GetDefaultOptions], or pass
// [Option] values to [Connect]. Each field is described at the Option that sets it.
type Options struct {
	// Url and Servers together name the servers. Each entry may be a
	// comma-separated list.
	Url     string //nolint:revive // The name is nats.go's.
	Servers []string

	Name           string        // see [Name]
	NoEcho         bool          // see [NoEcho]
	InboxPrefix    string        // see [CustomInboxPrefix]
	SubChanLen     int           // see [SyncQueueLen]
	MaxControlLine int           // see [MaxControlLine]
	DrainTimeout   time.Duration // see [DrainTimeout]
	Logger         *slog.Logger  // see [Logger]
	Middleware     []Middleware  // see [Use]

	WriteBufferSize int           // see [WriteBufferSize]
	FlusherTimeout  time.Duration // see [FlusherTimeout]

	Timeout           time.Duration         // see [Timeout]
	CustomDialer      CustomDialer          // see [SetCustomDialer]
	InProcessServer   InProcessConnProvider // see [InProcessServer]
	SkipHostLookup    bool                  // see [SkipHostLookup]
	AllowMultipathTCP *bool                 // see [MultipathTCP]

	Compression                       bool                    // see [Compression]
	ProxyPath                         string                  // see [ProxyPath]
	WebSocketConnectionHeaders        http.Header             // see [WebSocketConnectionHeaders]
	WebSocketConnectionHeadersHandler WebSocketHeadersHandler // see [WebSocketConnectionHeadersHandler]

	// Setting any of these five requires TLS with every server.
	Secure            bool           // see [Secure]
	TLSConfig         *tls.Config    // see [Secure]
	TLSCertCB         TLSCertHandler // see [ClientTLSConfig]
	RootCAsCB         RootCAsHandler // see [ClientTLSConfig]
	TLSHandshakeFirst bool           // see [TLSHandshakeFirst]

	User         string           // see [UserInfo]
	Password     string           // see [UserInfo]
	UserInfo     UserInfoCB       // see [UserInfoHandler]
	Token        string           // see [Token]
	TokenHandler AuthTokenHandler // see [TokenHandler]
	Nkey         string           // see [Nkey]
	UserJWT      UserJWTHandler   // see [UserJWT]
	SignatureCB  SignatureHandler // see [Nkey] and [UserJWT]

	AllowReconnect          bool                     // see [NoReconnect]
	RetryOnFailedConnect    bool                     // see [RetryOnFailedConnect]
	MaxReconnect            int                      // see [MaxReconnects]
	ReconnectWait           time.Duration            // see [ReconnectWait]
	ReconnectJitter         time.Duration            // see [ReconnectJitter]
	ReconnectJitterTLS      time.Duration            // see [ReconnectJitter]
	CustomReconnectDelayCB  ReconnectDelayHandler    // see [CustomReconnectDelay]
	ReconnectToServerCB     ReconnectToServerHandler // see [ReconnectToServer]
	ReconnectBufSize        int                      // see [ReconnectBufSize]
	NoRandomize             bool                     // see [DontRandomize]
	IgnoreDiscoveredServers bool                     // see [IgnoreDiscoveredServers]
	PingInterval            time.Duration            // see [PingInterval]
	MaxPingsOut             int                      // see [MaxPingsOutstanding]

	AsyncErrorCB                ErrHandler     // see [ErrorHandler]
	ConnectedCB                 ConnHandler    // see [ConnectHandler]
	DisconnectedErrCB           ConnErrHandler // see [DisconnectErrHandler]
	ReconnectErrCB              ConnErrHandler // see [ReconnectErrHandler]
	ReconnectedCB               ConnHandler    // see [ReconnectHandler]
	DiscoveredServersCB         ConnHandler    // see [DiscoveredServersHandler]
	LameDuckModeHandler         ConnHandler    // see [LameDuckModeHandler]
	ClosedCB                    ConnHandler    // see [ClosedHandler]
	NoCallbacksAfterClientClose bool           // see [NoCallbacksAfterClientClose]

	currentNkey func() (string, error) // rereads Nkey from its seed file
}

// GetDefaultOptions returns the options that [Connect] starts from.
func GetDefaultOptions() Options {
	return Options{
		AllowReconnect:     true,
		MaxReconnect:       DefaultMaxReconnect,
		ReconnectWait:      DefaultReconnectWait,
		ReconnectJitter:    DefaultReconnectJitter,
		ReconnectJitterTLS: DefaultReconnectJitterTLS,
		PingInterval:       DefaultPingInterval,
		FlusherTimeout:     DefaultFlusherTimeout,
	}.applyDefaults()
}

// applyDefaults returns o with defaults in the fields for which zero has no
// meaning. The result shares no slice or map with o.
func (o Options) applyDefaults() Options {
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, DefaultDrainTimeout)
	o.MaxPingsOut = cmp.Or(max(o.MaxPingsOut, 0), DefaultMaxPingOut)
	o.ReconnectBufSize = cmp.Or(o.ReconnectBufSize, DefaultReconnectBufSize)
	o.SubChanLen = cmp.Or(o.SubChanLen, DefaultMaxChanLen)
	o.WriteBufferSize = cmp.Or(o.WriteBufferSize, DefaultWriteBufSize)
	o.MaxControlLine = cmp.Or(o.MaxControlLine, DefaultMaxControlLine)
	o.Servers, o.Middleware = slices.Clone(o.Servers), slices.Clone(o.Middleware)
	o.WebSocketConnectionHeaders = o.WebSocketConnectionHeaders.Clone()
	return o
}

// validate checks the options together, however they were set.
func (o *Options) validate() error {
	const maxWriteBufferSize = 64 << 20
	switch {
	case o.Nkey != "" && o.UserJWT != nil:
		return ErrNkeyAndUser
	case o.Nkey != "" && o.SignatureCB == nil:
		return ErrNkeyButNoSigCB
	case o.UserJWT != nil && o.SignatureCB == nil:
		return ErrUserButNoSigCB
	case o.Token != "" && o.TokenHandler != nil:
		return ErrTokenAlreadySet
	case (o.User != "" || o.Password != "") && o.UserInfo != nil:
		return ErrUserInfoAlreadySet
	case len(o.WebSocketConnectionHeaders) > 0 && o.WebSocketConnectionHeadersHandler != nil:
		return ErrWebSocketHeadersAlreadySet
	case o.Timeout < 0 || o.DrainTimeout < 0:
		return newInvalidArgError("Timeout and DrainTimeout must not be negative, got %v and %v", o.Timeout, o.DrainTimeout)
	case o.SubChanLen < 0 || o.MaxControlLine < 0:
		return newInvalidArgError("SubChanLen and MaxControlLine must not be negative, got %d and %d", o.SubChanLen, o.MaxControlLine)
	case o.WriteBufferSize < 0 || o.WriteBufferSize > maxWriteBufferSize:
		return newInvalidArgError("WriteBufferSize must be between 0 and %d, got %d", maxWriteBufferSize, o.WriteBufferSize)
	case o.InboxPrefix != "":
		return validateInboxPrefix(o.InboxPrefix)
	}
	return nil
}

func validateInboxPrefix(prefix string) error {
	if !wire.ValidLiteral(prefix) {
		return newInvalidArgError("inbox prefix %q must be a subject without wildcards", prefix)
	}
	return nil
}

// Option changes the [Options] of a connection that is about to be made.
type Option func(*Options) error

// newOption returns an Option that cannot fail.
func newOption(set func(*Options)) Option {
	return func(o *Options) error {
		set(o)
		return nil
	}
}

// Name identifies the connection in the server's logs and monitoring.
func Name(name string) Option { return newOption(func(o *Options) { o.Name = name }) }

// NoEcho keeps the connection's own publishes from its subscriptions.
func NoEcho() Option { return newOption(func(o *Options) { o.NoEcho = true }) }

// CustomInboxPrefix replaces "_INBOX" at the start of reply subjects. The
// prefix is a subject without wildcards or a trailing dot.
func CustomInboxPrefix(prefix string) Option {
	return func(o *Options) error {
		o.InboxPrefix = prefix
		return validateInboxPrefix(prefix)
	}
}

// SyncQueueLen sets the message limit that sync subscriptions start with.
func SyncQueueLen(msgs int) Option { return newOption(func(o *Options) { o.SubChanLen = msgs }) }

// MaxControlLine matches a server whose max_control_line is not the default of
// 4096 bytes. Servers do not advertise it, and disconnect a client that sends a
// longer line, so calls that would send one fail.
func MaxControlLine(bytes int) Option {
	return newOption(func(o *Options) { o.MaxControlLine = bytes })
}

// DrainTimeout limits how long [Conn.Drain] takes.
func DrainTimeout(d time.Duration) Option { return newOption(func(o *Options) { o.DrainTimeout = d }) }

// Logger receives connection events, early warnings, panics, and errors that no
// [ErrorHandler] receives. The default is [slog.Default]. In normal operation
// nothing is logged above the debug level.
func Logger(l *slog.Logger) Option { return newOption(func(o *Options) { o.Logger = l }) }

// WriteBufferSize sets the size of the write buffer at low load. Under load
// buffers grow to 8 times that, and Publish waits while 16 times that is unsent.
func WriteBufferSize(bytes int) Option {
	return newOption(func(o *Options) { o.WriteBufferSize = bytes })
}

// FlusherTimeout limits how long Publish waits for buffer space, and how long a
// write may make no progress before the client disconnects. Zero disables the limit.
func FlusherTimeout(d time.Duration) Option {
	return newOption(func(o *Options) { o.FlusherTimeout = d })
}

// ReconnectDelayHandler returns the delay after the given number of
// failed passes over the servers, counting from 1.
type ReconnectDelayHandler func(attempts int) time.Duration

// ReconnectToServerHandler chooses the server for the next attempt from those
// below their attempt limit, and the delay before it. It also gets the INFO of
// the last server connected. A nil choice leaves that attempt to the default order.
type ReconnectToServerHandler func([]Server, ServerInfo) (*Server, time.Duration)

// NoReconnect closes the connection when its server connection fails.
func NoReconnect() Option { return newOption(func(o *Options) { o.AllowReconnect = false }) }

// RetryOnFailedConnect makes Connect return a reconnecting connection, instead
// of an error, when no server can be reached at first. Once one is, the
// [ConnectHandler] is called.
func RetryOnFailedConnect(retry bool) Option {
	return newOption(func(o *Options) { o.RetryOnFailedConnect = retry })
}

// MaxReconnects closes the connection once every server has failed that many
// times in a row. Each pass then waits the full [ReconnectWait]. The default,
// or any negative value, retries indefinitely.
func MaxReconnects(attempts int) Option {
	return newOption(func(o *Options) { o.MaxReconnect = attempts })
}

// ReconnectWait is the longest delay between passes over the servers, before
// jitter. Delays start at 20 ms and double up to it.
func ReconnectWait(d time.Duration) Option {
	return newOption(func(o *Options) { o.ReconnectWait = d })
}

// ReconnectJitter is the most that is added to each delay at random, without
// and with TLS. It never more than doubles a delay that is still growing.
func ReconnectJitter(plain, withTLS time.Duration) Option {
	return newOption(func(o *Options) { o.ReconnectJitter, o.ReconnectJitterTLS = plain, withTLS })
}

// CustomReconnectDelay computes the delays instead of [ReconnectWait] and [ReconnectJitter].
func CustomReconnectDelay(delay ReconnectDelayHandler) Option {
	return newOption(func(o *Options) { o.CustomReconnectDelayCB = delay })
}

// ReconnectToServer chooses the server for each attempt to reconnect.
func ReconnectToServer(choose ReconnectToServerHandler) Option {
	return newOption(func(o *Options) { o.ReconnectToServerCB = choose })
}

// ReconnectBufSize is how many bytes of publishes are buffered while
// disconnected. A negative size buffers none.
func ReconnectBufSize(bytes int) Option {
	return newOption(func(o *Options) { o.ReconnectBufSize = bytes })
}

// DontRandomize tries servers in the order given.
func DontRandomize() Option { return newOption(func(o *Options) { o.NoRandomize = true }) }

// IgnoreDiscoveredServers uses only the servers given, not those that a cluster advertises.
func IgnoreDiscoveredServers() Option {
	return newOption(func(o *Options) { o.IgnoreDiscoveredServers = true })
}

// PingInterval is how often the server is pinged. Zero or less disables keepalive.
func PingInterval(d time.Duration) Option { return newOption(func(o *Options) { o.PingInterval = d }) }

// MaxPingsOutstanding is how many pings in a row may go without any
// response before the client disconnects. Zero or less selects the default.
func MaxPingsOutstanding(pings int) Option {
	return newOption(func(o *Options) { o.MaxPingsOut = pings })
}
