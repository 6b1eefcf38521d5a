package jetstream

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
)

// ObjectMeta is the part of an object's metadata that the application sets. Its
// text must be UTF-8.
type ObjectMeta struct {
	Name        string             `json:"name"` // must not be empty
	Description string             `json:"description,omitempty"`
	Headers     nats.Header        `json:"headers,omitempty"`
	Metadata    map[string]string  `json:"metadata,omitempty"`
	Opts        *ObjectMetaOptions `json:"options,omitempty"`
}

// ObjectMetaOptions describes how an object is stored.
type ObjectMetaOptions struct {
	// Link is set by AddLink and AddBucketLink. Put rejects it.
	Link *ObjectLink `json:"link,omitempty"`
	// ChunkSize is the maximum size of a chunk, by default 128 KiB. Put lowers it
	// to fit the server's max_payload and the stream's MaxMsgSize.
	ChunkSize uint32 `json:"max_chunk_size,omitzero"`
}

// ObjectLink is the target of a link.
type ObjectLink struct {
	Bucket string `json:"bucket"`
	Name   string `json:"name,omitempty"` // empty in a link to the whole bucket
}

// ObjectInfo is the metadata of one version of an object.
type ObjectInfo struct {
	ObjectMeta
	Bucket string `json:"bucket"`
	NUID   string `json:"nuid"` // identifies the content; each Put has a new one
	Size   uint64 `json:"size"`
	// ModTime is when the server stored the metadata. The result of a write has
	// the client's time instead.
	ModTime time.Time `json:"mtime"`
	Chunks  uint32    `json:"chunks"`
	Digest  string    `json:"digest,omitempty"` // as returned by GetObjectDigestValue
	Deleted bool      `json:"deleted,omitzero"`
}

// getLink returns nil unless m describes a link.
func (m *ObjectMeta) getLink() *ObjectLink {
	if m.Opts == nil {
		return nil
	}
	return m.Opts.Link
}

const objectDigestPrefix = "SHA-256="

// GetObjectDigestValue formats the sum of a SHA-256 hash as an ObjectInfo.Digest.
func GetObjectDigestValue(data hash.Hash) string {
	return objectDigestPrefix + base64.URLEncoding.EncodeToString(data.Sum(nil))
}

// DecodeObjectDigest returns the SHA-256 sum in an ObjectInfo.Digest, or ErrInvalidDigestFormat.
func DecodeObjectDigest(digest string) ([]byte, error) {
	encoded, hasPrefix := strings.CutPrefix(digest, objectDigestPrefix)
	sum, err := base64.URLEncoding.DecodeString(encoded)
	if !hasPrefix || err != nil || len(sum) != sha256.Size {
		return nil, ErrInvalidDigestFormat
	}
	return sum, nil
}

// objectRecord is the latest metadata message of a name. Its zero value means
// that there is none.
type objectRecord struct {
	sequence  uint64
	msgID     string
	info      *ObjectInfo // nil if the message is absent or malformed
	decodeErr error
}

// isLive reports whether r describes an object or a link that is not deleted.
func (r *objectRecord) isLive() bool { return r.info != nil && !r.info.Deleted }

// hasNUID reports whether r is live and refers to the content with that ID.
func (r *objectRecord) hasNUID(id string) bool { return r.isLive() && r.info.NUID == id }

func (s *objectStore) formatMetaSubject(name string) string {
	return s.metaPrefix + base64.URLEncoding.EncodeToString([]byte(name))
}

// decodeInfo parses the metadata message of the name that encodedName has in base64.
func (s *objectStore) decodeInfo(encodedName string, data []byte, storedAt time.Time) (*ObjectInfo, error) {
	info := new(ObjectInfo)
	var err error
	if len(data) == 0 { // The server's marker for an expired or purged subject.
		var name []byte
		name, err = base64.URLEncoding.DecodeString(encodedName)
		info.Name, info.Deleted = string(name), true
	} else if err = json.Unmarshal(data, info); err == nil {
		err = info.checkStored()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: message on %s: %w", ErrBadObjectMeta, s.metaPrefix+encodedName, err)
	}
	info.Bucket, info.ModTime = s.bucket, storedAt.UTC()
	return info, nil
}

// checkStored rejects metadata that cannot be used safely. A NUID with a
// wildcard would select the chunks of other objects in a read or a purge.
func (info *ObjectInfo) checkStored() error {
	switch {
	case info.Name == "":
		return errors.New("name is empty")
	case (info.NUID != "" || info.Chunks > 0) && !wire.ValidLiteral(info.NUID):
		return fmt.Errorf("nuid %.64q is not a literal subject", info.NUID)
	}
	return nil
}

// readRecord returns the record of name, retrying transient failures.
func (s *objectStore) readRecord(ctx context.Context, name string) (*objectRecord, error) {
	return s.retry(ctx, func(ctx context.Context) (*objectRecord, error) { return s.requestRecord(ctx, name) })
}

// requestRecord asks the leader of a replicated bucket, if the user may: another
// replica can still have a record whose chunks are purged.
func (s *objectStore) requestRecord(ctx context.Context, name string) (*objectRecord, error) {
	subject := s.formatMetaSubject(name)
	if s.isReplicated() {
		if m, err := s.stream.tryGetFromLeader(ctx, getRequest{LastFor: subject}); err != errLeaderGetDenied {
			return s.newRecord(m, err)
		}
	}
	return s.newRecord(s.stream.GetLastMsgForSubject(ctx, subject))
}

func (s *objectStore) isReplicated() bool { return s.stream.CachedInfo().Config.Replicas > 1 }

// newRecord converts the result of reading a metadata subject.
func (s *objectStore) newRecord(m *RawStreamMsg, err error) (*objectRecord, error) {
	if errors.Is(err, ErrMsgNotFound) {
		return &objectRecord{}, nil
	}
	if err != nil {
		return nil, err
	}
	record := &objectRecord{sequence: m.Sequence, msgID: m.Header.Get(MsgIDHeader)}
	record.info, record.decodeErr = s.decodeInfo(strings.TrimPrefix(m.Subject, s.metaPrefix), m.Data, m.Time)
	return record, nil
}

func (s *objectStore) GetInfo(ctx context.Context, name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error) {
	var query objectQuery
	if err := applyOptions(&query, opts); err != nil {
		return nil, err
	}
	ctx, cancel := s.js.withDefaultTimeout(ctx)
	defer cancel()
	return s.getInfo(ctx, name, query)
}

func (s *objectStore) getInfo(ctx context.Context, name string, query objectQuery) (*ObjectInfo, error) {
	if name == "" {
		return nil, ErrNameRequired
	}
	switch record, err := s.readRecord(ctx, name); {
	case err != nil:
		return nil, err
	case record.sequence == 0 || record.info != nil && record.info.Deleted && !query.showDeleted:
		return nil, ErrObjectNotFound
	default:
		return record.info, record.decodeErr
	}
}
