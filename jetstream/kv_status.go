package jetstream

import (
	"context"
	"strings"
	"time"
)

// KeyValueStatus is a bucket's settings and size at one moment. Its dynamic
// type is [*KeyValueBucketStatus], which documents the methods.
type KeyValueStatus interface {
	Bucket() string
	Values() uint64
	Bytes() uint64
	History() int64
	TTL() time.Duration
	LimitMarkerTTL() time.Duration
	IsCompressed() bool
	Metadata() map[string]string
	BackingStore() string
	Config() KeyValueConfig
}

func (b *bucket) Status(ctx context.Context) (KeyValueStatus, error) {
	info, err := b.keys.stream.Info(ctx)
	if err != nil {
		return nil, toBucketError(err)
	}
	return &KeyValueBucketStatus{info, b}, nil
}

// KeyValueBucketStatus implements [KeyValueStatus].
type KeyValueBucketStatus struct {
	info   *StreamInfo
	bucket *bucket // nil in a listing
}

// Bucket returns the bucket's name.
func (s *KeyValueBucketStatus) Bucket() string {
	return strings.TrimPrefix(s.info.Config.Name, bucketStreamPrefix)
}

// Values returns the number of stored revisions, including markers.
func (s *KeyValueBucketStatus) Values() uint64 { return s.info.State.Msgs }

// Bytes returns the size of the stored revisions.
func (s *KeyValueBucketStatus) Bytes() uint64 { return s.info.State.Bytes }

// History returns how many revisions of each key are kept.
func (s *KeyValueBucketStatus) History() int64 { return s.info.Config.MaxMsgsPerSubject }

// TTL returns the lifetime of each revision, or zero if there is no limit.
func (s *KeyValueBucketStatus) TTL() time.Duration { return s.info.Config.MaxAge }

// LimitMarkerTTL returns the lifetime of an expired key's marker.
func (s *KeyValueBucketStatus) LimitMarkerTTL() time.Duration {
	return s.info.Config.SubjectDeleteMarkerTTL
}

// IsCompressed reports whether the server compresses the bucket's files.
func (s *KeyValueBucketStatus) IsCompressed() bool { return s.info.Config.Compression != NoCompression }

// Metadata returns KeyValueConfig.Metadata, with the keys that the server adds.
func (s *KeyValueBucketStatus) Metadata() map[string]string { return s.info.Config.Metadata }

// BackingStore returns "JetStream".
func (s *KeyValueBucketStatus) BackingStore() string { return "JetStream" }

// StreamInfo returns the settings and state of the bucket's stream.
func (s *KeyValueBucketStatus) StreamInfo() *StreamInfo { return s.info }

// Config returns the settings in the form that UpdateKeyValue takes.
func (s *KeyValueBucketStatus) Config() KeyValueConfig {
	c := &s.info.Config
	return KeyValueConfig{
		Bucket: s.Bucket(), Description: c.Description, Metadata: c.Metadata,
		History: uint8(min(s.History(), KeyValueMaxHistory)), TTL: c.MaxAge,
		MaxValueSize: c.MaxMsgSize, MaxBytes: c.MaxBytes, LimitMarkerTTL: c.SubjectDeleteMarkerTTL,
		Storage: c.Storage, Compression: s.IsCompressed(), Replicas: c.Replicas,
		Placement: c.Placement, RePublish: c.RePublish, Mirror: c.Mirror, Sources: c.Sources,
	}
}
