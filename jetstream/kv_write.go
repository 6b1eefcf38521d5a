package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/timers"
)

// KVCreateOpt is an option for KeyValue.Create.
type KVCreateOpt interface{ configureCreate(*writeConfig) error }

// KVDeleteOpt is an option for KeyValue.Delete and KeyValue.Purge.
type KVDeleteOpt interface{ configureDelete(*writeConfig) error }

// writeConfig is the details of one write.
type writeConfig struct {
	op  KeyValueOp
	ttl time.Duration
	// If isConditional, the key must be at expectedRevision. Zero means no entry.
	isConditional    bool
	expectedRevision uint64
}

type (
	keyTTL       time.Duration
	purgeTTL     time.Duration
	lastRevision uint64
)

// KeyTTL makes the key expire after ttl, unless it is written again first. The
// bucket needs a LimitMarkerTTL.
func KeyTTL(ttl time.Duration) KVCreateOpt { return keyTTL(ttl) }

// PurgeTTL makes the marker of a Purge expire after ttl. The bucket needs a
// LimitMarkerTTL.
func PurgeTTL(ttl time.Duration) KVDeleteOpt { return purgeTTL(ttl) }

// LastRevision deletes the key only if it is at revision, or else fails with
// ErrKeyRevisionMismatch. Zero sets no condition.
func LastRevision(revision uint64) KVDeleteOpt { return lastRevision(revision) }

func (ttl keyTTL) configureCreate(c *writeConfig) error { c.ttl = time.Duration(ttl); return nil }

func (ttl purgeTTL) configureDelete(c *writeConfig) error {
	if c.ttl = time.Duration(ttl); c.op != KeyValuePurge && ttl != 0 {
		return ErrTTLOnDeleteNotSupported
	}
	return nil
}

func (r lastRevision) configureDelete(c *writeConfig) error {
	c.isConditional, c.expectedRevision = r > 0, uint64(r)
	return nil
}

func (b *bucket) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return b.write(ctx, key, value, writeConfig{})
}

func (b *bucket) PutString(ctx context.Context, key, value string) (uint64, error) {
	return b.Put(ctx, key, []byte(value))
}

func (b *bucket) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return b.write(ctx, key, value, writeConfig{isConditional: true, expectedRevision: revision})
}

func (b *bucket) Create(ctx context.Context, key string, value []byte, opts ...KVCreateOpt) (uint64, error) {
	config := writeConfig{isConditional: true}
	if err := applyInterfaceOptions(&config, opts, KVCreateOpt.configureCreate); err != nil {
		return 0, err
	}
	ctx, cancel := b.keys.stream.js.withDefaultTimeout(ctx)
	defer cancel()
	// A marker also causes a conflict, and another client can replace it at any time.
	for inflightCount := 0; ; {
		revision, err := b.write(ctx, key, value, config)
		conflict, isResponse := errors.AsType[*APIError](err)
		if !isResponse || !errors.Is(err, ErrKeyRevisionMismatch) {
			return revision, err
		}
		current := parseConflictRevision(conflict)
		e, err := b.readLatest(ctx, key, max(current, b.writes.getRevision(key)))
		switch {
		case err != nil:
			return 0, err
		case e.isLive() && (current > 0 || conflict.ErrorCode == JSErrCodeStreamWrongLastSequence):
			return 0, fmt.Errorf("%w: %w", conflict, ErrKeyExists)
		case e.isLive() || e.getRevision() == config.expectedRevision:
			// Another write of the key is still being replicated. Its result decides.
			inflightCount++
			if err := timers.Sleep(ctx, staleReadBackoff.Delay(inflightCount)); err != nil {
				return 0, err
			}
		}
		if !e.isLive() {
			config.expectedRevision = e.getRevision()
		}
	}
}

// parseConflictRevision returns the key's revision from "wrong last sequence: 7", or else zero.
func parseConflictRevision(conflict *APIError) uint64 {
	_, text, _ := strings.Cut(conflict.Description, ": ")
	revision, _ := strconv.ParseUint(text, 10, 64)
	return revision
}

func (b *bucket) Delete(ctx context.Context, key string, opts ...KVDeleteOpt) error {
	return b.writeMarker(ctx, key, KeyValueDelete, opts)
}

func (b *bucket) Purge(ctx context.Context, key string, opts ...KVDeleteOpt) error {
	return b.writeMarker(ctx, key, KeyValuePurge, opts)
}

func (b *bucket) writeMarker(ctx context.Context, key string, op KeyValueOp, opts []KVDeleteOpt) error {
	config := writeConfig{op: op}
	if err := applyInterfaceOptions(&config, opts, KVDeleteOpt.configureDelete); err != nil {
		return err
	}
	_, err := b.write(ctx, key, nil, config)
	return err
}

func (b *bucket) write(ctx context.Context, key string, value []byte, config writeConfig) (uint64, error) {
	if err := checkKey(key); err != nil {
		return 0, err
	}
	var (
		header nats.Header
		opts   []PublishOpt
	)
	switch config.op {
	case KeyValueDelete:
		header = nats.Header{operationHeader: {operationDelete}}
	case KeyValuePurge:
		header = nats.Header{operationHeader: {operationPurge}, MsgRollup: {MsgRollupSubject}}
	case KeyValuePut:
	}
	if config.isConditional {
		opts = append(opts, WithExpectLastSequencePerSubject(config.expectedRevision))
	}
	if config.ttl != 0 {
		opts = append(opts, WithMsgTTL(config.ttl))
	}
	ack, err := b.keys.stream.js.publish(ctx, b.writePrefix+key, header, value, opts)
	switch {
	case err == nil:
		b.writes.record(key, ack.Sequence)
		return ack.Sequence, nil
	case hasErrorCode(err, JSErrCodeStreamWrongLastSequence, JSErrCodeStreamWrongLastSequenceConstant):
		return 0, fmt.Errorf("%w: %w", ErrKeyRevisionMismatch, err)
	case config.ttl != 0 && errors.Is(err, ErrServerTooOld):
		return 0, fmt.Errorf("%w: %w", ErrLimitMarkerTTLNotSupported, err)
	}
	return 0, err
}
