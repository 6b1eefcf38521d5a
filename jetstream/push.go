package jetstream

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
)

// The server notices the end of a subscription asynchronously, and raises no event,
// so a consumer that seems bound is polled for up to unbindTimeout.
const unbindTimeout, unbindPollInterval = time.Second, 50 * time.Millisecond

// PushConsumer is a handle on a consumer that sends its messages to a
// DeliverSubject unasked. It is safe for concurrent use, and has one reader at a time.
// Without a DeliverGroup, its first reader fails with [ErrConsumerAlreadyConsuming]
// if a subscriber that CachedInfo shows is still bound a second later.
//
// Only the consumer's MaxAckPending and FlowControl limit what the reader holds.
// Beyond 64 MiB it drops messages, and reports nats.ErrSlowConsumer. The server
// does not announce a push consumer's deletion: with IdleHeartbeat and no
// DeliverGroup, the reader reports ErrNoHeartbeat and then ErrConsumerNotFound.
type PushConsumer interface {
	// Consume is as in [Consumer].
	Consume(handler MessageHandler, opts ...PushConsumeOpt) (ConsumeContext, error)
	// Handle is as in [Consumer], with [PushConsumeOpt] in place of PullConsumeOpt.
	Handle(h func(ctx context.Context, m Msg) error, opts ...nats.HandleOption) (ConsumeContext, error)
	// Info asks the server for the consumer's settings and state.
	Info(ctx context.Context) (*ConsumerInfo, error)
	// CachedInfo is the latest ConsumerInfo that this handle has received.
	CachedInfo() *ConsumerInfo
}

// PushConsumeOpt is an option for PushConsumer.Consume. [ConsumeErrHandler] is one.
type PushConsumeOpt interface{ applyToPush(*readerConfig) error }

type pushConsumer struct {
	consumer *consumer

	isStarting atomic.Bool // it guards latest
	latest     *reader
}

func (js *client) newPushConsumer(info *ConsumerInfo, err error) (PushConsumer, error) {
	if err != nil {
		return nil, err
	}
	return &pushConsumer{consumer: js.newConsumer(pushKind, info)}, nil
}

func (js *client) CreatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.newPushConsumer(js.putConsumer(ctx, pushKind, stream, cfg, actionCreate))
}

func (js *client) UpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.newPushConsumer(js.putConsumer(ctx, pushKind, stream, cfg, actionUpdate))
}

func (js *client) CreateOrUpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.newPushConsumer(js.putConsumer(ctx, pushKind, stream, cfg, actionEither))
}

func (js *client) PushConsumer(ctx context.Context, stream, name string) (PushConsumer, error) {
	return js.newPushConsumer(js.getConsumerInfo(ctx, pushKind, stream, name))
}

func (p *pushConsumer) Info(ctx context.Context) (*ConsumerInfo, error) { return p.consumer.Info(ctx) }

func (p *pushConsumer) CachedInfo() *ConsumerInfo { return p.consumer.CachedInfo() }

func (p *pushConsumer) Consume(handler MessageHandler, opts ...PushConsumeOpt) (ConsumeContext, error) {
	config := new(readerConfig)
	if err := applyInterfaceOptions(config, opts, PushConsumeOpt.applyToPush); err != nil {
		return nil, err
	}
	return p.startOnlyReader(handler.toHandlerFunc(), config)
}

func (p *pushConsumer) Handle(handler func(context.Context, Msg) error, opts ...nats.HandleOption) (ConsumeContext, error) {
	config, err := p.consumer.configureHandle(opts)
	if err != nil {
		return nil, err
	}
	return p.startOnlyReader(handler, config)
}

// startOnlyReader refuses a second reader, which would get a copy of each message.
func (p *pushConsumer) startOnlyReader(handler handlerFunc, config *readerConfig) (ConsumeContext, error) {
	if p.isStarting.Swap(true) {
		return nil, ErrConsumerAlreadyConsuming
	}
	defer p.isStarting.Store(false)
	if p.latest != nil && p.latest.engine.IsRunning() {
		return nil, ErrConsumerAlreadyConsuming
	}
	if p.latest == nil { // Otherwise the binding in CachedInfo may be this handle's own.
		if err := p.checkUnbound(); err != nil {
			return nil, err
		}
	}
	started, err := p.consumer.startHandler(handler, config)
	if err == nil {
		p.latest = started.(*reader)
	}
	return started, err
}

// checkUnbound fails if CachedInfo shows another subscriber outside a DeliverGroup,
// and the server confirms that until unbindTimeout has passed.
func (p *pushConsumer) checkUnbound() (err error) {
	ctx, deadline := context.Background(), time.Now().Add(unbindTimeout)
	for info := p.CachedInfo(); info.PushBound && info.Config.DeliverGroup == ""; {
		if time.Now().After(deadline) {
			return fmt.Errorf("%w: DeliverSubject %q has another subscriber, and the consumer has no DeliverGroup",
				ErrConsumerAlreadyConsuming, info.Config.DeliverSubject)
		}
		_ = timers.Sleep(ctx, unbindPollInterval) // ctx never ends.
		if info, err = p.Info(ctx); err != nil {
			return err
		}
	}
	return nil
}
