package jetstream

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// objectStreamPrefix and a bucket's name make the name of its stream.
const objectStreamPrefix = "OBJ_"

func formatChunkPrefix(bucket string) string { return "$O." + bucket + ".C." }

func formatObjectMetaPrefix(bucket string) string { return "$O." + bucket + ".M." }

// ObjectStoreManager creates, finds and deletes buckets of objects.
type ObjectStoreManager interface {
	// CreateObjectStore creates a bucket. It succeeds if an identical one exists.
	CreateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error)
	// UpdateObjectStore replaces a bucket's settings.
	UpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error)
	// CreateOrUpdateObjectStore updates the bucket, or creates it if there is none.
	CreateOrUpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error)
	// ObjectStore looks a bucket up.
	ObjectStore(ctx context.Context, bucket string) (ObjectStore, error)
	// DeleteObjectStore deletes a bucket with its objects.
	DeleteObjectStore(ctx context.Context, bucket string) error
	// ObjectStores lists the buckets. Read to the end, or cancel ctx.
	ObjectStores(ctx context.Context) ObjectStoresLister
	// ObjectStoreNames lists the buckets' names. Read to the end, or cancel ctx.
	ObjectStoreNames(ctx context.Context) ObjectStoreNamesLister
}

// ObjectStoresLister is a listing of buckets. Once Status's channel is closed,
// Error says whether the listing was complete.
type ObjectStoresLister interface {
	Status() <-chan ObjectStoreStatus
	Error() error
}

// ObjectStoreNamesLister is a listing of bucket names, used like ObjectStoresLister.
type ObjectStoreNamesLister interface {
	Name() <-chan string
	Error() error
}

// ObjectStoreConfig is a bucket's settings. A limit left at zero is no limit.
type ObjectStoreConfig struct {
	Bucket      string            `json:"bucket"` // letters, digits, _ and -
	Description string            `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`

	// TTL is the lifetime of each chunk, so an object is readable for this long
	// from the start of its Put.
	TTL time.Duration `json:"max_age,omitempty"`
	// MaxBytes must leave space for both versions of an object that is being replaced.
	MaxBytes int64 `json:"max_bytes,omitempty"`

	Storage     StorageType `json:"storage,omitempty"`
	Compression bool        `json:"compression,omitempty"`
	Replicas    int         `json:"num_replicas,omitempty"` // 1 to 5; zero means 1
	Placement   *Placement  `json:"placement,omitempty"`
}

func checkObjectStoreName(bucket string) error {
	if !isValidName(objectStreamPrefix+bucket) || !containsOnly(bucket, "_-") {
		return ErrInvalidStoreName
	}
	return nil
}

func (js *client) CreateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, js.CreateStream)
}

func (js *client) UpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, js.UpdateStream)
}

func (js *client) CreateOrUpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, js.CreateOrUpdateStream)
}

func (js *client) putObjectStore(ctx context.Context, cfg *ObjectStoreConfig, put func(context.Context, StreamConfig) (Stream, error)) (ObjectStore, error) {
	if err := checkObjectStoreName(cfg.Bucket); err != nil {
		return nil, err
	}
	config := StreamConfig{
		Name: objectStreamPrefix + cfg.Bucket, Description: cfg.Description, Metadata: cfg.Metadata,
		Subjects: []string{formatChunkPrefix(cfg.Bucket) + ">", formatObjectMetaPrefix(cfg.Bucket) + ">"},
		MaxAge:   cfg.TTL, MaxBytes: cmp.Or(cfg.MaxBytes, -1),
		Storage: cfg.Storage, Replicas: cmp.Or(cfg.Replicas, 1), Placement: cfg.Placement,
		Discard: DiscardNew, AllowRollup: true, AllowDirect: true,
	}
	if cfg.Compression {
		config.Compression = S2Compression
	}
	return js.newObjectStore(put(ctx, config))
}

func (js *client) ObjectStore(ctx context.Context, bucket string) (ObjectStore, error) {
	if err := checkObjectStoreName(bucket); err != nil {
		return nil, err
	}
	return js.newObjectStore(js.Stream(ctx, objectStreamPrefix+bucket))
}

func (js *client) newObjectStore(s Stream, err error) (ObjectStore, error) {
	if err != nil {
		return nil, toBucketError(err)
	}
	info := s.CachedInfo()
	bucket := strings.TrimPrefix(info.Config.Name, objectStreamPrefix)
	store := &objectStore{
		js: js, stream: js.newStream(info), bucket: bucket,
		chunkPrefix: formatChunkPrefix(bucket), metaPrefix: formatObjectMetaPrefix(bucket),
	}
	store.metaKeys = &keyspace{bucket: bucket, stream: store.stream, prefix: store.metaPrefix}
	return store, nil
}

func (js *client) DeleteObjectStore(ctx context.Context, bucket string) error {
	if err := checkObjectStoreName(bucket); err != nil {
		return err
	}
	return toBucketError(js.DeleteStream(ctx, objectStreamPrefix+bucket))
}

var objectStreamFilter = []StreamListOpt{WithStreamListSubject(formatChunkPrefix("*") + ">")}

func (js *client) ObjectStoreNames(ctx context.Context) ObjectStoreNamesLister {
	return js.startListing(ctx, "STREAM.NAMES", objectStreamFilter, func(stream string) (string, bool) {
		return strings.CutPrefix(stream, objectStreamPrefix)
	})
}

func (js *client) ObjectStores(ctx context.Context) ObjectStoresLister {
	return js.startListing(ctx, "STREAM.LIST", objectStreamFilter, func(info *StreamInfo) (ObjectStoreStatus, bool) {
		return &ObjectBucketStatus{info}, info != nil && strings.HasPrefix(info.Config.Name, objectStreamPrefix)
	})
}

func (s *objectStore) Seal(ctx context.Context) error {
	info, err := s.stream.Info(ctx)
	if err == nil {
		config := info.Config
		config.Sealed = true
		_, err = s.js.UpdateStream(ctx, config)
	}
	return toBucketError(err)
}

func (s *objectStore) Status(ctx context.Context) (ObjectStoreStatus, error) {
	info, err := s.stream.Info(ctx)
	if err != nil {
		return nil, toBucketError(err)
	}
	return &ObjectBucketStatus{info}, nil
}

// ObjectStoreStatus is a bucket's settings and size at one moment. Its dynamic
// type is [*ObjectBucketStatus], which documents the methods.
type ObjectStoreStatus interface {
	Bucket() string
	Description() string
	Metadata() map[string]string
	TTL() time.Duration
	Storage() StorageType
	IsCompressed() bool
	Replicas() int
	Sealed() bool
	Size() uint64
	BackingStore() string
}

// ObjectBucketStatus implements [ObjectStoreStatus].
type ObjectBucketStatus struct{ info *StreamInfo }

// Bucket returns the bucket's name.
func (s *ObjectBucketStatus) Bucket() string {
	return strings.TrimPrefix(s.info.Config.Name, objectStreamPrefix)
}

// Description returns ObjectStoreConfig.Description.
func (s *ObjectBucketStatus) Description() string { return s.info.Config.Description }

// Metadata returns ObjectStoreConfig.Metadata, with the keys that the server adds.
func (s *ObjectBucketStatus) Metadata() map[string]string { return s.info.Config.Metadata }

// TTL returns the lifetime of an object, or zero if objects do not expire.
func (s *ObjectBucketStatus) TTL() time.Duration { return s.info.Config.MaxAge }

// Storage returns the storage type.
func (s *ObjectBucketStatus) Storage() StorageType { return s.info.Config.Storage }

// IsCompressed reports whether the server compresses the bucket's files.
func (s *ObjectBucketStatus) IsCompressed() bool { return s.info.Config.Compression != NoCompression }

// Replicas returns the number of servers that hold the bucket.
func (s *ObjectBucketStatus) Replicas() int { return s.info.Config.Replicas }

// Sealed reports whether the bucket is permanently read-only.
func (s *ObjectBucketStatus) Sealed() bool { return s.info.Config.Sealed }

// Size returns the stored bytes, including metadata and the overhead of each chunk.
func (s *ObjectBucketStatus) Size() uint64 { return s.info.State.Bytes }

// BackingStore returns "JetStream".
func (s *ObjectBucketStatus) BackingStore() string { return "JetStream" }

// StreamInfo returns the settings and state of the bucket's stream.
func (s *ObjectBucketStatus) StreamInfo() *StreamInfo { return s.info }
