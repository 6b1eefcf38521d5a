package jetstream

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/core"
	"github.com/mayfly-go/nats/internal/wire"
)

// DefaultAPIPrefix starts the API's subjects, unless a domain or an import
// from another account moves them.
const DefaultAPIPrefix = "$JS.API."

// JetStream is one account's JetStream, reached through one connection. It
// holds nothing that needs closing.
type JetStream interface {
	Publisher
	StreamManager
	StreamConsumerManager
	KeyValueManager
	ObjectStoreManager

	// AccountInfo returns the account's usage and limits.
	AccountInfo(ctx context.Context) (*AccountInfo, error)
	// Conn returns the connection.
	Conn() *nats.Conn
	// Options returns the configuration.
	Options() JetStreamOptions
}

// Publisher stores messages in streams. No method changes the message it is given.
// A header value with a line break, or with leading or trailing whitespace,
// cannot be stored unchanged and fails with nats.ErrBadHeaderMsg.
type Publisher interface {
	// Publish returns once a stream has stored the message. After a timeout the
	// result is unknown: with WithMsgID, publishing it again is safe.
	Publish(ctx context.Context, subject string, data []byte, opts ...PublishOpt) (*PubAck, error)
	// PublishMsg is Publish with headers.
	PublishMsg(ctx context.Context, msg *nats.Msg, opts ...PublishOpt) (*PubAck, error)
	// PublishAtomic stores all of msgs, at consecutive sequences, or none of them.
	// They must belong to one stream with AllowAtomicPublish. The ack has the last
	// message's sequence. After a timeout it is unknown whether all or none were stored.
	PublishAtomic(ctx context.Context, msgs ...*nats.Msg) (*PubAck, error)

	// PublishAsync sends a message without waiting for its ack, and keeps data
	// until the future is resolved. If too many acks are outstanding or the write
	// buffer is full, it blocks for WithStallWait and then fails with
	// ErrTooManyStalledMsgs.
	//
	// The acknowledged messages of one subject are stored in publish order. One
	// that could be retried only out of order fails instead.
	PublishAsync(subject string, data []byte, opts ...PublishOpt) (PubAckFuture, error)
	// PublishMsgAsync is PublishAsync with headers.
	PublishMsgAsync(msg *nats.Msg, opts ...PublishOpt) (PubAckFuture, error)
	// PublishMsgAsyncWithContext is PublishMsgAsync with a context for middleware.
	// The deadline of ctx, if any, replaces the default stall wait. Once the call
	// has returned, ctx has no effect on the future.
	PublishMsgAsyncWithContext(ctx context.Context, msg *nats.Msg, opts ...PublishOpt) (PubAckFuture, error)
	// PublishAsyncPending is the number of unresolved futures.
	PublishAsyncPending() int
	// PublishAsyncComplete returns a channel that is closed once every future
	// is resolved, successfully or not, and the ack and error handlers have run.
	PublishAsyncComplete() <-chan struct{}
	// CleanupPublisher fails the unresolved futures with
	// ErrJetStreamPublisherClosed. Publishing still works afterwards.
	CleanupPublisher()
}

// StreamManager creates, finds and deletes streams.
type StreamManager interface {
	// CreateStream creates a stream. It succeeds if an identical one exists.
	CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error)
	// UpdateStream replaces the settings that StreamConfig has fields for.
	UpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error)
	// CreateOrUpdateStream updates the stream, or creates it if there is none.
	CreateOrUpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error)
	// Stream looks a stream up.
	Stream(ctx context.Context, name string) (Stream, error)
	// StreamNameBySubject returns the name of a stream that captures subject.
	StreamNameBySubject(ctx context.Context, subject string) (string, error)
	// DeleteStream deletes a stream with its messages and consumers.
	DeleteStream(ctx context.Context, name string) error
	// ListStreams lists the streams. Read to the end, or cancel ctx.
	ListStreams(ctx context.Context, opts ...StreamListOpt) StreamInfoLister
	// StreamNames lists the streams' names. Read to the end, or cancel ctx.
	StreamNames(ctx context.Context, opts ...StreamListOpt) StreamNameLister
}

// client implements JetStream.
type client struct {
	nc          *nats.Conn
	conn        *core.Conn
	prefix      string // ends in a dot
	opts        JetStreamOptions
	remoteLevel atomic.Pointer[remoteAPILevel]
	async       *asyncPublisher
	uploadCount atomic.Int32     // object puts in progress, which share uploadWindowBytes
	middleware  nats.PublishFunc // nil if the connection has no Publish middleware
}

// New returns the JetStream of nc's account. It sends nothing.
func New(nc *nats.Conn, opts ...JetStreamOpt) (JetStream, error) {
	return newClient(nc, JetStreamOptions{}, opts)
}

// NewWithDomain is New for the JetStream of a domain, such as a leaf node's.
func NewWithDomain(nc *nats.Conn, domain string, opts ...JetStreamOpt) (JetStream, error) {
	if domain == "" {
		return nil, newOptionError("domain must not be empty")
	}
	return newClient(nc, JetStreamOptions{Domain: domain}, opts)
}

// NewWithAPIPrefix is New for an API that was imported under apiPrefix.
func NewWithAPIPrefix(nc *nats.Conn, apiPrefix string, opts ...JetStreamOpt) (JetStream, error) {
	if apiPrefix == "" {
		return nil, newOptionError("apiPrefix must not be empty")
	}
	return newClient(nc, JetStreamOptions{APIPrefix: apiPrefix}, opts)
}

func newClient(nc *nats.Conn, options JetStreamOptions, opts []JetStreamOpt) (JetStream, error) {
	if nc == nil {
		return nil, nats.ErrInvalidConnection
	}
	options.DefaultTimeout = 5 * time.Second
	options.async = asyncOptions{maxPending: 4000, timeout: 30 * time.Second, stallWait: defaultStallWait}
	if err := applyOptions(&options, opts); err != nil {
		return nil, err
	}
	prefix, err := options.resolvePrefix()
	if err != nil {
		return nil, err
	}
	js := &client{nc: nc, conn: core.From(nc), prefix: prefix, opts: options, middleware: buildPublishChain(nc)}
	js.async = js.newAsyncPublisher(options.async)
	return js, nil
}

// resolvePrefix returns the API prefix that o selects, with its final dot.
func (o *JetStreamOptions) resolvePrefix() (string, error) {
	prefix := strings.TrimSuffix(cmp.Or(o.APIPrefix, DefaultAPIPrefix), ".")
	switch {
	case !wire.ValidLiteral(prefix):
		return "", newOptionError("API prefix must be a subject without wildcards, got %q", o.APIPrefix)
	case o.Domain == "":
		return prefix + ".", nil
	case o.APIPrefix != "":
		return "", newOptionError("Domain and APIPrefix are mutually exclusive")
	case !isValidName(o.Domain):
		return "", newOptionError("%q is not a valid domain name", o.Domain)
	}
	return formatDomainPrefix(o.Domain) + ".", nil
}

func formatDomainPrefix(domain string) string { return "$JS." + domain + ".API" }

func (js *client) Conn() *nats.Conn { return js.nc }

func (js *client) Options() JetStreamOptions { return js.opts }
