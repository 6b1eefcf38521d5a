package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

// The errors of pushReader.next after which it continues.
var (
	// errReaderRecreated means that the messages which follow are from a new consumer.
	errReaderRecreated = consume.ErrRecreated
	// errReaderCaughtUp means that every message has been returned, as of a heartbeat.
	errReaderCaughtUp = consume.ErrCaughtUp
)

type pushReaderConfig struct {
	OrderedConsumerConfig
	heartbeat time.Duration // zero for defaultHeartbeat
}

// pushReader reads an ordered push consumer, for key-value and object reads.
// Deployed permissions and account exports allow those only in this form.
// Conn.Drain ends it after the handlers, so that they can still use it.
type pushReader struct{ reader reader }

// openPushReader creates the consumer within ctx, and starts reading it.
func (js *client) openPushReader(ctx context.Context, stream string, cfg pushReaderConfig) (*pushReader, error) {
	config := readerConfig{Heartbeat: cmp.Or(cfg.heartbeat, defaultHeartbeat), ReturnsProgress: true, Drain: consume.DrainIgnore}
	c := js.newOrderedConsumer(pushKind, stream, &cfg.OrderedConsumerConfig)
	c.ordered.config.FlowControl, c.ordered.config.IdleHeartbeat = true, config.Heartbeat
	if err := c.recreate(ctx); err != nil {
		return nil, err
	}
	r := new(pushReader)
	r.reader.init(c, &config)
	if err := r.reader.start(); err != nil {
		return nil, err
	}
	return r, nil
}

// next waits for a message, for at most timeout unless that is zero. Once r has
// ended, it returns the reason, or ErrMsgIteratorClosed after stop.
func (r *pushReader) next(ctx context.Context, timeout time.Duration) (*msg, error) {
	d, err := r.reader.engine.Next(ctx, timeout)
	if err == consume.ErrEnded {
		err = cmp.Or[error](r.reader.Err(), ErrMsgIteratorClosed)
	}
	return (*msg)(d), err
}

// info describes the current consumer as it was before its first delivery.
func (r *pushReader) info() *ConsumerInfo { return r.reader.consumer.CachedInfo() }

// stop ends r, and deletes its consumer.
func (r *pushReader) stop() { r.reader.Stop() }
