package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/mayfly-go/nats"
)

const (
	defaultChunkSize = 128 << 10
	// chunkHeaderSpace is reserved in each chunk for its message ID and the headers of middleware.
	chunkHeaderSpace = 1 << 10
)

func (s *objectStore) Put(ctx context.Context, meta ObjectMeta, reader io.Reader) (*ObjectInfo, error) {
	return s.put(ctx, meta, reader, math.MaxInt)
}

func (s *objectStore) PutBytes(ctx context.Context, name string, data []byte) (*ObjectInfo, error) {
	return s.put(ctx, ObjectMeta{Name: name}, bytes.NewReader(data), len(data)+1)
}

func (s *objectStore) PutString(ctx context.Context, name, data string) (*ObjectInfo, error) {
	return s.put(ctx, ObjectMeta{Name: name}, strings.NewReader(data), len(data)+1)
}

func (s *objectStore) PutFile(ctx context.Context, path string) (*ObjectInfo, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return s.Put(ctx, ObjectMeta{Name: path}, file)
}

// put uploads the chunks, replaces the record, and purges the version that lost.
// A buffer of maxBufferSize must be able to hold all of reader.
func (s *objectStore) put(ctx context.Context, meta ObjectMeta, reader io.Reader, maxBufferSize int) (*ObjectInfo, error) {
	switch {
	case ctx == nil:
		return nil, nats.ErrInvalidContext
	case meta.Name == "":
		return nil, ErrBadObjectMeta
	case meta.getLink() != nil:
		return nil, ErrLinkNotAllowed
	case reader == nil:
		return nil, fmt.Errorf("%w: reader is nil", nats.ErrInvalidArg)
	case s.js.conn.HandlersDrained():
		return nil, nats.ErrConnectionDraining
	}
	if _, err := encodeObjectJSON(meta); err != nil {
		return nil, err
	}
	defer s.js.conn.AddInflight()() // Conn.Drain must leave time for the cleanup.

	chunkSize := s.chooseChunkSize(meta.Opts)
	meta.Opts = &ObjectMetaOptions{ChunkSize: uint32(chunkSize)}
	upload := s.newUpload(meta, min(chunkSize, maxBufferSize))
	if err := upload.run(ctx, reader); err != nil {
		return nil, err
	}

	w := &objectWrite{store: s, name: meta.Name, build: func(*objectRecord) (*ObjectInfo, error) { return upload.info, nil }}
	info, err, cleanupErr := w.run(ctx, func(ctx context.Context) error {
		unreferenced := upload.info
		if w.stored != nil {
			if unreferenced = w.stored.previous.info; w.stored.previous.hasNUID(upload.info.NUID) {
				return nil // The record was stored twice, more than the duplicate window apart.
			}
		}
		if unreferenced == nil || unreferenced.Chunks == 0 {
			return nil
		}
		return s.purgeChunks(ctx, unreferenced.NUID)
	})
	s.reportCleanupError(meta.Name, cleanupErr)
	if err != nil {
		return nil, err
	}
	return new(*info), nil // A pending cleanup still reads the original.
}

// chooseChunkSize returns the size in opts, or the default, limited to what the server accepts.
func (s *objectStore) chooseChunkSize(opts *ObjectMetaOptions) int {
	size := int64(defaultChunkSize)
	if opts != nil {
		size = cmp.Or(int64(opts.ChunkSize), size)
	}
	for _, limit := range []int64{s.js.nc.MaxPayload(), int64(s.stream.CachedInfo().Config.MaxMsgSize)} {
		if limit > 0 {
			size = min(size, limit-min(chunkHeaderSpace, limit/2))
		}
	}
	return int(size)
}
