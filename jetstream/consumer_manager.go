package jetstream

import (
	"context"
	"time"
)

// ConsumerManager creates, finds and deletes the consumers of one stream.
type ConsumerManager interface {
	// CreateConsumer creates a consumer. It succeeds if an identical one exists.
	CreateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	// UpdateConsumer replaces the settings that ConsumerConfig has fields for.
	UpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	// CreateOrUpdateConsumer updates the consumer, or creates it if there is none.
	CreateOrUpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	// OrderedConsumer returns a private consumer that needs no acks and gives
	// each message once, in stream order. It recreates its consumer on the server
	// whenever that is lost, and serves one reader at a time.
	OrderedConsumer(ctx context.Context, cfg OrderedConsumerConfig) (Consumer, error)
	// Consumer looks a consumer up.
	Consumer(ctx context.Context, name string) (Consumer, error)
	// DeleteConsumer deletes a consumer, which ends everything that reads it.
	DeleteConsumer(ctx context.Context, name string) error
	// PauseConsumer stops deliveries until a time.
	PauseConsumer(ctx context.Context, name string, until time.Time) (*ConsumerPauseResponse, error)
	// ResumeConsumer ends a pause.
	ResumeConsumer(ctx context.Context, name string) (*ConsumerPauseResponse, error)
	// ResetConsumer discards pending acks and delivery counts, and resumes delivery
	// after the ack floor. It needs nats-server 2.14.
	ResetConsumer(ctx context.Context, name string) (*ConsumerResetResponse, error)
	// ResetConsumerToSequence is ResetConsumer that resumes at the stream sequence seq.
	ResetConsumerToSequence(ctx context.Context, name string, seq uint64) (*ConsumerResetResponse, error)
	// UnpinConsumer makes a priority group pin the next client that it serves.
	UnpinConsumer(ctx context.Context, name, group string) error

	// CreatePushConsumer is CreateConsumer for a config with a DeliverSubject.
	CreatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	// UpdatePushConsumer is UpdateConsumer for a push consumer.
	UpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	// CreateOrUpdatePushConsumer is CreateOrUpdateConsumer for a push consumer.
	CreateOrUpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	// PushConsumer looks a push consumer up.
	PushConsumer(ctx context.Context, name string) (PushConsumer, error)

	// ListConsumers lists the consumers. Read to the end, or cancel ctx.
	ListConsumers(ctx context.Context) ConsumerInfoLister
	// ConsumerNames lists the consumers' names. Read to the end, or cancel ctx.
	ConsumerNames(ctx context.Context) ConsumerNameLister
}

// StreamConsumerManager is [ConsumerManager] for any stream, by its name.
type StreamConsumerManager interface {
	CreateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error)
	UpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error)
	CreateOrUpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error)
	OrderedConsumer(ctx context.Context, stream string, cfg OrderedConsumerConfig) (Consumer, error)
	Consumer(ctx context.Context, stream, name string) (Consumer, error)
	DeleteConsumer(ctx context.Context, stream, name string) error
	PauseConsumer(ctx context.Context, stream, name string, until time.Time) (*ConsumerPauseResponse, error)
	ResumeConsumer(ctx context.Context, stream, name string) (*ConsumerPauseResponse, error)
	ResetConsumer(ctx context.Context, stream, name string) (*ConsumerResetResponse, error)
	ResetConsumerToSequence(ctx context.Context, stream, name string, seq uint64) (*ConsumerResetResponse, error)
	CreatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error)
	UpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error)
	CreateOrUpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error)
	PushConsumer(ctx context.Context, stream, name string) (PushConsumer, error)
}

func (s *stream) CreateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.CreateConsumer(ctx, s.name, cfg)
}

func (s *stream) UpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.UpdateConsumer(ctx, s.name, cfg)
}

func (s *stream) CreateOrUpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.CreateOrUpdateConsumer(ctx, s.name, cfg)
}

func (s *stream) OrderedConsumer(ctx context.Context, cfg OrderedConsumerConfig) (Consumer, error) {
	return s.js.OrderedConsumer(ctx, s.name, cfg)
}

func (s *stream) Consumer(ctx context.Context, name string) (Consumer, error) {
	return s.js.Consumer(ctx, s.name, name)
}

func (s *stream) DeleteConsumer(ctx context.Context, name string) error {
	return s.js.DeleteConsumer(ctx, s.name, name)
}

func (s *stream) PauseConsumer(ctx context.Context, name string, until time.Time) (*ConsumerPauseResponse, error) {
	return s.js.PauseConsumer(ctx, s.name, name, until)
}

func (s *stream) ResumeConsumer(ctx context.Context, name string) (*ConsumerPauseResponse, error) {
	return s.js.ResumeConsumer(ctx, s.name, name)
}

func (s *stream) CreatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.CreatePushConsumer(ctx, s.name, cfg)
}

func (s *stream) UpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.UpdatePushConsumer(ctx, s.name, cfg)
}

func (s *stream) CreateOrUpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.CreateOrUpdatePushConsumer(ctx, s.name, cfg)
}

func (s *stream) PushConsumer(ctx context.Context, name string) (PushConsumer, error) {
	return s.js.PushConsumer(ctx, s.name, name)
}

func (s *stream) ResetConsumer(ctx context.Context, name string) (*ConsumerResetResponse, error) {
	return s.js.ResetConsumer(ctx, s.name, name)
}

func (s *stream) ResetConsumerToSequence(ctx context.Context, name string, seq uint64) (*ConsumerResetResponse, error) {
	return s.js.ResetConsumerToSequence(ctx, s.name, name, seq)
}
