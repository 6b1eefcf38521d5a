package jetstream

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

// KeyValueMaxHistory is the most revisions that a bucket can keep of one key.
const KeyValueMaxHistory = 64

// bucketStreamPrefix and a bucket's name make the name of its stream.
const bucketStreamPrefix = "KV_"

func formatKeyPrefix(bucket string) string { return "$KV." + bucket + "." }

// KeyValueConfig is a bucket's settings. A limit left at zero is no limit.
type KeyValueConfig struct {
	Bucket      string            `json:"bucket"` // letters, digits, _ and -
	Description string            `json:"description,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`

	// History is how many revisions of each key are kept; by default one.
	History      uint8         `json:"history,omitempty"`
	TTL          time.Duration `json:"ttl,omitempty"` // the lifetime of each revision
	MaxValueSize int32         `json:"max_value_size,omitempty"`
	MaxBytes     int64         `json:"max_bytes,omitempty"`
	// LimitMarkerTTL, if set, allows KeyTTL and PurgeTTL, and leaves a marker for
	// this long when a key expires, which is how watchers learn of it.
	LimitMarkerTTL time.Duration `json:"limit_marker_ttl,omitempty"`

	Storage     StorageType `json:"storage,omitempty"`
	Compression bool        `json:"compression,omitempty"`
	Replicas    int         `json:"num_replicas,omitempty"`
	Placement   *Placement  `json:"placement,omitempty"`
	RePublish   *RePublish  `json:"republish,omitempty"`

	// Mirror makes this a copy of another bucket, which receives its writes.
	Mirror *StreamSource `json:"mirror,omitempty"`
	// Sources are buckets whose keys are added to this one. A source with
	// SubjectTransforms is used unchanged, and so may be any stream.
	Sources []*StreamSource `json:"sources,omitempty"`
}

// toStreamConfig returns the configuration of the bucket's stream.
func (c *KeyValueConfig) toStreamConfig() (StreamConfig, error) {
	if err := checkBucketName(c.Bucket); err != nil {
		return StreamConfig{}, err
	}
	if c.History > KeyValueMaxHistory {
		return StreamConfig{}, ErrHistoryTooLarge
	}
	keys := formatKeyPrefix(c.Bucket) + AllKeys
	s := StreamConfig{
		Name: bucketStreamPrefix + c.Bucket, Description: c.Description, Metadata: c.Metadata,
		MaxMsgsPerSubject: int64(max(c.History, 1)), MaxAge: c.TTL, MaxMsgSize: c.MaxValueSize, MaxBytes: c.MaxBytes,
		AllowMsgTTL: c.LimitMarkerTTL != 0, SubjectDeleteMarkerTTL: c.LimitMarkerTTL,
		Storage: c.Storage, Replicas: cmp.Or(c.Replicas, 1), Placement: c.Placement, RePublish: c.RePublish,
		Mirror: c.Mirror, MirrorDirect: c.Mirror != nil, Sources: c.Sources,
		Discard: DiscardNew, DenyDelete: true, AllowRollup: true, AllowDirect: true,
	}
	if c.Mirror == nil {
		s.Subjects = []string{keys}
	}
	// The server's default, except for a mirror. Other clients set it explicitly, and
	// creating their bucket again succeeds only if the streams are identical.
	s.Duplicates = min(cmp.Or(c.TTL, math.MaxInt64), 2*time.Minute)
	if c.Compression {
		s.Compression = S2Compression
	}
	err := s.mapSources(func(source *StreamSource) error {
		isMirror := source == s.Mirror
		if !isMirror && len(source.SubjectTransforms) > 0 {
			return nil
		}
		origin := strings.TrimPrefix(source.Name, bucketStreamPrefix)
		source.Name = bucketStreamPrefix + origin
		if !isMirror && origin != c.Bucket {
			source.SubjectTransforms = []SubjectTransformConfig{{Source: formatKeyPrefix(origin) + AllKeys, Destination: keys}}
		}
		return checkBucketName(origin)
	})
	return s, err
}

// isBucketStream reports whether config belongs to a bucket, and not to another stream with such a name.
func isBucketStream(config *StreamConfig) bool {
	name, hasPrefix := strings.CutPrefix(config.Name, bucketStreamPrefix)
	return hasPrefix && (slices.Contains(config.Subjects, formatKeyPrefix(name)+AllKeys) ||
		config.MaxMsgsPerSubject > 0 && (config.Mirror != nil || len(config.Sources) > 0))
}
