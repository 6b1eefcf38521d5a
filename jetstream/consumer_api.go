package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nuid"
)

// The actions of a request to CONSUMER.CREATE.
const (
	actionCreate = "create"
	actionUpdate = "update"
	actionEither = ""
)

// consumerKind is whether a call is for pull or for push consumers.
type consumerKind bool

const pullKind, pushKind consumerKind = false, true

// check fails if config is of the other kind.
func (k consumerKind) check(config *ConsumerConfig) error {
	switch isPush := config.DeliverSubject != ""; {
	case isPush && k == pullKind:
		return ErrNotPullConsumer
	case !isPush && k == pushKind:
		return ErrNotPushConsumer
	}
	return nil
}

func (js *client) putConsumer(ctx context.Context, kind consumerKind, stream string, cfg ConsumerConfig, action string) (*ConsumerInfo, error) {
	name := cmp.Or(cfg.Name, cfg.Durable)
	if cfg.Durable != "" && cfg.Durable != name {
		return nil, fmt.Errorf("%w: Name %q and Durable %q differ", ErrInvalidConsumerName, name, cfg.Durable)
	}
	if name == "" && action != actionUpdate {
		name, action = nuid.Next(), actionCreate
	}
	path, err := consumerPath(stream, name)
	if err = cmp.Or(err, kind.check(&cfg), checkFilters(cfg.FilterSubjects...)); err != nil {
		return nil, err
	}
	endpoint := "CONSUMER.CREATE." + path
	if cfg.FilterSubject != "" && len(cfg.FilterSubjects) == 0 {
		if err := checkFilters(cfg.FilterSubject); err != nil {
			return nil, err
		}
		endpoint += "." + cfg.FilterSubject // Permissions can name it there.
	}
	if level, feature := cfg.getRequiredLevel(); level > 0 {
		if err := js.requireAPILevel(ctx, level, feature); err != nil {
			return nil, err
		}
	}

	send := func(config any, action string) (*ConsumerInfo, error) {
		info, err := js.callAPI[ConsumerInfo](ctx, endpoint, struct {
			Stream string `json:"stream_name"`
			Config any    `json:"config"`
			Action string `json:"action,omitempty"`
		}{stream, config, action})
		return checkCreatedConsumer(&cfg, info, err)
	}
	// A new or unchanged consumer needs no CONSUMER.INFO, which the user may be denied.
	if action != actionUpdate {
		info, err := send(cfg, actionCreate)
		if _, isRejected := errors.AsType[*APIError](err); action == actionCreate || !isRejected ||
			errors.Is(err, ErrStreamNotFound) || errors.Is(err, ErrJetStreamNotEnabled) {
			return info, err
		}
	}
	merged, err := js.mergeUnknownFields(ctx, "CONSUMER.INFO."+path, cfg)
	if err != nil {
		return nil, err
	}
	info, err := send(merged, action)
	if hasErrorCode(err, JSErrCodeConsumerCreate) { // The server names only the first setting that it cannot change.
		if current, _ := js.callOptionalAPI[ConsumerInfo](ctx, "CONSUMER.INFO."+path); current != nil {
			err = cmp.Or(kind.check(&current.Config), err)
		}
	}
	return info, err
}

// checkCreatedConsumer interprets the server's response to a request with cfg.
func checkCreatedConsumer(cfg *ConsumerConfig, info *ConsumerInfo, err error) (*ConsumerInfo, error) {
	switch {
	case err != nil:
		return nil, err
	case info.Name == "":
		return nil, ErrConsumerCreationResponseEmpty
	case len(cfg.FilterSubjects) > 0 && len(info.Config.FilterSubjects) == 0 && info.Config.FilterSubject == "":
		return nil, ErrConsumerMultipleFilterSubjectsNotSupported
	}
	if level, feature := cfg.getRequiredLevel(); level > 0 { // In a mixed cluster, the leader may have ignored it.
		err = parseAPILevel(info.Config.Metadata).require(level, feature)
	}
	return info, err
}

func (js *client) getConsumerInfo(ctx context.Context, kind consumerKind, stream, name string) (*ConsumerInfo, error) {
	path, err := consumerPath(stream, name)
	if err != nil {
		return nil, err
	}
	endpoint := "CONSUMER.INFO." + path
	info, err := js.callAPI[ConsumerInfo](ctx, endpoint, nil)
	switch {
	case err != nil:
		return nil, err
	case info.Name == "":
		return nil, newResponseError(endpoint, "it has no consumer name")
	}
	if err := kind.check(&info.Config); err != nil {
		return nil, err
	}
	return info, nil
}

func (js *client) DeleteConsumer(ctx context.Context, stream, name string) error {
	path, err := consumerPath(stream, name)
	if err != nil {
		return err
	}
	return js.callCommand(ctx, "CONSUMER.DELETE."+path, nil)
}

// getVersionedPath is consumerPath for an endpoint that servers below level do not answer.
func (js *client) getVersionedPath(ctx context.Context, stream, name string, level apiLevel, feature string) (string, error) {
	path, err := consumerPath(stream, name)
	if err != nil {
		return "", err
	}
	return path, js.requireAPILevel(ctx, level, feature)
}

func (js *client) PauseConsumer(ctx context.Context, stream, name string, until time.Time) (*ConsumerPauseResponse, error) {
	path, err := js.getVersionedPath(ctx, stream, name, apiLevel211, "pausing a consumer")
	if err != nil {
		return nil, err
	}
	return js.callAPI[ConsumerPauseResponse](ctx, "CONSUMER.PAUSE."+path, struct {
		Until time.Time `json:"pause_until,omitzero"`
	}{until})
}

func (js *client) ResumeConsumer(ctx context.Context, stream, name string) (*ConsumerPauseResponse, error) {
	return js.PauseConsumer(ctx, stream, name, time.Time{})
}

func (js *client) ResetConsumer(ctx context.Context, stream, name string) (*ConsumerResetResponse, error) {
	return js.resetConsumer(ctx, stream, name, nil)
}

func (js *client) ResetConsumerToSequence(ctx context.Context, stream, name string, seq uint64) (*ConsumerResetResponse, error) {
	if seq == 0 {
		return nil, newOptionError("ResetConsumerToSequence: seq must be at least 1, got 0")
	}
	return js.resetConsumer(ctx, stream, name, map[string]uint64{"seq": seq})
}

func (js *client) resetConsumer(ctx context.Context, stream, name string, request any) (*ConsumerResetResponse, error) {
	path, err := js.getVersionedPath(ctx, stream, name, apiLevel214, "resetting a consumer")
	if err != nil {
		return nil, err
	}
	// Only the consumer itself answers a reset, so a missing one would cause a timeout.
	if _, err := js.callOptionalAPI[ConsumerInfo](ctx, "CONSUMER.INFO."+path); err != nil {
		return nil, err
	}
	response, err := js.callAPI[ConsumerResetResponse](ctx, "CONSUMER.RESET."+path, request)
	if err == nil && (response.ConsumerInfo == nil || response.Name == "") {
		return nil, ErrConsumerResetResponseEmpty
	}
	return response, err
}

func (s *stream) UnpinConsumer(ctx context.Context, name, group string) error {
	path, err := s.js.getVersionedPath(ctx, s.name, name, apiLevel211, "UnpinConsumer")
	if err != nil {
		return err
	}
	_, err = s.js.callAPI[struct{}](ctx, "CONSUMER.UNPIN."+path, map[string]string{"group": group})
	return err
}
