package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/mayfly-go/nats"
)

// KeyValueManager creates, finds and deletes buckets.
type KeyValueManager interface {
	// CreateKeyValue creates a bucket. It succeeds if an identical one exists.
	CreateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)
	// UpdateKeyValue replaces a bucket's settings.
	UpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)
	// CreateOrUpdateKeyValue updates the bucket, or creates it if there is none.
	CreateOrUpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)
	// KeyValue looks a bucket up.
	KeyValue(ctx context.Context, bucket string) (KeyValue, error)
	// DeleteKeyValue deletes a bucket with its keys.
	DeleteKeyValue(ctx context.Context, bucket string) error
	// KeyValueStores lists the buckets. Read to the end, or cancel ctx.
	KeyValueStores(ctx context.Context) KeyValueLister
	// KeyValueStoreNames lists the buckets' names. Read to the end, or cancel ctx.
	KeyValueStoreNames(ctx context.Context) KeyValueNamesLister
}

// KeyValueLister is a listing of buckets. Once Status's channel is closed,
// Error says whether the listing was complete.
type KeyValueLister interface {
	Status() <-chan KeyValueStatus
	Error() error
}

// KeyValueNamesLister is a listing of bucket names, used like KeyValueLister.
type KeyValueNamesLister interface {
	Name() <-chan string
	Error() error
}

func (js *client) CreateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putBucket(ctx, &cfg, js.createBucketStream)
}

// createBucketStream is CreateStream that also accepts, and upgrades, a stream that
// differs only in the settings which early clients did not give a bucket.
func (js *client) createBucketStream(ctx context.Context, config StreamConfig) (Stream, error) {
	s, err := js.CreateStream(ctx, config)
	if !errors.Is(err, ErrStreamNameAlreadyInUse) {
		return s, err
	}
	existing, lookupErr := js.Stream(ctx, config.Name)
	if lookupErr != nil {
		return nil, err
	}
	early := config
	early.AllowDirect, early.Discard = existing.CachedInfo().Config.AllowDirect, existing.CachedInfo().Config.Discard
	if _, err := js.CreateStream(ctx, early); err != nil { // The server compares the other settings.
		return nil, err
	}
	return js.UpdateStream(ctx, config)
}

func (js *client) UpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putBucket(ctx, &cfg, js.UpdateStream)
}

func (js *client) CreateOrUpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putBucket(ctx, &cfg, js.CreateOrUpdateStream)
}

func (js *client) putBucket(ctx context.Context, cfg *KeyValueConfig, put func(context.Context, StreamConfig) (Stream, error)) (KeyValue, error) {
	config, err := cfg.toStreamConfig()
	if err != nil {
		return nil, err
	}
	s, err := put(ctx, config)
	if cfg.LimitMarkerTTL != 0 && errors.Is(err, ErrServerTooOld) {
		return nil, fmt.Errorf("%w: %w", ErrLimitMarkerTTLNotSupported, err)
	}
	return js.newBucket(s, err)
}

func (js *client) KeyValue(ctx context.Context, name string) (KeyValue, error) {
	if err := checkBucketName(name); err != nil {
		return nil, err
	}
	return js.newBucket(js.Stream(ctx, bucketStreamPrefix+name))
}

func (js *client) newBucket(s Stream, err error) (KeyValue, error) {
	if err != nil {
		return nil, toBucketError(err)
	}
	info := s.CachedInfo()
	if info.Config.MaxMsgsPerSubject < 1 {
		return nil, ErrBadBucket
	}
	name := strings.TrimPrefix(info.Config.Name, bucketStreamPrefix)
	b := &bucket{
		keys:        &keyspace{bucket: name, stream: js.newStream(info), prefix: formatKeyPrefix(name), isWholeStream: true},
		writePrefix: formatKeyPrefix(name), isMirror: info.Config.Mirror != nil, writes: writeLog{streamCreated: info.Created},
	}
	api := js.prefix
	if mirror := info.Config.Mirror; mirror != nil {
		b.writePrefix = formatKeyPrefix(strings.TrimPrefix(mirror.Name, bucketStreamPrefix))
		if len(mirror.SubjectTransforms) == 0 {
			b.keys.prefix = b.writePrefix
		}
		if mirror.External != nil && mirror.External.APIPrefix != "" {
			api = mirror.External.APIPrefix + "."
		}
	}
	if api != DefaultAPIPrefix {
		b.writePrefix = api + b.writePrefix
	}
	return b, nil
}

func (js *client) DeleteKeyValue(ctx context.Context, name string) error {
	if err := checkBucketName(name); err != nil {
		return err
	}
	return toBucketError(js.DeleteStream(ctx, bucketStreamPrefix+name))
}

// toBucketError converts an error about a bucket's stream.
func toBucketError(err error) error {
	switch {
	case errors.Is(err, ErrBucketNotFound):
	case errors.Is(err, ErrStreamNotFound):
		return ErrBucketNotFound
	case errors.Is(err, ErrStreamNameAlreadyInUse):
		return fmt.Errorf("%w: %w", ErrBucketExists, err)
	}
	return err
}

func (js *client) KeyValueStoreNames(ctx context.Context) KeyValueNamesLister {
	return startLister(ctx, func(send func(string) error) error {
		hasKeySubjects := map[string]bool{}
		filter := []StreamListOpt{WithStreamListSubject(formatKeyPrefix("*") + AllKeys)}
		if err := js.visitItems(ctx, "STREAM.NAMES", filter, func(stream string) error {
			hasKeySubjects[stream] = true
			return nil
		}); err != nil {
			return err
		}
		return js.visitItems(ctx, "STREAM.NAMES", nil, func(stream string) (err error) {
			name, isBucket := strings.CutPrefix(stream, bucketStreamPrefix)
			if isBucket && !hasKeySubjects[stream] { // A mirror has no subjects.
				isBucket, err = js.checkIsBucket(ctx, stream)
			}
			if !isBucket {
				return err
			}
			return send(name)
		})
	})
}

// checkIsBucket is false for a stream that has been deleted, or that the user may not look up.
func (js *client) checkIsBucket(ctx context.Context, stream string) (bool, error) {
	s, err := js.Stream(ctx, stream)
	if errors.Is(err, ErrStreamNotFound) || errors.Is(err, nats.ErrPermissionViolation) {
		return false, nil
	}
	return err == nil && isBucketStream(&s.CachedInfo().Config), err
}

func (js *client) KeyValueStores(ctx context.Context) KeyValueLister {
	return js.startListing(ctx, "STREAM.LIST", nil, func(info *StreamInfo) (KeyValueStatus, bool) {
		return &KeyValueBucketStatus{info: info}, info != nil && isBucketStream(&info.Config)
	})
}
